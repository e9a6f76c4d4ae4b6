//! Acting on a cancel or a retry. Neither needs the agent, so any worker does it.

use bytes::Bytes;

use super::holders;
use super::runner::{JobRunner, SHORT_DELAY, TicketAction};
use crate::jobs::command::{self, Command};
use crate::jobs::log::{WriteError, Writer};
use crate::jobs::record::{Part, RecordKind};
use crate::jobs::request::StoredRequest;
use crate::jobs::subject::{self, INDEX, QUEUE};
use crate::jobs::summary::Snapshot;
use crate::jobs::ticket::{self, Issue};
use crate::jobs::{JobId, JobStatus};

pub async fn process(runner: &JobRunner, job: &JobId) -> Result<TicketAction, WriteError> {
    let store = &runner.store;
    let Some(Snapshot { log, summary, .. }) = Snapshot::take(store, job).await? else {
        return Ok(TicketAction::NoSuchJob);
    };
    let last = log.last_for_certain().await?;
    let Some((command, _)) = Command::last(store, job).await? else { return Ok(TicketAction::Finished) };
    let mut writer = log.writer_after(last.as_ref(), runner.holders.new_writer());
    if let Some(request) = StoredRequest::find(store, job, last.as_ref()).await? {
        request.describe(&mut writer.state);
    }
    let acted = match (command, last) {
        (Command::Cancel, Some(last)) if last.completes(RecordKind::Outcome) => Ok(TicketAction::Finished),
        (Command::Cancel, last) => cancel(runner, writer, last.as_ref(), &summary.agent).await,
        (Command::Retry { outcome }, Some(last)) => {
            retry(runner, writer, &last, outcome, &summary.agent).await
        }
        (Command::Retry { .. }, None) => Ok(TicketAction::Finished),
    };
    match acted {
        // A worker has written to the log meanwhile, so look again.
        Err(WriteError::Fenced) => Ok(TicketAction::RedeliverAfter(SHORT_DELAY / 10)),
        acted => acted,
    }
}

async fn cancel(
    runner: &JobRunner,
    writer: Writer,
    last: Option<&Part>,
    agent: &str,
) -> Result<TicketAction, WriteError> {
    let (store, held) = (&runner.store, last.filter(|last| last.is_held()));
    // Its worker stores the outcome once the run has stopped, and knows what the run spent.
    if let Some(held) = held
        && holders::ask(&store.client, "cancel", &held.header.writer).await
    {
        return Ok(TicketAction::RedeliverAfter(SHORT_DELAY));
    }
    // Before the outcome, after which a retry may issue another.
    let ticket = store.last(QUEUE, &subject::ticket(agent, &writer.log.job)).await?;
    runner.end(writer, command::cancellation()).await?;
    // No worker may ever take this agent's tickets, and the depth of its queue should not count this one.
    if let Some(ticket) = ticket.filter(|_| last.is_none()) {
        store.delete(QUEUE, ticket.sequence, false).await?;
    }
    Ok(TicketAction::Finished)
}

/// Each step is safe to repeat, since the command's ticket comes round again if this worker dies.
async fn retry(
    runner: &JobRunner,
    mut writer: Writer,
    last: &Part,
    outcome: u64,
    agent: &str,
) -> Result<TicketAction, WriteError> {
    let (store, job) = (&runner.store, writer.log.job.clone());
    if last.completes(RecordKind::Outcome) && last.sequence == outcome {
        let failure = writer.log.read_outcome(last).await?.result.err().map(|failure| failure.kind);
        if !failure.is_some_and(command::may_retry) {
            return Ok(TicketAction::Finished);
        }
        (writer.state.attempts, writer.state.failure) = (0, None);
        writer.append(RecordKind::Retry, Bytes::new()).await?;
    } else if last.header.kind != RecordKind::Retry {
        return Ok(TicketAction::Finished);
    }
    for status in [JobStatus::Failed, JobStatus::Cancelled] {
        if let Some(entry) = store.last(INDEX, &subject::ended(agent, status.name(), &job)).await? {
            store.delete(INDEX, entry.sequence, false).await?;
        }
    }
    ticket::issue(store, agent, &job, Issue::Another).await?;
    Ok(TicketAction::Finished)
}
