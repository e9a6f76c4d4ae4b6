//! What has become of a job.

use std::fmt;
use std::str::FromStr;

use islet_host::{Failure, FailureKind, Outcome, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::command::{self, Command};
use super::id::JobId;
use super::log::Log;
use super::record::{JobState, Part, RecordKind};
use super::request::StoredRequest;
use super::store::Store;

/// Where a job stands. Only the last three are ever removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    /// It waits for a worker with room.
    Queued,
    /// A worker has it, or had it when it was last heard from.
    Running,
    /// It waits for what [`JobSummary::waits_for`] says.
    Waiting,
    /// It gave data.
    Ok,
    /// It gave an error.
    Failed,
    /// Someone cancelled it.
    Cancelled,
}

impl JobStatus {
    /// Every status, in the order of a job's life.
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::Waiting, Self::Ok, Self::Failed, Self::Cancelled];

    /// The name on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether a job with this status has an outcome.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ok | Self::Failed | Self::Cancelled)
    }

    fn of_outcome(failure: Option<FailureKind>) -> Self {
        failure.map_or(
            Self::Ok,
            |kind| if kind == FailureKind::Cancelled { Self::Cancelled } else { Self::Failed },
        )
    }
}

impl FromStr for JobStatus {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let unknown = || format!("a job's status is one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL
            .into_iter()
            .find(|it| it.name() == text)
            .ok_or_else(|| Failure::new(FailureKind::Input, unknown()))
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One job, as `islet jobs --json` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobSummary {
    /// Its id.
    pub job: JobId,
    /// The agent's id.
    pub agent: String,
    /// The version of the agent that began it.
    pub version: Option<String>,
    /// The SHA-256 of that component.
    pub sha256: Option<String>,
    /// Where it stands.
    pub status: JobStatus,
    /// When the broker stored its request.
    pub submitted_at: Timestamp,
    /// When a worker first took it.
    pub started_at: Option<Timestamp>,
    /// When its outcome was stored.
    pub ended_at: Option<Timestamp>,
    /// The attempts that count toward `--max-attempts`.
    pub attempts: u32,
    /// The id of its latest attempt in logs and traces.
    pub run: Option<String>,
    /// The kind of its failure.
    pub failure: Option<FailureKind>,
    /// What keeps a job `waiting`, in words.
    pub waits_for: Option<String>,
    /// What it has spent. A [`JobReport`] with an outcome leaves this to the outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// A job and, once it has ended, its outcome. Its serde form has the fields of both in one object.
#[derive(Debug, Clone, Serialize)]
pub struct JobReport {
    /// Where it stands.
    #[serde(flatten)]
    pub summary: JobSummary,
    /// Its data or error.
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
}

impl JobReport {
    pub(crate) fn ended(mut summary: JobSummary, outcome: Outcome) -> Self {
        // A failed outcome leaves out a usage of nothing.
        summary.usage = (outcome.result.is_err() && outcome.usage == Usage::default()).then(Usage::default);
        Self { summary, outcome: Some(outcome) }
    }
}

impl JobSummary {
    /// `state` must be complete.
    fn of(job: &JobId, state: &JobState, status: JobStatus) -> Self {
        let time = |micros: Option<i64>| Timestamp::from_microsecond(micros?).ok();
        let needed = state.component.as_deref().unwrap_or_default();
        Self {
            job: job.clone(),
            agent: state.agent.clone().unwrap_or_default(),
            version: state.agent_version.clone(),
            sha256: state.component.clone(),
            status,
            submitted_at: time(state.submitted).unwrap_or_default(),
            started_at: time(state.started),
            ended_at: None,
            attempts: state.attempts,
            run: state.run.clone(),
            failure: state.failure.filter(|_| status.has_ended()),
            waits_for: (status == JobStatus::Waiting)
                .then(|| format!("a worker with the component {needed}")),
            usage: Some(state.usage.unwrap_or_default()),
        }
    }

    pub(crate) fn of_ended(job: &JobId, state: &JobState, at: Timestamp) -> Self {
        let ended_at = Timestamp::from_microsecond(at.as_microsecond()).ok();
        Self { ended_at, ..Self::of(job, state, JobStatus::of_outcome(state.failure)) }
    }
}

/// All that the broker says of a job, short of its payloads.
pub(crate) struct Snapshot {
    pub log: Log,
    pub last: Option<Part>,
    pub summary: JobSummary,
}

impl Snapshot {
    pub async fn take(store: &Store, job: &JobId) -> Result<Option<Self>, Failure> {
        // In this order: see the module `command`.
        let (command, log) = (Command::last(store, job).await?, Log::of(store, job));
        let last = log.last().await?;
        let mut state = last.as_ref().map(|last| last.header.state.clone()).unwrap_or_default();
        let outcome = last.as_ref().filter(|last| last.completes(RecordKind::Outcome));
        if state.submitted.is_none() {
            match StoredRequest::find(store, job, last.as_ref()).await? {
                Some(request) => request.describe(&mut state),
                // The first release let a request expire before its outcome.
                None if let Some(outcome) = outcome => {
                    state.submitted = Some(outcome.stored_at.as_microsecond())
                }
                None => return Ok(None),
            }
        }
        if let Some(outcome) = outcome.filter(|outcome| outcome.header.version == 1) {
            let Outcome { result, usage } = log.read_outcome(outcome).await?;
            (state.usage, state.failure) = (Some(usage), result.err().map(|failure| failure.kind));
        }
        let unfinished = |status| JobSummary::of(job, &state, status);
        let summary = match (outcome, command, &last) {
            (Some(outcome), Some((Command::Retry { outcome: retried }, _)), _)
                if retried == outcome.sequence =>
            {
                unfinished(JobStatus::Queued)
            }
            (Some(outcome), ..) => JobSummary::of_ended(job, &state, outcome.stored_at),
            (_, _, Some(last)) if last.is_held() => unfinished(JobStatus::Running),
            (_, Some((Command::Cancel, at)), _) => {
                JobSummary::of_ended(job, &JobState { failure: Some(FailureKind::Cancelled), ..state }, at)
            }
            (_, _, Some(last)) if last.header.kind == RecordKind::Decline => unfinished(JobStatus::Waiting),
            _ => unfinished(JobStatus::Queued),
        };
        Ok(Some(Self { log, last, summary }))
    }

    /// The last part of the outcome, if that is stored and no retry is on its way.
    pub fn stored_outcome(&self) -> Option<&Part> {
        self.last
            .as_ref()
            .filter(|last| last.completes(RecordKind::Outcome) && self.summary.status.has_ended())
    }

    pub async fn into_report(self) -> Result<JobReport, Failure> {
        let outcome = match self.stored_outcome() {
            Some(last) => self.log.read_outcome(last).await?,
            // A worker has yet to store it, and can store no other.
            None if self.summary.status.has_ended() => command::cancelled(self.summary.usage),
            None => return Ok(JobReport { summary: self.summary, outcome: None }),
        };
        Ok(JobReport::ended(self.summary, outcome))
    }
}
