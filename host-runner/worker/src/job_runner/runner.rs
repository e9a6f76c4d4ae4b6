//! What a worker's jobs share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use islet_host::{Failure, Outcome};
use tokio::sync::{Notify, Semaphore};

use super::holders::Holders;
use super::versions::Versions;
use crate::jobs::index::Ended;
use crate::jobs::log::{WriteError, Writer};
use crate::jobs::record::RecordKind;
use crate::jobs::store::Store;
use crate::jobs::{JobOptions, JobSummary, watch};
use crate::worker::{ServedAgent, WorkerState};

pub const SHORT_DELAY: Duration = Duration::from_millis(500);
pub const LONG_DELAY: Duration = Duration::from_secs(5);

pub struct JobRunner {
    pub worker: Arc<WorkerState>,
    /// It retries for ever.
    pub store: Store,
    /// It gives up, for work that can be left for later.
    pub impatient_store: Store,
    pub options: JobOptions,
    pub holders: Arc<Holders>,
    /// One place, for jobs that have lost several workers.
    pub quarantine: Semaphore,
    pub room_for_a_run: Notify,
}

/// What one agent's jobs run with.
pub struct AgentRunner {
    pub shared: Arc<JobRunner>,
    pub served: Arc<ServedAgent>,
    pub versions: Versions,
}

/// What to do with a ticket.
pub enum TicketAction {
    Finished,
    RedeliverAfter(Duration),
    HeldElsewhere,
    NoSuchJob,
}

impl AgentRunner {
    pub fn new(shared: Arc<JobRunner>, served: Arc<ServedAgent>) -> Self {
        Self { versions: Versions::new(shared.impatient_store.clone(), served.clone()), shared, served }
    }
}

impl JobRunner {
    pub fn new(worker: Arc<WorkerState>, store: Store, options: JobOptions) -> Self {
        Self {
            worker,
            store: store.clone().retrying_forever(),
            impatient_store: store,
            options,
            holders: Arc::default(),
            quarantine: Semaphore::new(1),
            room_for_a_run: Notify::new(),
        }
    }

    /// Stores the outcome, after the last `lines` of the journal. It gives the job's index entry,
    /// and the outcome as it was stored.
    pub async fn store_outcome(
        &self,
        writer: &mut Writer,
        outcome: &Outcome,
        mut lines: Vec<u8>,
    ) -> Result<(Ended, Bytes), WriteError> {
        writer.state.usage = Some(outcome.usage);
        writer.state.failure = outcome.result.as_ref().err().map(|failure| failure.kind);
        let start = lines.len();
        // No part of an outcome can fail to serialise.
        let _ = serde_json::to_writer(&mut lines, outcome);
        let payload = self.worker.counted_buffer(lines);
        let last = writer.append_after_lines(RecordKind::Outcome, payload.clone(), start).await?;
        let summary = JobSummary::of_ended(&writer.log.job, &writer.state, last.stored_at);
        Ok((Ended::new(summary, &last), payload.slice(start..)))
    }

    /// Tells the log, the job's watchers and the index that it has ended.
    pub async fn publish_end(&self, (ended, outcome): (Ended, Bytes)) -> Result<TicketAction, Failure> {
        let JobSummary { job, agent, failure, run, .. } = &ended.summary;
        if let Some(kind) = failure.map(islet_host::FailureKind::name) {
            let in_run = run.as_deref().map(|run| format!(" in run {run}")).unwrap_or_default();
            tracing::info!(
                agent,
                job_id = job.to_string(),
                run_id = run,
                "job {job} ended as {kind}{in_run}"
            );
        }
        watch::announce(&self.store.client, &ended.summary, outcome).await;
        ended.write(&self.store).await.map(|()| TicketAction::Finished)
    }

    /// Ends a job that is not running.
    pub async fn end(&self, mut writer: Writer, failure: Failure) -> Result<TicketAction, WriteError> {
        let outcome = Outcome { result: Err(failure), usage: writer.state.usage.unwrap_or_default() };
        let stored = self.store_outcome(&mut writer, &outcome, Vec::new()).await?;
        Ok(self.publish_end(stored).await?)
    }
}
