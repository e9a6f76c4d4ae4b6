//! What a worker does with a job whose ticket it holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::{Client, Request, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use islet_host::config::Span;
use islet_host::journal::{Journal, Recording};
use islet_host::{Agent, Failure, FailureKind, Outcome, Permit, RunOptions};
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::journal::JournalBuffer;
use super::log::{Contents, Job, Log, Part, RecordKind, WriteError, Writer};
use super::options::JobOptions;
use super::subject;
use crate::broker::cannot_subscribe;
use crate::worker::{ServedAgent, WorkerState};

/// How long the worker that has a job gets to say that it is alive.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker that was stopped for less than this cannot have lost its jobs.
const STALL: Duration = Duration::from_secs(4);
/// Jobs that have lost this many workers run one at a time, so that the one at fault takes no others with it.
const QUARANTINE_AFTER: u32 = 3;
const SHORT_DELAY: Duration = Duration::from_millis(500);
const DELAY_AFTER_FAULT: Duration = Duration::from_secs(5);

/// What one agent's jobs run with, on one worker.
pub struct JobRunner {
    pub worker: Arc<WorkerState>,
    pub served: Arc<ServedAgent>,
    pub options: JobOptions,
    /// One place for the whole worker, for jobs that have lost several workers.
    pub quarantine: Arc<Semaphore>,
}

/// What to do with the ticket.
pub enum TicketAction {
    Finished,
    RedeliverAfter(Duration),
    HeldElsewhere,
    NoSuchJob,
}

pub async fn process(runner: &JobRunner, log: &Log, permit: Permit) -> TicketAction {
    match decide(runner, log, permit).await {
        Ok(action) => action,
        Err(WriteError::Fenced) => {
            tracing::warn!("job {}: another worker has taken it over", log.job);
            TicketAction::HeldElsewhere
        }
        Err(WriteError::Failed(failure)) => {
            tracing::warn!("leaving a job for later: {failure}");
            TicketAction::RedeliverAfter(DELAY_AFTER_FAULT)
        }
    }
}

async fn decide(runner: &JobRunner, log: &Log, permit: Permit) -> Result<TicketAction, WriteError> {
    let Some(last) = log.last().await? else { return Ok(TicketAction::NoSuchJob) };
    if last.completes(RecordKind::Outcome) {
        return Ok(TicketAction::Finished);
    }
    // A ticket also comes round when a restarting broker has lost the heartbeats of a healthy worker.
    let is_held = matches!(last.header.kind, RecordKind::Claim | RecordKind::Journal | RecordKind::Outcome);
    if is_held && is_alive(&log.store.client, &last.header.writer).await {
        return Ok(TicketAction::HeldElsewhere);
    }
    let (agent, writer) = (runner.served.agent(), log.writer_after(Some(&last)));
    let attempts = writer.state.attempts;
    if attempts >= runner.options.max_attempts {
        let message = format!(
            "the job was begun {attempts} times, and each time its worker died, stalled or ran out of memory; see --max-attempts"
        );
        return fail(runner, writer, Failure::new(FailureKind::Host, message)).await;
    }
    if writer.state.component.as_ref().is_some_and(|began| began != agent.digest()) {
        return decline(runner, writer, &last).await;
    }
    let _alone = match (attempts >= QUARANTINE_AFTER).then(|| runner.quarantine.try_acquire()) {
        Some(Err(_)) => return Ok(TicketAction::RedeliverAfter(SHORT_DELAY)),
        place => place,
    };
    attempt(runner, &agent, writer, &last, permit).await
}

async fn is_alive(client: &Client, writer: &str) -> bool {
    client.send_request(subject::alive(writer), Request::new().timeout(Some(PROBE_TIMEOUT))).await.is_ok()
}

/// A journal replays only on the component that wrote it.
async fn decline(runner: &JobRunner, mut writer: Writer, last: &Part) -> Result<TicketAction, WriteError> {
    let (began, wait) =
        (writer.state.component.clone().unwrap_or_default(), Span(runner.options.component_wait));
    if last.header.kind != RecordKind::Decline {
        tracing::info!("job {}: waiting up to {wait} for a worker with component {began}", writer.log.job);
        writer.append(RecordKind::Decline, Bytes::new()).await?;
    } else if Duration::try_from(Timestamp::now().duration_since(last.stored_at))
        .is_ok_and(|age| age > wait.0)
    {
        let message = format!(
            "the job began on the component with SHA-256 {began}, and no worker with it came within --component-wait ({wait})"
        );
        return fail(runner, writer, Failure::new(FailureKind::Component, message)).await;
    }
    Ok(TicketAction::RedeliverAfter(SHORT_DELAY))
}

