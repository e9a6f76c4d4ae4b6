//! A caller's side: queueing a job, and waiting for its outcome.

use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::{Client, HeaderMap, Message, Subscriber};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use islet_host::{EventSink, Failure, FailureKind, Outcome, RequestContext, RunRequest};

use super::id::JobId;
use super::log::{Job, Log, RecordKind, WriteError};
use super::options::StreamOptions;
use super::store::Store;
use super::subject;
use crate::broker::cannot_subscribe;
use crate::{trace_context, wire};

/// A worker says when it has stored the outcome, but it may die first, or the message may be lost.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A caller's view of one job, which need not exist yet.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use islet_host::{EventSink, RunRequest};
/// use islet_worker::broker;
/// use islet_worker::jobs::{JobHandle, JobId, StreamOptions};
///
/// # async fn example() -> Result<(), islet_host::Failure> {
/// let client = broker::connect("nats://localhost:4222", broker::caller_options()).await?;
/// let mut job = JobHandle::new(client, &JobId::random()).await?;
/// job.submit("echo", RunRequest::new("hello"), StreamOptions::default()).await?;
/// let events: EventSink = Arc::new(|event| println!("{}", event.kind));
/// println!("{}", job.outcome(&events).await.result?.data);
/// # Ok(())
/// # }
/// ```
pub struct JobHandle {
    log: Log,
    events: Subscriber,
}

impl JobHandle {
    /// Listens for the job's events from now on, so make it before submitting to miss none.
    pub async fn new(client: Client, job: &JobId) -> Result<Self, Failure> {
        let events = client.subscribe(subject::events(job)).await.map_err(cannot_subscribe)?;
        Ok(Self { log: Log { store: Store::new(client), job: job.clone() }, events })
    }

    /// Queues the job for `agent`. It is safe to repeat, wherever an earlier try broke off.
    pub async fn submit(
        &self,
        agent: &str,
        request: RunRequest,
        streams: StreamOptions,
    ) -> Result<(), Failure> {
        if let Some(name) = request.context.as_ref().and_then(RequestContext::credential_name) {
            let message = format!(
                "context.env.{name} looks like a credential, and the broker would store it; give it to the worker with --secret {name}=HOST"
            );
            return Err(Failure::new(FailureKind::Input, message));
        }
        let job = wire::encode_request(&Job { agent: agent.to_owned(), request })?;
        self.log.store.create_streams(streams).await?;
        let queue =
            async { if self.store_job(job).await? { self.issue_ticket(agent).await } else { Ok(()) } };
        let in_doubt = |failure: Failure| match failure.kind {
            FailureKind::Host => Failure::new(
                FailureKind::OutcomeUnknown,
                format!(
                    "{failure}; the job may be queued, so submit it again with --job-id {}",
                    self.log.job
                ),
            ),
            _ => failure,
        };
        queue.await.map_err(in_doubt)
    }

    /// Says whether the job may still lack its ticket.
    async fn store_job(&self, job: Bytes) -> Result<bool, Failure> {
        loop {
            let last = self.log.last().await?;
            if let Some(last) =
                last.as_ref().filter(|last| last.header.kind != RecordKind::Job || !last.header.more)
            {
                if self.log.read_job(last).await? != job {
                    let message =
                        format!("job {} exists, with another agent, prompt or context", self.log.job);
                    return Err(Failure::new(FailureKind::Input, message));
                }
                return Ok(last.header.kind == RecordKind::Job);
            }
            match self.log.writer_after(last.as_ref()).append(RecordKind::Job, job.clone()).await {
                Ok(()) => return Ok(true),
                Err(WriteError::Failed(failure)) => return Err(failure),
                // Another caller is submitting the same id.
                Err(WriteError::Fenced) => tokio::time::sleep(POLL_INTERVAL.mul_f64(rand::random())).await,
            }
        }
    }

    async fn issue_ticket(&self, agent: &str) -> Result<(), Failure> {
        let Log { store, job } = &self.log;
        let publish = || async {
            let mut headers = HeaderMap::new();
            trace_context::add_trace_headers(&mut headers);
            let only_one = PublishMessage::build().headers(headers).expected_last_subject_sequence(0);
            match store.jetstream.send_publish(subject::ticket(agent, job), only_one).await?.await {
                Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => Err(error.into()),
                _ => Ok(()),
            }
        };
        store.retry("queue the job", publish).await
    }

    /// The outcome if it is stored, after the events that have arrived.
    pub async fn try_outcome(&mut self, events: &EventSink) -> Result<Option<Outcome>, Failure> {
        let last = self.log.last().await?.ok_or_else(|| self.log.not_found())?;
        if !last.completes(RecordKind::Outcome) {
            return Ok(None);
        }
        let stored = self.log.read_outcome(&last).await?;
        while let Some(Some(message)) = tokio::task::unconstrained(self.events.next()).now_or_never() {
            show(&message, events);
        }
        let damaged =
            |error| Failure::new(FailureKind::Host, format!("the stored outcome is damaged: {error}"));
        serde_json::from_slice(&stored).map_err(damaged)
    }

    /// Waits for a job that is known to exist, also through a time when the broker cannot say.
    pub async fn outcome(&mut self, events: &EventSink) -> Outcome {
        loop {
            let until_told = async {
                while let Some(message) = self.events.next().await.filter(|it| !it.payload.is_empty()) {
                    show(&message, events);
                }
            };
            let _ = tokio::time::timeout(POLL_INTERVAL, until_told).await;
            match self.try_outcome(events).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(failure) => tracing::warn!("{failure}; still waiting"),
            }
        }
    }
}

fn show(message: &Message, events: &EventSink) {
    serde_json::from_slice(&message.payload).into_iter().for_each(&**events);
}
