//! A run as a series of events and then an outcome.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use islet_host::{Event, Outcome, RunOptions, RunRequest};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::served::ServedAgent;
use super::state::WorkerState;
use crate::trace_context::TraceParent;

pub enum Step {
    Event(Event),
    Finished(Outcome),
}

/// The guest goes on only once its earlier events have been taken. So a slow reader slows the run, and
/// the queue holds no more than one time slice produced.
pub struct StreamedRun {
    run: BoxFuture<'static, Outcome>,
    events: UnboundedReceiver<Event>,
    outcome: Option<Outcome>,
}

impl StreamedRun {
    pub fn new(
        worker: Arc<WorkerState>,
        served: Arc<ServedAgent>,
        request: RunRequest,
        options: RunOptions,
    ) -> Self {
        let (sender, events) = unbounded_channel();
        let sink = Arc::new(move |event| drop(sender.send(event)));
        let options = RunOptions { events: Some(sink), ..options };
        Self {
            run: TraceParent::current()
                .adopt(async move { worker.run(&served, request, options).await })
                .boxed(),
            events,
            outcome: None,
        }
    }

    /// Safe to cancel. It must not be called again after the outcome.
    pub async fn next(&mut self) -> Step {
        loop {
            if let Ok(event) = self.events.try_recv() {
                return Step::Event(event);
            }
            if let Some(outcome) = self.outcome.take() {
                return Step::Finished(outcome);
            }
            tokio::select! {
                biased;
                outcome = &mut self.run => self.outcome = Some(outcome),
                Some(event) = self.events.recv() => return Step::Event(event),
            }
        }
    }
}
