//! Whether this worker should run the job whose ticket it holds, and on which version of the agent.

use std::time::Duration;

use bytes::Bytes;
use islet_host::config::Span;
use islet_host::{Agent, Failure, FailureKind, Permit, RunRequest};

use super::attempt::Attempt;
use super::holders;
use super::runner::{AgentRunner, LONG_DELAY, SHORT_DELAY, TicketAction};
use crate::jobs::index::Ended;
use crate::jobs::log::{Log, WriteError, Writer};
use crate::jobs::record::{Part, RecordKind};
use crate::jobs::request::{Job, StoredRequest};
use crate::jobs::store::{Store, age};
use crate::jobs::subject::INTAKE;
use crate::jobs::summary::Snapshot;
use crate::jobs::{JobId, submit};
use crate::wire;

/// Jobs that have lost this many workers run one at a time, so that the one at fault takes no others with it.
const QUARANTINE_AFTER: u32 = 3;

/// `is_first` says that the ticket is new. Its job most likely has no log yet, so the claim
/// is tried without reading one.
pub async fn process(
    runner: &AgentRunner,
    job: &JobId,
    is_first: bool,
    permit: Permit,
) -> Result<TicketAction, WriteError> {
    let (log, mut permit) = (Log::of(&runner.shared.store, job), Some(permit));
    if is_first {
        match decide(runner, &log, None, &mut permit).await {
            // Nothing ran. The log may know better than the intake, where any caller can write.
            Err(WriteError::Fenced) | Ok(TicketAction::NoSuchJob | TicketAction::Finished)
                if permit.is_some() => {}
            action => return action,
        }
    }
    Box::pin(async { decide(runner, &log, log.last_for_certain().await?, &mut permit).await }).await
}

async fn decide(
    runner: &AgentRunner,
    log: &Log,
    last: Option<Part>,
    permit: &mut Option<Permit>,
) -> Result<TicketAction, WriteError> {
    let (shared, store) = (&runner.shared, &runner.shared.store);
    if last.as_ref().is_some_and(|last| last.completes(RecordKind::Outcome)) {
        Box::pin(index_if_missing(store, &log.job)).await?;
        return Ok(TicketAction::Finished);
    }
    // A ticket also comes round when a restarting broker has lost the heartbeats of a healthy worker.
    if let Some(held) = last.as_ref().filter(|last| last.is_held())
        && holders::ask(&store.client, "ping", &held.header.writer).await
    {
        return Ok(TicketAction::HeldElsewhere);
    }
    let mut writer = log.writer_after(last.as_ref(), shared.holders.new_writer());
    let mut stored = match StoredRequest::find(store, &log.job, last.as_ref()).await? {
        // Anyone can issue a ticket, so it must not bring one agent's job to another's code and secrets.
        Some(stored) if stored.agent != runner.served.id => return Ok(TicketAction::Finished),
        Some(stored) => stored,
        None if last.is_none() => return Ok(TicketAction::NoSuchJob),
        None => {
            writer.state.agent.get_or_insert_with(|| runner.served.id.clone());
            let lost = Failure::new(FailureKind::NotFound, "the job's request is no longer on the broker");
            return fail(runner, writer, lost).await;
        }
    };
    stored.describe(&mut writer.state);

    let attempts = writer.state.attempts;
    if attempts >= shared.options.max_attempts {
        let message = format!(
            "the job was begun {attempts} times, and each time its worker died or stalled; see --max-attempts"
        );
        return fail(runner, writer, Failure::new(FailureKind::Host, message)).await;
    }
    let _alone = match (attempts >= QUARANTINE_AFTER).then(|| shared.quarantine.try_acquire()) {
        Some(Err(_)) => return Ok(TicketAction::RedeliverAfter(SHORT_DELAY)),
        place => place,
    };
    let version = shared
        .worker
        .draining
        .run_until_cancelled(runner.versions.for_job(writer.state.component.as_deref()));
    let agent = match (version.await, &last) {
        (None, _) => return Ok(TicketAction::RedeliverAfter(Duration::ZERO)),
        (Some(Ok(agent)), _) => agent,
        (Some(Err(why)), Some(last))
            if why.kind == FailureKind::Component && writer.state.component.is_some() =>
        {
            return Box::pin(wait_for_component(runner, writer, last, why)).await;
        }
        (Some(Err(failure)), _) => return Err(failure.into()),
    };
    let mut request = match stored.read().await {
        Ok(request) => request,
        Err(damage) => return fail(runner, writer, damage).await,
    };
    if last.is_none() && take_out_secrets(&agent, &mut request) {
        Box::pin(replace_request(log, &mut stored, &request)).await?;
        stored.describe(&mut writer.state);
    }
    Attempt { runner, agent, writer, request }.claim_and_run(last.as_ref(), permit).await
}

