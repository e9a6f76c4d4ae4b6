//! Building responses.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER};
use islet_host::{Failure, FailureKind, Outcome};
use serde::Serialize;

use super::body::ResponseBody;
use crate::wire::http_status;
use crate::worker::WorkerState;

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";
/// Proxies close a stream that stays silent.
pub const HEARTBEAT: &[u8] = b":\n\n";

pub type Response = hyper::Response<ResponseBody>;

/// A failure, and a status if HTTP has a better one than the failure's own.
pub struct Rejection(pub Option<StatusCode>, pub Failure);

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self(None, failure)
    }
}

impl Rejection {
    pub fn bad_input(status: StatusCode, message: impl Into<String>) -> Self {
        Self(Some(status), Failure::new(FailureKind::Input, message))
    }

    pub fn not_found(message: &str) -> Self {
        Failure::new(FailureKind::NotFound, message).into()
    }

    pub fn into_response(self, worker: &WorkerState) -> Response {
        let response = finished(worker, &self.1.into());
        let status = self.0.unwrap_or(response.status());
        with_status(response, status)
    }
}

pub fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// For a value of ours that is plain ASCII.
pub fn with_text(mut response: Response, name: &'static str, value: String) -> Response {
    response
        .headers_mut()
        .extend(HeaderValue::try_from(value).ok().map(|value| (HeaderName::from_static(name), value)));
    response
}

pub fn with_status(mut response: Response, status: StatusCode) -> Response {
    *response.status_mut() = status;
    response
}

pub fn whole(content_type: &'static str, body: Bytes) -> Response {
    with(Response::new(ResponseBody::Whole(Some(body))), CONTENT_TYPE, content_type)
}

pub fn json(worker: &WorkerState, value: &impl Serialize) -> Response {
    whole(JSON, worker.counted_buffer(framed("", value, "\n")))
}

/// JSON has no raw line break, so no guest's text can end an event early.
pub fn framed(before: &str, value: &impl Serialize, after: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend_from_slice(before.as_bytes());
    // Neither outcomes nor events have a part that can fail to serialise.
    let _ = serde_json::to_writer(&mut bytes, value);
    bytes.extend_from_slice(after.as_bytes());
    bytes
}

pub fn finished(worker: &WorkerState, outcome: &Outcome) -> Response {
    let response = json(worker, outcome);
    let Err(failure) = &outcome.result else { return response };
    let status = StatusCode::from_u16(http_status(failure.kind)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let response = with_status(response, status);
    if failure.kind == FailureKind::Busy { with(response, RETRY_AFTER, "1") } else { response }
}

pub fn server_sent(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let response = Response::new(ResponseBody::Streamed(frames.boxed()));
    with(with(response, CONTENT_TYPE, EVENT_STREAM), CACHE_CONTROL, "no-store")
}
