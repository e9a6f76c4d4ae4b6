//! A caller's side of jobs. It needs no worker to be up, and only a caller's permissions on the broker.

use async_nats::Client;
use islet_host::journal::Recording;
use islet_host::{Failure, FailureKind};

use super::command::{self, Command};
use super::id::JobId;
use super::log::no_such_job;
use super::options::StreamOptions;
use super::request::StoredRequest;
use super::store::Store;
use super::summary::{JobReport, JobStatus, JobSummary, Snapshot};

/// The jobs on a broker.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use islet_host::{EventSink, RunRequest};
/// use islet_worker::broker;
/// use islet_worker::jobs::{JobId, Jobs, StreamOptions};
///
/// # async fn example() -> Result<(), islet_host::Failure> {
/// let client = broker::connect("nats://localhost:4222", broker::caller_options()).await?;
/// let (jobs, job) = (Jobs::new(client, StreamOptions::default()), JobId::random());
/// let mut watch = jobs.watch(&job).await?;
/// jobs.submit("echo", &job, RunRequest::new("hello")).await?;
/// let events: EventSink = Arc::new(|event| println!("{}", event.kind));
/// println!("{}", watch.until_ended(&events).await?.summary.status);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Jobs {
    pub(crate) store: Store,
    pub(super) streams: StreamOptions,
}

impl Jobs {
    /// Apart from the domain, `streams` applies only if this caller is the one to make them.
    pub fn new(client: Client, streams: StreamOptions) -> Self {
        Self { store: Store::new(client, streams.domain.as_deref()), streams }
    }

    pub(super) async fn snapshot(&self, job: &JobId) -> Result<Snapshot, Failure> {
        Snapshot::take(&self.store, job).await?.ok_or_else(|| no_such_job(job))
    }

    /// Where the job stands now, with its outcome if it has ended.
    pub async fn report(&self, job: &JobId) -> Result<JobReport, Failure> {
        self.snapshot(job).await?.into_report().await
    }

    /// Stores a cancel, and says where the job stands then. One that is still `running` ends once a worker acts on
    /// it, and starts no call after that. One that had ended stays as it was.
    pub async fn cancel(&self, job: &JobId) -> Result<JobSummary, Failure> {
        let before = self.snapshot(job).await?.summary;
        if before.status.has_ended() {
            return Ok(before);
        }
        Command::Cancel.send(&self.store, job).await?;
        Ok(self.snapshot(job).await?.summary)
    }

    /// Queues a job again that failed through no fault of its agent's, or was cancelled. It goes on from its journal.
    pub async fn retry(&self, job: &JobId) -> Result<JobSummary, Failure> {
        let snapshot = self.snapshot(job).await?;
        let refuse = |why: String| Err(Failure::new(FailureKind::Input, format!("job {job} {why}")));
        let JobSummary { status, failure, .. } = snapshot.summary;
        let outcome = match (snapshot.stored_outcome(), failure) {
            (Some(outcome), Some(kind)) if command::may_retry(kind) => outcome,
            (Some(_), Some(kind)) => {
                let kind = kind.name();
                return refuse(format!(
                    "failed as `{kind}`, and its journal would lead there again; submit a new job"
                ));
            }
            (None, _) if status == JobStatus::Cancelled => {
                return refuse("is being cancelled; retry it once a worker has done so".to_owned());
            }
            _ => return refuse(format!("is {status}, and only a failed or cancelled job can be retried")),
        };
        // Without its journal, it would send its calls again.
        snapshot.log.read_since(0, outcome).await?;
        Command::Retry { outcome: outcome.sequence }.send(&self.store, job).await?;
        Ok(self.snapshot(job).await?.summary)
    }

    /// The job so far, as a recording that `islet trace` draws and `islet run --replay` runs.
    pub async fn recording(&self, job: &JobId) -> Result<Recording, Failure> {
        let snapshot = self.snapshot(job).await?;
        let unstarted = || {
            let message = format!("job {job} is {}, and has not run", snapshot.summary.status);
            Failure::new(FailureKind::NotFound, message)
        };
        let journal =
            snapshot.log.read_since(0, snapshot.last.as_ref().ok_or_else(unstarted)?).await?.journal;
        if journal.is_empty() {
            return Err(unstarted());
        }
        let request = StoredRequest::find(&self.store, job, snapshot.last.as_ref()).await?;
        let request = request.ok_or_else(|| no_such_job(job))?.read().await?;
        Recording::parse(&journal)?.of_durable_run(request, snapshot.into_report().await?.outcome)
    }
}