/// The worker that stored the outcome may have died before it could index it.
pub async fn index_if_missing(store: &Store, job: &JobId) -> Result<(), Failure> {
    let Some(snapshot) = Snapshot::take(store, job).await? else { return Ok(()) };
    match snapshot.stored_outcome() {
        Some(outcome) => Ended::new(snapshot.summary.clone(), outcome).write_if_missing(store).await,
        None => Ok(()),
    }
}

/// A caller does not know the values of the worker's secrets, and may have come before the agent's rules were known.
fn take_out_secrets(agent: &Agent, request: &mut RunRequest) -> bool {
    let cleaned = request.has_variables().then(|| {
        let mut cleaned = request.clone();
        let left_out = cleaned.fit_to_store(Some(&agent.storage_rules())).ok()?;
        (!left_out.is_empty()).then(|| *request = cleaned)
    });
    cleaned.flatten().is_some() | agent.scrub_request(request).unwrap_or(false)
}

async fn replace_request(
    log: &Log,
    stored: &mut StoredRequest,
    request: &RunRequest,
) -> Result<(), WriteError> {
    // A job that has begun needs the very request that its log names.
    if log.last_for_certain().await?.is_some() {
        return Err(WriteError::Fenced);
    }
    let body = wire::encode_request(&Job { agent: stored.agent.clone(), request: request.clone() })?;
    let replaced = stored.last.sequence;
    stored.last = submit::write(&stored.chain, Some(&stored.last), &stored.agent, body).await?;
    while let Some(part) = stored.chain.first_after(0).await?.filter(|part| part.sequence <= replaced) {
        stored.chain.store.delete(INTAKE, part.sequence, true).await?;
    }
    Ok(())
}

/// A journal replays only on the component that wrote it.
async fn wait_for_component(
    runner: &AgentRunner,
    mut writer: Writer,
    last: &Part,
    why: Failure,
) -> Result<TicketAction, WriteError> {
    let (began, wait) =
        (writer.state.component.clone().unwrap_or_default(), Span(runner.shared.options.component_wait));
    if last.header.kind != RecordKind::Decline {
        tracing::warn!("job {}: waiting for a worker with the component {began}: {why}", writer.log.job);
        writer.append(RecordKind::Decline, Bytes::new()).await?;
    } else if age(last.stored_at) > wait.0 {
        let message = format!(
            "the job began on the component with SHA-256 {began}, and no worker with it came within --component-wait ({wait})"
        );
        return fail(runner, writer, Failure::new(FailureKind::Component, message)).await;
    }
    Ok(TicketAction::RedeliverAfter(LONG_DELAY.min(wait.0)))
}

/// Ends a job without running it.
async fn fail(runner: &AgentRunner, writer: Writer, failure: Failure) -> Result<TicketAction, WriteError> {
    let (job, kind, message) = (writer.log.job.clone(), failure.kind, failure.message.clone());
    let action = Box::pin(runner.shared.end(writer, failure)).await?;
    tracing::warn!("job {job}: {message}");
    runner.served.metrics.count_failure(kind);
    Ok(action)
}
