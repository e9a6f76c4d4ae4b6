//! One attempt of a job: from its claim to its outcome, or back to the queue.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::Client;
use bytes::Bytes;
use islet_host::journal::{Journal, Recording};
use islet_host::{
    Agent, Attempt as Ending, Failure, FailureKind, Outcome, Permit, RunControl, RunOptions, RunRequest,
};
use jiff::Timestamp;

use super::journal::{JournalBuffer, publish_events};
use super::runner::{AgentRunner, LONG_DELAY, TicketAction};
use crate::jobs::command::{self, Command};
use crate::jobs::log::{WriteError, Writer};
use crate::jobs::record::{Part, RecordKind};

/// A worker that was stopped for less than this cannot have lost its jobs.
const STALL: Duration = Duration::from_secs(4);

pub struct Attempt<'a> {
    pub runner: &'a AgentRunner,
    pub agent: Agent,
    pub writer: Writer,
    pub request: RunRequest,
}

impl Attempt<'_> {
    /// It takes the permit once the job is claimed.
    pub async fn claim_and_run(
        self,
        last: Option<&Part>,
        permit: &mut Option<Permit>,
    ) -> Result<TicketAction, WriteError> {
        let Self { runner: AgentRunner { shared, served, .. }, agent, mut writer, request } = self;
        let (worker, job) = (&shared.worker, writer.log.job.clone());
        let control = RunControl::for_job(job.to_string());
        let holding = shared.holders.hold(&writer.id, &control);
        let state = &mut writer.state;
        state.attempts += 1;
        state.component = Some(agent.digest().to_owned());
        state.agent_version = Some(agent.metadata().version.clone());
        state.started.get_or_insert_with(|| Timestamp::now().as_microsecond());
        state.run = Some(control.run_id());
        // The claim comes before the reading, so that the journal cannot grow after it has been read.
        writer.append(RecordKind::Claim, Bytes::new()).await?;
        let mut permit = permit.take();
        if matches!(Command::last(&shared.store, &job).await?, Some((Command::Cancel, _))) {
            return Box::pin(shared.end(writer, command::cancellation())).await;
        }
        let (length, past) = match Box::pin(read_journal(&writer, last)).await {
            Ok(journal) => journal,
            Err(damage) => return Box::pin(shared.end(writer, damage)).await,
        };
        if past.is_some() {
            tracing::info!("job {job}: resuming from its journal");
        }

        // They are in memory whether or not there is room to count them.
        permit.iter_mut().for_each(|permit| _ = permit.hold(length + request.prompt.len()));
        let (buffer, spent_before) =
            (Arc::new(JournalBuffer::new(length)), writer.state.usage.unwrap_or_default());
        let journal = Journal::Resume(past, buffer.clone());
        let options = RunOptions { journal, permit, control, events: None };
        let client = &shared.store.client;
        let running = async {
            let ending = tokio::select! {
                ending = worker.attempt(served, &agent, request, options, spent_before) => ending,
                never = verify_claim_after_stalls(client, &buffer) => match never {},
            };
            shared.room_for_a_run.notify_waiters();
            buffer.close();
            Ok(ending)
        };
        // A write that is fenced off drops the run and its calls.
        let (ending, rest) = tokio::try_join!(running, buffer.write_to(&mut writer, worker))?;

        let (usage, is_for_later) = match &ending {
            Ending::Suspended(suspension) => (suspension.usage, true),
            Ending::Finished(Outcome { result, usage }) => {
                (*usage, result.as_ref().is_err_and(|failure| is_the_workers(failure.kind)))
            }
        };
        let outcome = match ending {
            Ending::Finished(outcome) if !is_for_later => outcome,
            _ if holding.is_cancelled() => command::cancelled(Some(usage)),
            _ => {
                rest.write(&mut writer, worker).await?;
                return Box::pin(release(writer, worker.draining.is_cancelled())).await;
            }
        };
        let stored = shared.store_outcome(&mut writer, &outcome, rest.lines).await?;
        publish_events(&writer, worker, &rest.events).await;
        Ok(shared.publish_end(stored).await?)
    }
}

/// Whether the run was stopped for its worker's sake.
fn is_the_workers(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::Cancelled | FailureKind::Busy | FailureKind::WorkerMemory)
}

/// A drain or a full worker is no fault of the job's, so it gets its attempt back.
async fn release(mut writer: Writer, is_draining: bool) -> Result<TicketAction, WriteError> {
    writer.state.attempts -= 1;
    writer.append(RecordKind::Release, Bytes::new()).await?;
    if is_draining {
        return Ok(TicketAction::RedeliverAfter(Duration::ZERO));
    }
    tracing::warn!(
        "job {}: back in its queue, as the worker ran out of memory; see --max-memory-total",
        writer.log.job
    );
    Ok(TicketAction::RedeliverAfter(LONG_DELAY.mul_f64(rand::random_range(0.2..1.0))))
}

/// Gives the journal's length too.
async fn read_journal(writer: &Writer, last: Option<&Part>) -> Result<(usize, Option<Recording>), Failure> {
    let Some(last) = last else { return Ok((0, None)) };
    let lines = writer.log.read_since(0, last).await?.journal;
    Ok((lines.len(), (!lines.is_empty()).then(|| Recording::parse(&lines)).transpose()?))
}

/// After a stall or a lost connection the job may be another's. A run that is waiting would not find that out,
/// and its heartbeats would hide the death of its successor.
async fn verify_claim_after_stalls(client: &Client, buffer: &JournalBuffer) -> Infallible {
    let connects = || client.statistics().connects.load(Ordering::Relaxed);
    loop {
        let (since, connects_before) = (Instant::now(), connects());
        tokio::time::sleep(STALL / 2).await;
        if since.elapsed() > STALL || connects() != connects_before {
            buffer.verify_claim();
        }
    }
}
