//! What each HTTP request gets. `openapi.json` describes the same paths.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{ALLOW, WWW_AUTHENTICATE};
use hyper::service::Service;
use hyper::{Method, Request, StatusCode};

use super::front::Front;
use super::respond::{JSON, Rejection, Response, json, whole, with, with_status};
use super::{jobs, runs};
use crate::agents::AgentInfo;
use crate::jobs::JobId;
use crate::metrics;
use crate::trace_context::TraceParent;

const OPENAPI: &str = include_str!("openapi.json");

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

enum Path<'a> {
    Health,
    Readiness,
    Metrics,
    OpenApi,
    Agents,
    Run(&'a str),
    Submit(&'a str),
    Jobs,
    Job(&'a str, JobPath),
}

#[derive(Clone, Copy)]
enum JobPath {
    Itself,
    Events,
    Recording,
    Cancel,
    Retry,
}

impl<'a> Path<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        let mut parts = path.strip_prefix('/')?.splitn(3, '/');
        Some(match (parts.next()?, parts.next(), parts.next()) {
            ("healthz", None, _) => Self::Health,
            ("readyz", None, _) => Self::Readiness,
            ("metrics", None, _) => Self::Metrics,
            ("openapi.json", None, _) => Self::OpenApi,
            ("agents", None, _) => Self::Agents,
            ("agents", Some(id), Some("run")) => Self::Run(id),
            ("agents", Some(id), Some("jobs")) => Self::Submit(id),
            ("jobs", None, _) => Self::Jobs,
            ("jobs", Some(job), None) => Self::Job(job, JobPath::Itself),
            ("jobs", Some(job), Some("events")) => Self::Job(job, JobPath::Events),
            ("jobs", Some(job), Some("recording")) => Self::Job(job, JobPath::Recording),
            ("jobs", Some(job), Some("cancel")) => Self::Job(job, JobPath::Cancel),
            ("jobs", Some(job), Some("retry")) => Self::Job(job, JobPath::Retry),
            _ => return None,
        })
    }

    fn takes_post(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Submit(_) | Self::Job(_, JobPath::Cancel | JobPath::Retry))
    }
}

async fn route(front: &Front, request: Request<Incoming>) -> Response {
    let (worker, uri) = (&front.worker, request.uri().clone());
    let (path, is_read) = (Path::parse(uri.path()), matches!(*request.method(), Method::GET | Method::HEAD));
    // Probes carry no token, and learn nothing of any run.
    let is_probe = is_read && matches!(path, Some(Path::Health | Path::Readiness));
    if !is_probe && let Err((status, message)) = front.access.check(request.headers()) {
        let refused = Rejection::bad_input(status, message).into_response(worker);
        return if status == StatusCode::UNAUTHORIZED {
            with(refused, WWW_AUTHENTICATE, "Bearer")
        } else {
            refused
        };
    }
    let answer = match path {
        _ if front.metrics_only && !matches!(path, Some(Path::Health | Path::Readiness | Path::Metrics)) => {
            Err(Rejection::not_found("the paths of --metrics are GET /healthz, /readyz and /metrics"))
        }
        None => Err(Rejection::not_found("there is no such path; GET /openapi.json lists them")),
        Some(path) if if path.takes_post() { request.method() != Method::POST } else { !is_read } => {
            let allowed = if path.takes_post() { "POST" } else { "GET, HEAD" };
            let refused =
                Rejection::bad_input(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allowed}"));
            return with(refused.into_response(worker), ALLOW, allowed);
        }
        Some(path) => TraceParent::from_http(request.headers()).adopt(answer(front, path, request)).await,
    };
    answer.unwrap_or_else(|rejection| rejection.into_response(worker))
}

async fn answer(front: &Front, path: Path<'_>, request: Request<Incoming>) -> Result<Response, Rejection> {
    let worker = &front.worker;
    let served = async |id| {
        let unknown = || Rejection::not_found("this worker has no such agent; GET /agents lists them");
        worker.served_or_expected(id).await.ok_or_else(unknown)
    };
    let store = || {
        worker
            .jobs
            .get()
            .ok_or_else(|| Rejection::not_found("this worker takes no jobs; start it with --durable"))
    };
    // All but a run are boxed, so that a run does not carry room for them.
    match path {
        Path::Run(id) => runs::run(front, &served(id).await?, request).await,
        Path::Submit(id) => Box::pin(jobs::submit(front, store()?, &*served(id).await?, request)).await,
        Path::Jobs => Box::pin(jobs::list(worker, store()?, request.uri().query())).await,
        Path::Job(job, path) => {
            let (store, job, headers): (_, JobId, _) = (store()?, job.parse()?, request.headers());
            match path {
                JobPath::Itself => Box::pin(jobs::get(worker, store, &job, headers)).await,
                JobPath::Events => Box::pin(jobs::events(worker, store, &job, headers)).await,
                JobPath::Recording => Box::pin(jobs::recording(worker, store, &job)).await,
                JobPath::Cancel => Box::pin(jobs::cancel(worker, store, &job)).await,
                JobPath::Retry => Box::pin(jobs::retry(worker, store, &job)).await,
            }
        }
        Path::Health => Ok(whole("text/plain", "ok\n".into())),
        Path::Readiness => Ok(match Box::pin(worker.readiness()).await {
            Ok(()) => whole("text/plain", "ok\n".into()),
            Err(why) => {
                with_status(whole("text/plain", format!("{why}\n").into()), StatusCode::SERVICE_UNAVAILABLE)
            }
        }),
        Path::Metrics => Ok(whole(metrics::CONTENT_TYPE, Box::pin(worker.render_metrics()).await.into())),
        Path::OpenApi => Ok(whole(JSON, OPENAPI.into())),
        Path::Agents => {
            let agents: Vec<_> = worker.agents().iter().map(|served| served.agent()).collect();
            Ok(json(worker, &agents.iter().map(AgentInfo::of).collect::<Vec<_>>()))
        }
    }
}
