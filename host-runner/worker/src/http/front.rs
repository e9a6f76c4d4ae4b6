//! What the connections of one listener share, and how they read a request for a run.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, StatusCode};
use islet_host::{Failure, MAX_PAYLOAD, RunRequest};
use tokio::time::timeout;

use super::access::Access;
use super::respond::{JSON, Rejection};
use crate::worker::WorkerState;

pub struct Front {
    pub worker: Arc<WorkerState>,
    pub access: Access,
    pub client_timeout: Duration,
    pub metrics_only: bool,
}

fn too_large() -> Rejection {
    Rejection::bad_input(StatusCode::PAYLOAD_TOO_LARGE, "the request is over the limit of 32 MiB")
}

/// What can be refused before a place is taken for it.
pub fn check_head(headers: &HeaderMap, body: &Incoming) -> Result<(), Rejection> {
    // No web page can send this type to another site without asking first.
    if !media_types(headers, CONTENT_TYPE).next().is_some_and(|sent| sent.eq_ignore_ascii_case(JSON)) {
        return Err(Rejection::bad_input(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send `Content-Type: application/json`",
        ));
    }
    if body.size_hint().lower() > MAX_PAYLOAD as u64 { Err(too_large()) } else { Ok(()) }
}

impl Front {
    /// `hold` counts each part of the body toward the worker's memory.
    pub async fn read_request(
        &self,
        mut body: Incoming,
        mut hold: impl FnMut(usize) -> Result<(), Failure>,
    ) -> Result<RunRequest, Rejection> {
        let mut bytes = Vec::new();
        let read = async {
            while let Some(frame) = body.frame().await {
                let broken =
                    |_| Rejection::bad_input(StatusCode::BAD_REQUEST, "the request's body broke off");
                let part = frame.map_err(broken)?.into_data().unwrap_or_default();
                if bytes.len() + part.len() > MAX_PAYLOAD {
                    return Err(too_large());
                }
                hold(part.len())?;
                bytes.extend_from_slice(&part);
            }
            Ok(())
        };
        let late = |_| {
            Rejection::bad_input(
                StatusCode::REQUEST_TIMEOUT,
                "the request's body took over --http-client-timeout",
            )
        };
        timeout(self.client_timeout, read).await.map_err(late)??;
        Ok(RunRequest::from_written(&bytes)?)
    }
}

/// The types in a header such as `Accept`, without their parameters.
pub fn media_types(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let listed = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    listed.flat_map(|list| list.split(',')).filter_map(|item| item.split(';').next()).map(str::trim)
}
