//! `POST /agents/{id}/run`.

use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::ACCEPT;
use islet_host::{RunControl, RunOptions};
use tokio::time::timeout;

use super::front::{Front, check_head, media_types};
use super::respond::{self, EVENT_STREAM, HEARTBEAT, Rejection, Response, framed, with_text};
use crate::worker::{ServedAgent, Step, StreamedRun, WorkerState};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

/// The one place where an HTTP request becomes a run.
pub async fn run(
    front: &Front,
    served: &Arc<ServedAgent>,
    request: Request<Incoming>,
) -> Result<Response, Rejection> {
    let (worker, (head, body)) = (&front.worker, request.into_parts());
    // Admission comes before the body, so that a full worker reads none.
    let receive = async {
        check_head(&head.headers, &body)?;
        let mut permit = served.admit(0)?;
        Ok::<_, Rejection>((front.read_request(body, |bytes| permit.hold(bytes)).await?, permit))
    };
    let (request, permit) =
        receive.await.inspect_err(|rejection| served.metrics.count_failure(rejection.1.kind))?;
    let control = RunControl::default();
    let options = RunOptions { permit: Some(permit), control: control.clone(), ..RunOptions::default() };
    let response =
        if media_types(&head.headers, ACCEPT).any(|accepted| accepted.eq_ignore_ascii_case(EVENT_STREAM)) {
            server_sent(worker.clone(), StreamedRun::new(worker.clone(), served.clone(), request, options))
        } else {
            respond::finished(worker, &worker.run(served, request, options).await)
        };
    Ok(with_text(response, "islet-run", control.run_id()))
}

fn server_sent(worker: Arc<WorkerState>, run: StreamedRun) -> Response {
    respond::server_sent(stream::unfold(Some((worker, run)), |state| async {
        let (worker, mut run) = state?;
        let (text, goes_on) = match timeout(HEARTBEAT_INTERVAL, run.next()).await {
            Ok(Step::Event(event)) => (framed("event: event\ndata: ", &event, "\n\n"), true),
            Ok(Step::Finished(outcome)) => (framed("event: result\ndata: ", &outcome, "\n\n"), false),
            Err(_) => (HEARTBEAT.to_vec(), true),
        };
        Some((worker.counted_buffer(text), goes_on.then_some((worker, run))))
    }))
}
