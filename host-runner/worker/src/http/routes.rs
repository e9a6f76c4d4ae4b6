//! What each HTTP request gets.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
};
use hyper::service::Service;
use hyper::{HeaderMap, Method, Request, StatusCode};
use islet_host::{Failure, FailureKind, MAX_PAYLOAD, Outcome, Permit, RunOptions, RunRequest};
use serde::Serialize;
use tokio::time::timeout;

use super::access::Access;
use super::body::ResponseBody;
use crate::agents::AgentInfo;
use crate::metrics;
use crate::trace_context::TraceParent;
use crate::wire::http_status;
use crate::worker::{ServedAgent, Step, StreamedRun, WorkerState};

const JSON: &str = "application/json";
const EVENT_STREAM: &str = "text/event-stream";
/// Proxies close a stream that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(15);

type Response = hyper::Response<ResponseBody>;

/// What all the connections of one listener share.
pub struct Front {
    pub worker: Arc<WorkerState>,
    pub access: Access,
    pub client_timeout: Duration,
    pub metrics_only: bool,
}

pub struct Routes(pub Arc<Front>);

impl Service<Request<Incoming>> for Routes {
    type Response = Response;
    type Error = Infallible;
    /// Boxed, so that an idle connection does not hold room for a run.
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let front = self.0.clone();
        Box::pin(async move { Ok(route(&front, request).await) })
    }
}

