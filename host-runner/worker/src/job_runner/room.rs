//! Making room in a full store. No outcome and no unfinished job is ever given up for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use islet_host::Failure;

use super::retention::remove_unused_components;
use super::runner::JobRunner;
use crate::broker::cannot_subscribe;
use crate::jobs::index::Ended;
use crate::jobs::request::StoredRequest;
use crate::jobs::store::Store;
use crate::jobs::subject::{self, INDEX, LOGS};
use crate::jobs::summary::Snapshot;
use crate::wire;

/// More than the largest message.
const BYTES_AT_ONCE: usize = 1 << 20;
/// Whoever asked waits for a few seconds, and asks again if it was not enough.
const TIME_AT_ONCE: Duration = Duration::from_secs(1);
/// A smaller request is kept, so that its job can still be submitted again.
const LARGE_REQUEST_BYTES: usize = 2048;

pub async fn answer_requests(runner: &Arc<JobRunner>) -> Result<(), Failure> {
    let (runner, client) = (runner.clone(), runner.store.client.clone());
    let requests = client.queue_subscribe(subject::ROOM, wire::QUEUE_GROUP.to_owned()).await;
    let mut requests = requests.map_err(cannot_subscribe)?;
    tokio::spawn(runner.worker.stopping.child_token().run_until_cancelled_owned(async move {
        let mut entries_seen = 0;
        while let Some(first) = requests.next().await {
            let has_room = make_room(&runner.impatient_store, &mut entries_seen).await.unwrap_or(false);
            if !has_room && runner.worker.health.note_full_store() {
                tracing::warn!("the broker's store is full, so new jobs are refused and running ones wait");
            }
            // Those who asked meanwhile may fit too.
            let others: Vec<_> = std::iter::from_fn(|| requests.next().now_or_never().flatten()).collect();
            for request in std::iter::once(first).chain(others) {
                wire::answer_yes_or_no(&client, request, has_room).await;
            }
        }
    }));
    Ok(())
}

/// Drops the journals and large requests of the jobs that ended longest ago, and says whether it is worth trying to write again.
async fn make_room(store: &Store, seen: &mut u64) -> Result<bool, Failure> {
    let (filter, started, mut freed) = (subject::ended("*", "*", "*"), Instant::now(), 0);
    while let Some(entry) = store.next(INDEX, &filter, *seen + 1).await? {
        if let Some(ended) = Ended::read(&entry) {
            freed += drop_journal(store, &ended).await?;
        }
        *seen = entry.sequence;
        if freed >= BYTES_AT_ONCE || started.elapsed() > TIME_AT_ONCE {
            return Ok(true);
        }
    }
    Ok(freed > 0 || remove_unused_components(store, Duration::ZERO).await?)
}

async fn drop_journal(store: &Store, ended: &Ended) -> Result<usize, Failure> {
    let Some(snapshot) = Snapshot::take(store, &ended.summary.job).await? else { return Ok(0) };
    let Some(outcome) = snapshot.stored_outcome() else { return Ok(0) };
    let request = StoredRequest::find(store, &ended.summary.job, Some(outcome)).await?;
    let mut freed = store.remove_up_to(LOGS, &snapshot.log.subject, outcome.header.record_after).await?;
    if let Some(StoredRequest { chain, last, .. }) = request.filter(StoredRequest::is_in_intake)
        && (last.payload.len() > LARGE_REQUEST_BYTES || last.header.after != last.header.record_after)
    {
        freed += store.remove_up_to(chain.stream, &chain.subject, last.sequence).await?;
    }
    Ok(freed)
}
