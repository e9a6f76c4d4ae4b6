//! Indexing the jobs of version 1, whose streams had no index. Their logs stay as they are.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use islet_host::Failure;
use serde::Deserialize;
use serde_json::json;

use super::claim::index_if_missing;
use crate::jobs::record::{Part, RecordKind};
use crate::jobs::store::Store;
use crate::jobs::subject::{self, LOGS};
use crate::jobs::summary::Snapshot;
use crate::jobs::ticket::{self, Issue};
use crate::jobs::{JobId, StreamOptions};

const AT_ONCE: usize = 16;

/// It is safe to repeat, and for several workers to do at once.
pub async fn index_old_jobs(store: &Store) -> Result<(), Failure> {
    let last_of = async |job: JobId| {
        // A log that cannot be read is left for the release that can.
        let last =
            store.last(LOGS, &subject::log(&job)).await?.and_then(|last| Part::read(last).ok().flatten());
        Ok::<_, Failure>(
            last.filter(|last| last.header.version == 1)
                .map(|last| (last.sequence, last.completes(RecordKind::Outcome), job)),
        )
    };
    let found: Vec<_> =
        stream::iter(all_jobs(store).await?).map(last_of).buffered(AT_ONCE).try_collect().await?;
    let mut old: Vec<_> = found.into_iter().flatten().collect();
    // The index is in the order in which jobs ended.
    old.sort_by_key(|(sequence, ..)| *sequence);
    for (_, has_ended, job) in &old {
        if *has_ended {
            index_if_missing(store, job).await?;
        } else if let Some(Snapshot { summary, .. }) = Snapshot::take(store, job).await? {
            // Its caller may have died before issuing one.
            ticket::issue(store, &summary.agent, job, Issue::UnlessQueued).await?;
        }
    }
    store.change_streams(&StreamOptions::default(), |settings| settings.needs_indexing = false).await?;
    tracing::info!("indexed {} jobs of an earlier release", old.len());
    Ok(())
}

async fn all_jobs(store: &Store) -> Result<Vec<JobId>, Failure> {
    #[derive(Deserialize)]
    struct Page {
        #[serde(default)]
        total: usize,
        state: State,
    }
    #[derive(Deserialize)]
    struct State {
        #[serde(default)]
        subjects: BTreeMap<String, u64>,
    }
    let mut subjects = Vec::new();
    loop {
        let body = json!({ "subjects_filter": subject::log("*"), "offset": subjects.len() });
        let page: Page =
            store.retry("list its jobs", || store.api(format!("STREAM.INFO.{LOGS}"), &body)).await?;
        let is_empty = page.state.subjects.is_empty();
        subjects.extend(page.state.subjects.into_keys());
        if is_empty || subjects.len() >= page.total {
            return Ok(subjects.iter().filter_map(|subject| JobId::in_subject(subject)).collect());
        }
    }
}
