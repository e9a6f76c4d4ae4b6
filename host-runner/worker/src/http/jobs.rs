//! The paths of durable jobs.

use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::{HeaderMap, Request, StatusCode};
use islet_host::{EventSink, Failure, FailureKind};
use serde::Serialize;
use tokio::time::timeout;

use super::front::{Front, check_head, media_types};
use super::respond::{self, HEARTBEAT, Rejection, Response, framed, json, with_status, with_text};
use crate::jobs::request::Job;
use crate::jobs::watch::Happening;
use crate::jobs::{JobFilter, JobId, JobReport, JobStatus, JobWatch, Jobs};
use crate::worker::{ServedAgent, WorkerState};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// A worker that is alive acts on a cancel in moments, and one that is not is given up on in two seconds.
const CANCEL_WAIT: Duration = Duration::from_secs(5);

type Answer = Result<Response, Rejection>;

fn bad_input(message: impl Into<String>) -> Rejection {
    Rejection::bad_input(StatusCode::BAD_REQUEST, message)
}

/// The `wait` of RFC 7240, in seconds.
fn preferred_wait(headers: &HeaderMap) -> Result<Option<Duration>, Rejection> {
    let preferences =
        media_types(headers, HeaderName::from_static("prefer")).filter_map(|it| it.split_once('='));
    let mut waits = preferences.filter(|(name, _)| name.trim().eq_ignore_ascii_case("wait"));
    let seconds = waits.next().map(|(_, value)| value.trim().trim_matches('"').parse()).transpose();
    let seconds = seconds.map_err(|_| bad_input("`Prefer: wait=` takes a whole number of seconds"))?;
    Ok(seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_WAIT)))
}

/// Gives `None` if the job has not ended in time. A drain does not wait for it.
async fn await_end(
    worker: &WorkerState,
    watch: &mut JobWatch,
    wait: Duration,
) -> Result<Option<JobReport>, Failure> {
    let ignored: EventSink = Arc::new(drop);
    let ended = worker.draining.run_until_cancelled(timeout(wait, watch.until_ended(&ignored))).await;
    ended.and_then(Result::ok).transpose()
}

pub async fn submit(front: &Front, jobs: &Jobs, served: &ServedAgent, request: Request<Incoming>) -> Answer {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Accepted<'a> {
        job: &'a JobId,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        not_stored: Vec<String>,
    }
    let (worker, (head, body)) = (&front.worker, request.into_parts());
    check_head(&head.headers, &body)?;
    // The draft that defines this header puts the key in quotes.
    let named = head
        .headers
        .get("idempotency-key")
        .map(|key| key.to_str().unwrap_or_default().trim_matches('"').parse());
    let named =
        named.transpose().map_err(|failure: Failure| bad_input(format!("Idempotency-Key: {failure}")))?;
    let (is_new, job, wait) =
        (named.is_none(), named.unwrap_or_else(JobId::random), preferred_wait(&head.headers)?);

    let mut held = Vec::new();
    let busy = || Failure::new(FailureKind::Busy, "busy: the worker is at its --max-memory-total");
    let hold = |bytes| worker.hold_request(bytes).map(|it| held.extend(it)).ok_or_else(busy);
    let mut request = front.read_request(body, hold).await?;
    let agent = served.agent();
    let rules = request.has_variables().then(|| agent.storage_rules());
    let not_stored = request.fit_to_store(rules.as_ref())?;
    agent.scrub_request(&mut request)?;
    drop(agent);

    let mut watch = if wait.is_some() { Some(jobs.watch(&job).await?) } else { None };
    jobs.queue(Job { agent: served.id.clone(), request }, &job, rules.as_ref(), is_new).await?;
    drop(held);
    let mut ended = None;
    if let (Some(watch), Some(wait)) = (&mut watch, wait) {
        // A job with a name may have ended long ago.
        let known = if is_new { None } else { Some(jobs.report(&job).await?) };
        ended = match known.filter(|report| report.outcome.is_some()) {
            None => await_end(worker, watch, wait).await?,
            known => known,
        };
    }
    let response = match ended {
        Some(report) => json(worker, &report),
        None => with_status(json(worker, &Accepted { job: &job, not_stored }), StatusCode::ACCEPTED),
    };
    Ok(with_text(response, "location", format!("/jobs/{job}")))
}