async fn route(front: &Front, request: Request<Incoming>) -> Response {
    let (worker, method, path) = (&front.worker, request.method(), request.uri().path());
    let is_read = method == Method::GET || method == Method::HEAD;
    // Probes carry no token, and learn nothing.
    if is_read && path == "/healthz" {
        return whole("text/plain", "ok\n".into());
    }
    if let Err((status, message)) = front.access.check(request.headers()) {
        let refused = refusal(status, message);
        let asks_for_token = status == StatusCode::UNAUTHORIZED;
        return if asks_for_token { with(refused, WWW_AUTHENTICATE, "Bearer") } else { refused };
    }
    let wrong_method = |allowed| {
        with(refusal(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}")), ALLOW, allowed)
    };
    let not_found = |message| finished(worker, &Failure::new(FailureKind::NotFound, message).into());
    match (path, path.strip_prefix("/agents/").and_then(|rest| rest.strip_suffix("/run"))) {
        _ if front.metrics_only && !matches!(path, "/metrics" | "/healthz") => {
            not_found("the paths of --metrics are GET /healthz and /metrics")
        }
        (_, Some(id)) => match worker.served_or_expected(id).await {
            Some(served) if method == Method::POST => {
                TraceParent::from_http(request.headers()).adopt(run(front, &served, request)).await
            }
            Some(_) => wrong_method("POST"),
            None => not_found("this worker has no such agent; GET /agents lists them"),
        },
        ("/agents" | "/metrics" | "/healthz", _) if !is_read => wrong_method("GET, HEAD"),
        ("/agents", _) => whole(JSON, list_agents(worker).into()),
        ("/metrics", _) => whole(metrics::CONTENT_TYPE, worker.metrics.render(&worker.host).into()),
        _ => not_found("the paths are POST /agents/{id}/run, and GET /agents, /healthz and /metrics"),
    }
}

/// The one place where an HTTP request becomes a run.
async fn run(front: &Front, served: &Arc<ServedAgent>, request: Request<Incoming>) -> Response {
    let (worker, (head, body)) = (&front.worker, request.into_parts());
    let (request, permit) = match receive(front, &head.headers, body).await {
        Ok(received) => received,
        Err((status, failure)) => {
            served.metrics.count_failure(failure.kind);
            let mut response = finished(worker, &failure.into());
            *response.status_mut() = status.unwrap_or(response.status());
            return response;
        }
    };
    if media_types(&head.headers, ACCEPT).any(|accepted| accepted.eq_ignore_ascii_case(EVENT_STREAM)) {
        return server_sent(
            worker.clone(),
            StreamedRun::new(worker.clone(), served.clone(), request, permit),
        );
    }
    let options = RunOptions { permit: Some(permit), ..RunOptions::default() };
    finished(worker, &worker.run(served, request, options).await)
}

/// A failure, and a status if HTTP has a better one than the failure's own.
type Rejection = (Option<StatusCode>, Failure);

/// Admission comes before the body, so that a full worker reads none.
async fn receive(
    front: &Front,
    headers: &HeaderMap,
    mut body: Incoming,
) -> Result<(RunRequest, Permit), Rejection> {
    let bad = |status, message: &str| (Some(status), Failure::new(FailureKind::Input, message));
    let too_large = || bad(StatusCode::PAYLOAD_TOO_LARGE, "the request is over the limit of 32 MiB");
    // No web page can send this type to another site without asking first.
    if !media_types(headers, CONTENT_TYPE).next().is_some_and(|sent| sent.eq_ignore_ascii_case(JSON)) {
        return Err(bad(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`"));
    }
    if body.size_hint().lower() > MAX_PAYLOAD as u64 {
        return Err(too_large());
    }
    let mut permit = front.worker.host.admit().map_err(|busy| (None, busy))?;
    let mut bytes = Vec::new();
    let read = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| bad(StatusCode::BAD_REQUEST, "the request's body broke off"))?;
            let part = frame.into_data().unwrap_or_default();
            if bytes.len() + part.len() > MAX_PAYLOAD {
                return Err(too_large());
            }
            permit.hold(part.len()).map_err(|busy| (None, busy))?;
            bytes.extend_from_slice(&part);
        }
        Ok(())
    };
    let late = |_| bad(StatusCode::REQUEST_TIMEOUT, "the request's body took over --http-client-timeout");
    timeout(front.client_timeout, read).await.map_err(late)??;
    Ok((RunRequest::from_json(&bytes).map_err(|failure| (None, failure))?, permit))
}

/// The types in a header such as `Accept`, without their parameters.
fn media_types(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let listed = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    listed.flat_map(|list| list.split(',')).filter_map(|item| item.split(';').next()).map(str::trim)
}

fn list_agents(worker: &WorkerState) -> Vec<u8> {
    let agents: Vec<_> = worker.agents().iter().map(|served| served.agent()).collect();
    framed("", &agents.iter().map(AgentInfo::of).collect::<Vec<_>>(), "")
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

fn whole(content_type: &'static str, body: Bytes) -> Response {
    with(Response::new(ResponseBody::Whole(Some(body))), CONTENT_TYPE, content_type)
}

/// JSON has no raw line break, so no guest's text can end an event early.
fn framed(before: &str, value: &impl Serialize, after: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend_from_slice(before.as_bytes());
    // Neither outcomes nor events have a part that can fail to serialise.
    let _ = serde_json::to_writer(&mut bytes, value);
    bytes.extend_from_slice(after.as_bytes());
    bytes
}

fn refusal(status: StatusCode, message: impl Into<String>) -> Response {
    let outcome = Outcome::from(Failure::new(FailureKind::Input, message));
    let mut response = whole(JSON, framed("", &outcome, "\n").into());
    *response.status_mut() = status;
    response
}

fn finished(worker: &WorkerState, outcome: &Outcome) -> Response {
    let mut response = whole(JSON, worker.counted_buffer(framed("", outcome, "\n")));
    let Err(failure) = &outcome.result else { return response };
    *response.status_mut() =
        StatusCode::from_u16(http_status(failure.kind)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if failure.kind == FailureKind::Busy { with(response, RETRY_AFTER, "1") } else { response }
}

fn server_sent(worker: Arc<WorkerState>, run: StreamedRun) -> Response {
    let frames = stream::unfold(Some((worker, run)), |state| async {
        let (worker, mut run) = state?;
        let (text, goes_on) = match timeout(HEARTBEAT, run.next()).await {
            Ok(Step::Event(event)) => (framed("event: event\ndata: ", &event, "\n\n"), true),
            Ok(Step::Finished(outcome)) => (framed("event: result\ndata: ", &outcome, "\n\n"), false),
            Err(_) => (b":\n\n".to_vec(), true),
        };
        Some((worker.counted_buffer(text), goes_on.then_some((worker, run))))
    });
    let response = Response::new(ResponseBody::Streamed(frames.boxed()));
    with(with(response, CONTENT_TYPE, EVENT_STREAM), CACHE_CONTROL, "no-store")
}