async fn attempt(
    runner: &JobRunner,
    agent: &Agent,
    mut writer: Writer,
    last: &Part,
    permit: Permit,
) -> Result<TicketAction, WriteError> {
    let client = writer.log.store.client.clone();
    let probes = client.subscribe(subject::alive(&writer.id)).await.map_err(cannot_subscribe)?;
    writer.state.attempts += 1;
    writer.state.component = Some(agent.digest().to_owned());
    let work = async {
        // The claim comes before the reading, so that the journal cannot grow after it has been read.
        writer.append(RecordKind::Claim, Bytes::new()).await?;
        let outcome = match writer.log.read_all(last).await {
            Ok(contents) => run(runner, agent, &mut writer, contents, permit).await?,
            Err(damage) => return fail(runner, writer, damage).await,
        };
        conclude(writer, outcome).await
    };
    tokio::select! {
        action = work => action,
        never = answer_probes(&client, probes) => match never {},
    }
}

async fn answer_probes(client: &Client, mut probes: Subscriber) -> Infallible {
    while let Some(probe) = probes.next().await {
        if let Some(asker) = probe.reply {
            let _ = client.publish(asker, Bytes::new()).await;
        }
    }
    std::future::pending().await
}

/// The one place where a job becomes a run. A write that is fenced off drops the run and its calls.
async fn run(
    runner: &JobRunner,
    agent: &Agent,
    writer: &mut Writer,
    contents: Contents,
    permit: Permit,
) -> Result<Outcome, WriteError> {
    let JobRunner { worker, served, .. } = runner;
    let _held = worker.host.hold(contents.job.len() + contents.journal.len());
    let buffer = Arc::new(JournalBuffer::new(contents.journal.len()));
    let (job, past) = match parse(contents, &served.id) {
        Ok(parsed) => parsed,
        Err(damage) => return Ok(damage.into()),
    };
    if past.is_some() {
        tracing::info!("job {}: resuming from its journal", writer.log.job);
    }
    let options =
        RunOptions { journal: Journal::Resume(past, buffer.clone()), permit: Some(permit), events: None };
    let client = writer.log.store.client.clone();
    let running = async {
        let outcome = tokio::select! {
            outcome = worker.run_version(served, agent, job.request, options) => outcome,
            never = verify_claim_after_stalls(&client, &buffer) => match never {},
        };
        buffer.close();
        Ok(outcome)
    };
    let (outcome, ()) = tokio::try_join!(running, buffer.write_to(writer, worker))?;
    Ok(outcome)
}

fn parse(contents: Contents, agent: &str) -> Result<(Job, Option<Recording>), Failure> {
    let job = serde_json::from_slice(&contents.job).ok().filter(|job: &Job| job.agent == agent);
    let job =
        job.ok_or_else(|| Failure::new(FailureKind::Input, format!("the log holds no job for {agent}")))?;
    let past = (!contents.journal.is_empty()).then(|| Recording::parse(&contents.journal));
    Ok((job, past.transpose()?))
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

async fn conclude(mut writer: Writer, outcome: Outcome) -> Result<TicketAction, WriteError> {
    match &outcome.result {
        // A drain or a full worker is no fault of the job's, so it gets its attempt back.
        Err(Failure { kind: kind @ (FailureKind::Cancelled | FailureKind::Busy), .. }) => {
            writer.state.attempts -= 1;
            writer.append(RecordKind::Release, Bytes::new()).await?;
            Ok(TicketAction::RedeliverAfter(if *kind == FailureKind::Busy {
                SHORT_DELAY
            } else {
                Duration::ZERO
            }))
        }
        Err(failure) if failure.kind == FailureKind::WorkerMemory => {
            writer.append(RecordKind::Release, Bytes::new()).await?;
            Err(failure.clone().into())
        }
        _ => {
            writer.append(RecordKind::Outcome, serde_json::to_vec(&outcome).unwrap_or_default()).await?;
            let _ = writer.log.store.client.publish(subject::events(&writer.log.job), Bytes::new()).await;
            Ok(TicketAction::Finished)
        }
    }
}

/// Ends a job without running it.
async fn fail(runner: &JobRunner, writer: Writer, failure: Failure) -> Result<TicketAction, WriteError> {
    tracing::warn!("job {}: {failure}", writer.log.job);
    runner.served.metrics.count_failure(failure.kind);
    conclude(writer, failure.into()).await
}