pub async fn list(worker: &WorkerState, jobs: &Jobs, query: Option<&str>) -> Answer {
    let (mut filter, mut limit) = (JobFilter::default(), DEFAULT_PAGE);
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "agent" => filter.agent = Some(value.into_owned()),
            "status" => filter.status = Some(value.parse()?),
            "after" => filter.after = Some(value.into_owned()),
            "limit" => {
                let within = value.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
                limit = within.ok_or_else(|| bad_input(format!("`limit` is 1 to {MAX_PAGE}")))?;
            }
            _ => {
                return Err(bad_input(format!(
                    "unknown parameter {name:.100?}; they are agent, status, limit and after"
                )));
            }
        }
    }
    Ok(json(worker, &jobs.list(&filter, limit).await?))
}

async fn report_within(
    worker: &WorkerState,
    jobs: &Jobs,
    job: &JobId,
    wait: Option<Duration>,
) -> Result<JobReport, Failure> {
    let Some(wait) = wait else { return jobs.report(job).await };
    let mut watch = jobs.watch(job).await?;
    let report = jobs.report(job).await?;
    if report.outcome.is_some() {
        return Ok(report);
    }
    match await_end(worker, &mut watch, wait).await? {
        Some(ended) => Ok(ended),
        None => jobs.report(job).await,
    }
}

pub async fn get(worker: &WorkerState, jobs: &Jobs, job: &JobId, headers: &HeaderMap) -> Answer {
    Ok(json(worker, &report_within(worker, jobs, job, preferred_wait(headers)?).await?))
}

pub async fn cancel(worker: &WorkerState, jobs: &Jobs, job: &JobId) -> Answer {
    jobs.cancel(job).await?;
    let report = report_within(worker, jobs, job, Some(CANCEL_WAIT)).await?;
    match report.summary.status {
        JobStatus::Cancelled => Ok(json(worker, &report)),
        status if status.has_ended() => {
            Err(Rejection::bad_input(StatusCode::CONFLICT, format!("job {job} has already ended: {status}")))
        }
        _ => Ok(with_status(json(worker, &report), StatusCode::ACCEPTED)),
    }
}

pub async fn retry(worker: &WorkerState, jobs: &Jobs, job: &JobId) -> Answer {
    let conflict = |failure: Failure| {
        Rejection((failure.kind == FailureKind::Input).then_some(StatusCode::CONFLICT), failure)
    };
    Ok(with_status(json(worker, &jobs.retry(job).await.map_err(conflict)?), StatusCode::ACCEPTED))
}

pub async fn recording(worker: &WorkerState, jobs: &Jobs, job: &JobId) -> Answer {
    let lines = jobs.recording(job).await?.to_lines()?;
    let response = respond::whole("application/x-ndjson", worker.counted_buffer(lines));
    Ok(with_text(response, "content-disposition", format!("attachment; filename=\"{job}.jsonl\"")))
}

/// The stream ends early if the worker drains or the broker fails. A client then connects again, as it does by itself.
pub async fn events(worker: &Arc<WorkerState>, jobs: &Jobs, job: &JobId, headers: &HeaderMap) -> Answer {
    let seen = headers.get("last-event-id").map(|id| id.to_str().unwrap_or_default().trim().parse::<u64>());
    let seen =
        seen.transpose().map_err(|_| bad_input("Last-Event-ID must be the id of an event"))?.unwrap_or(0);
    let mut history = jobs.watch(job).await?.into_history();
    // Before the status, so that an unknown job gets its own.
    let first = history.next().await?;
    let frames = stream::unfold(Some((worker.clone(), history, Some(first))), move |state| async move {
        let (worker, mut history, mut first) = state?;
        let (text, goes_on) = loop {
            let next = match first.take() {
                Some(first) => first,
                None => worker.draining.run_until_cancelled(history.next()).await?.ok()?,
            };
            match next {
                Happening::Event(id, _) if id <= seen => {}
                Happening::Event(id, event) => {
                    break (framed(&format!("id: {id}\nevent: event\ndata: "), &event, "\n\n"), true);
                }
                Happening::Ended(report) => break (framed("event: result\ndata: ", &report, "\n\n"), false),
                Happening::Quiet => break (HEARTBEAT.to_vec(), true),
            }
        };
        Some((worker.counted_buffer(text), goes_on.then_some((worker, history, None))))
    });
    Ok(respond::server_sent(frames))
}
