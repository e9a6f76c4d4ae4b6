//! Removing what is past the retention: jobs that have ended, and the requests and components that no job needs.
//!
//! Every worker does this. Each removal names the last message that it means, so it cannot touch a later job with
//! the same id.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::message::StreamMessage;
use futures::{TryStreamExt, stream};
use islet_host::Failure;

use super::code::{LEASE, StoredCode};
use super::migrate;
use super::runner::JobRunner;
use crate::jobs::index::Ended;
use crate::jobs::log::Log;
use crate::jobs::store::{Store, age, stored_at};
use crate::jobs::subject::{self, CODE, INDEX, INTAKE, LOGS, QUEUE};
use crate::jobs::summary::Snapshot;
use crate::jobs::{JobId, StreamOptions};

const LONGEST_INTERVAL: Duration = Duration::from_mins(1);
/// So that removal keeps up with workers that run many jobs at once.
const JOBS_AT_ONCE: usize = 32;
/// A request that is this old and has no ticket is not about to get one.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);

pub async fn keep_up(runner: Arc<JobRunner>) {
    let (store, mut requests_seen) = (&runner.impatient_store, 0);
    for round in 0_u64.. {
        let mut interval = LONGEST_INTERVAL;
        let swept = async {
            // Another worker may have changed the settings, and an operator may have set a `max_age`.
            let settings = store.set_up_streams(&StreamOptions::default()).await?;
            let retention = settings.retention.0;
            interval = (retention / 4).clamp(Duration::from_millis(250), LONGEST_INTERVAL);
            if settings.needs_indexing {
                migrate::index_old_jobs(store).await?;
            }
            remove_ended_jobs(store, retention).await?;
            remove_abandoned_requests(store, retention.max(ABANDONED_AFTER), &mut requests_seen).await?;
            if round % 60 == 0 {
                // A failed job may be retried for as long as it is kept.
                remove_unused_components(store, retention).await?;
            }
            Ok::<_, Failure>(())
        };
        if let Err(failure) = swept.await {
            tracing::warn!("cannot remove old jobs: {failure}");
        }
        tokio::time::sleep(interval.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

async fn remove_ended_jobs(store: &Store, retention: Duration) -> Result<(), Failure> {
    let expired = stream::try_unfold(0, |after| async move {
        let entry = store.next(INDEX, &subject::ended("*", "*", "*"), after + 1).await?;
        Ok(entry.and_then(|entry| {
            let ended = Ended::read(&entry);
            let at = ended.as_ref().and_then(|it| it.summary.ended_at).unwrap_or_else(|| stored_at(&entry));
            (age(at) >= retention).then_some(((ended, entry.sequence), entry.sequence))
        }))
    });
    let remove = |(ended, sequence): (Option<Ended>, u64)| async move {
        if let Some(ended) = ended {
            remove_job(store, &ended).await?;
        }
        store.delete(INDEX, sequence, false).await
    };
    expired.try_for_each_concurrent(JOBS_AT_ONCE, remove).await
}

/// The request goes first and the outcome last: a request with no log would be run again.
async fn remove_job(store: &Store, ended: &Ended) -> Result<(), Failure> {
    let job = &ended.summary.job;
    let command = store.last(INTAKE, &subject::command(job)).await?;
    let Some(snapshot) = Snapshot::take(store, job).await? else { return Ok(()) };
    let Some(outcome) = snapshot.stored_outcome().filter(|last| last.sequence == ended.outcome) else {
        return Ok(());
    };
    store.remove_up_to(INTAKE, &subject::request(job), outcome.header.state.request.unwrap_or(0)).await?;
    store.remove_up_to(INTAKE, &subject::command(job), command.map_or(0, |command| command.sequence)).await?;
    store.remove_up_to(LOGS, &subject::log(job), outcome.sequence).await.map(drop)
}

/// A caller that dies between its request and its ticket leaves these. Its job was never accepted.
async fn remove_abandoned_requests(
    store: &Store,
    older_than: Duration,
    seen: &mut u64,
) -> Result<(), Failure> {
    let is_old = |message: &StreamMessage| age(stored_at(message)) > older_than;
    while let Some(message) = store.next(INTAKE, "islet._intake.>", *seen + 1).await?.filter(is_old) {
        if !is_needed(store, &message).await? {
            store.delete(INTAKE, message.sequence, false).await?;
        }
        *seen = message.sequence;
    }
    Ok(())
}

async fn is_needed(store: &Store, message: &StreamMessage) -> Result<bool, Failure> {
    let Some(job) = JobId::in_subject(&message.subject) else { return Ok(false) };
    let Some(Snapshot { log, summary, .. }) = Snapshot::take(store, &job).await? else { return Ok(false) };
    // In this order, since a job has its log before it loses its ticket.
    Ok(store.last(QUEUE, &subject::ticket(&summary.agent, &job)).await?.is_some()
        || log.last().await?.is_some())
}

/// Removes the components that no worker has used for `unused_for`, and no unfinished job is bound to. It says
/// whether there were any.
pub async fn remove_unused_components(store: &Store, unused_for: Duration) -> Result<bool, Failure> {
    let (filter, mut after, mut has_removed) = (subject::code("*", "*", 0), 0, false);
    while let Some(first_chunk) = store.next(CODE, &filter, after + 1).await? {
        after = first_chunk.sequence;
        let Some(code) = StoredCode::of_message(store, &first_chunk) else { continue };
        let is_unused = async || {
            let newest = store.last(CODE, &code.subject("*")).await?;
            Ok::<_, Failure>(
                newest.is_some_and(|it| age(stored_at(&it)) > unused_for.saturating_add(2 * LEASE)),
            )
        };
        // Asked again, since looking through the jobs takes a while.
        if is_unused().await? && !has_unfinished_jobs(store, &code).await? && is_unused().await? {
            code.remove().await?;
            has_removed = true;
        }
    }
    Ok(has_removed)
}

async fn has_unfinished_jobs(store: &Store, code: &StoredCode<'_>) -> Result<bool, Failure> {
    let (filter, mut after) = (subject::ticket(code.agent, "*"), 0);
    while let Some(ticket) = store.next(QUEUE, &filter, after + 1).await? {
        after = ticket.sequence;
        let Some(job) = JobId::in_subject(&ticket.subject) else { continue };
        let last = Log::of(store, &job).last_for_certain().await?;
        if last.is_some_and(|last| last.header.state.component.as_deref() == Some(code.digest)) {
            return Ok(true);
        }
    }
    Ok(false)
}
