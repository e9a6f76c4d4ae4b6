//! Queueing a job.

use std::time::Duration;

use bytes::Bytes;
use islet_host::{Failure, FailureKind, RunRequest, StorageRules};

use super::client::Jobs;
use super::id::JobId;
use super::index;
use super::log::{Log, WriteError};
use super::options::StreamOptions;
use super::record::{Part, RecordKind};
use super::request::{Job, StoredRequest};
use super::subject::{INDEX, INTAKE, LOGS};
use super::summary::Snapshot;
use super::ticket::{self, Issue};
use crate::wire;

/// The longest pause before looking again at a request that another caller is writing.
const RACE_PAUSE: Duration = Duration::from_secs(1);

impl Jobs {
    /// Queues a job for `agent`. It is safe to repeat, wherever an earlier try broke off.
    ///
    /// It gives the parts of the request that were not stored. See [`RunRequest::fit_to_store`].
    pub async fn submit(
        &self,
        agent: &str,
        job: &JobId,
        mut request: RunRequest,
    ) -> Result<Vec<String>, Failure> {
        self.make_missing_streams().await?;
        let rules = match request.has_variables() {
            true => index::read_storage_rules(&self.store, agent).await?,
            false => None,
        };
        let left_out = request.fit_to_store(rules.as_ref())?;
        self.queue(Job { agent: agent.to_owned(), request }, job, rules.as_ref(), false).await?;
        Ok(left_out)
    }

    /// A caller may come before any worker. One without the permission to do this gets no answer.
    async fn make_missing_streams(&self) -> Result<(), Failure> {
        let exists = async |name| self.store.retry("find its streams", || self.store.stream_info(name)).await;
        if exists(INTAKE).await?.is_some() {
            return Ok(());
        }
        let is_first = exists(LOGS).await?.or(exists(INDEX).await?).is_none();
        let options = if is_first { self.streams.clone() } else { StreamOptions::default() };
        let advise = |failure: Failure| {
            Failure::new(failure.kind, format!("{failure}; `islet serve --durable` makes them too"))
        };
        self.store.set_up_streams(&options).await.map(drop).map_err(advise)
    }

    /// `asked` must be fit to store under `rules`. `is_new` says that the id was made just now.
    pub(crate) async fn queue(
        &self,
        asked: Job,
        job: &JobId,
        rules: Option<&StorageRules>,
        is_new: bool,
    ) -> Result<(), Failure> {
        let queue = async {
            if self.store_request(&asked, job, rules, is_new).await? {
                ticket::issue(&self.store, &asked.agent, job, Issue::UnlessQueued).await?;
            }
            Ok(())
        };
        queue.await.map_err(|failure: Failure| match failure.kind {
            FailureKind::Host => {
                let message =
                    format!("{failure}; the job may be queued, so submit it again with the id {job}");
                Failure::new(FailureKind::OutcomeUnknown, message)
            }
            _ => failure,
        })
    }

    /// Says whether the job may still lack its ticket.
    async fn store_request(
        &self,
        asked: &Job,
        job: &JobId,
        rules: Option<&StorageRules>,
        mut is_new: bool,
    ) -> Result<bool, Failure> {
        let (intake, body) = (Log::request_of(&self.store, job), wire::encode_request(asked)?);
        loop {
            let (logged, torn) = match is_new {
                true => (None, None),
                false => tokio::try_join!(async { Log::of(&self.store, job).last().await }, intake.last())?,
            };
            let has_begun = logged.as_ref().is_some_and(|last| last.header.kind != RecordKind::Job);
            let may_exist = logged.is_some() || torn.as_ref().is_some_and(|last| !last.header.more);
            if may_exist && self.is_stored(asked, job, rules, logged.as_ref()).await? {
                return Ok(!has_begun);
            }
            match write(&intake, torn.as_ref(), &asked.agent, body.clone()).await {
                Ok(_) => return Ok(true),
                Err(WriteError::Failed(failure)) => return Err(failure),
                Err(WriteError::Fenced) if body.len() > self.store.max_part() => {
                    tokio::time::sleep(RACE_PAUSE.mul_f64(rand::random())).await;
                }
                Err(WriteError::Fenced) => {}
            }
            is_new = false;
        }
    }

    /// Fails if the id is another request's.
    async fn is_stored(
        &self,
        asked: &Job,
        job: &JobId,
        rules: Option<&StorageRules>,
        logged: Option<&Part>,
    ) -> Result<bool, Failure> {
        let taken = |why| Err(Failure::new(FailureKind::Input, format!("job {job} exists, {why}")));
        let Some(stored) = StoredRequest::find(&self.store, job, logged).await? else {
            let is_left = Snapshot::take(&self.store, job).await?.is_some();
            return if is_left {
                taken(
                    "and has ended; its request is no longer stored, so this one cannot be compared with it",
                )
            } else {
                Ok(false)
            };
        };
        let mut request = stored.read().await?;
        // The rules may have changed since. If they now refuse it, it differs from one that they took.
        let _ = request.fit_to_store(rules);
        match stored.agent == asked.agent && request.is_same_as(&asked.request) {
            true => Ok(true),
            false => taken("with another agent, prompt or context"),
        }
    }
}

/// Gives the request's last part.
pub(crate) async fn write(
    intake: &Log,
    after: Option<&Part>,
    agent: &str,
    body: Bytes,
) -> Result<Part, WriteError> {
    let mut writer = intake.writer_after(after, format!("{:032x}", rand::random::<u128>()));
    writer.state.agent = Some(agent.to_owned());
    writer.append(RecordKind::Job, body).await
}
