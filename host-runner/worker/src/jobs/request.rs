//! What a caller asked for.

use islet_host::protocol::is_agent_id;
use islet_host::{Failure, FailureKind, RunRequest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::log::Log;
use super::record::{JobState, Part, RecordKind};
use super::store::Store;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub agent: String,
    pub request: RunRequest,
}

/// The last part of a job's request, which is in the intake or, for version 1, at the start of the log.
pub struct StoredRequest {
    pub chain: Log,
    pub last: Part,
    pub agent: String,
}

impl StoredRequest {
    /// Gives `None` if the job does not exist, or is being removed. `logged` is the last message of its log.
    pub async fn find(store: &Store, job: &JobId, logged: Option<&Part>) -> Result<Option<Self>, Failure> {
        let intake = Log::request_of(store, job);
        let last = match logged.map(|logged| logged.header.state.request) {
            Some(Some(pinned)) => match intake.at(pinned).await {
                Err(failure) if failure.kind == FailureKind::NotFound => None,
                last => Some(last?),
            },
            Some(None) if let Some(found) = Self::in_log(Log::of(store, job)).await? => {
                return Ok(Some(found));
            }
            _ => intake.last().await?,
        };
        Ok(last.filter(|last| last.completes(RecordKind::Job)).and_then(|last| {
            let agent = last.header.state.agent.clone().filter(|agent| is_agent_id(agent))?;
            Some(Self { chain: intake, last, agent })
        }))
    }

    async fn in_log(chain: Log) -> Result<Option<Self>, Failure> {
        let mut after = 0;
        while let Some(last) =
            chain.first_after(after).await?.filter(|part| part.header.kind == RecordKind::Job)
        {
            if !last.header.more {
                let Ok(contents) = chain.read_record(&last).await else { break };
                let job =
                    serde_json::from_slice::<Job>(&contents.job).ok().filter(|job| is_agent_id(&job.agent));
                return Ok(job.map(|job| Self { chain, last, agent: job.agent }));
            }
            after = last.sequence;
        }
        Ok(None)
    }

    pub fn is_in_intake(&self) -> bool {
        self.chain.stream == super::subject::INTAKE
    }

    pub fn submitted(&self) -> Timestamp {
        self.last.stored_at
    }

    /// Fills in what the job's log does not say yet.
    pub fn describe(&self, state: &mut JobState) {
        state.agent = Some(self.agent.clone());
        state.submitted.get_or_insert(self.submitted().as_microsecond());
        state.request = self.is_in_intake().then_some(self.last.sequence);
    }

    pub async fn read(&self) -> Result<RunRequest, Failure> {
        let job = serde_json::from_slice(&self.chain.read_record(&self.last).await?.job);
        let damaged = |error| format!("the request of job {} is damaged: {error}", self.chain.job);
        job.map(|job: Job| job.request).map_err(|error| Failure::new(FailureKind::Input, damaged(error)))
    }
}
