//! What a caller asks of a job after queueing it. Only the last command counts. This is a stored format.
//!
//! A worker reads it after each claim. So whoever stores a cancel and then finds the job unclaimed knows that it
//! will never make another call.

use islet_host::{Failure, FailureKind, Outcome, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::store::{Store, stored_at};
use super::subject::{self, COMMANDS, INTAKE};
use super::ticket::{self, Issue};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Command {
    Cancel,
    /// Of the outcome with this sequence number.
    Retry {
        outcome: u64,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    #[serde(flatten)]
    command: Command,
}

impl Command {
    pub async fn last(store: &Store, job: &JobId) -> Result<Option<(Self, Timestamp)>, Failure> {
        let Some(message) = store.last(INTAKE, &subject::command(job)).await? else { return Ok(None) };
        let stored = serde_json::from_slice::<Versioned>(&message.payload).ok();
        Ok(stored.filter(|it| it.version == FORMAT_VERSION).map(|it| (it.command, stored_at(&message))))
    }

    pub async fn send(self, store: &Store, job: &JobId) -> Result<(), Failure> {
        let body = serde_json::json!(Versioned { version: FORMAT_VERSION, command: self }).to_string();
        store.put("store the command", &subject::command(job), body).await?;
        ticket::issue(store, COMMANDS, job, Issue::Another).await
    }
}

pub fn cancellation() -> Failure {
    Failure::new(FailureKind::Cancelled, "the job was cancelled")
}

pub fn cancelled(usage: Option<Usage>) -> Outcome {
    Outcome { result: Err(cancellation()), usage: usage.unwrap_or_default() }
}

/// Whether a job that failed in this way may be retried. The agent's own failure would only come again.
pub fn may_retry(failure: FailureKind) -> bool {
    !matches!(failure, FailureKind::Agent | FailureKind::Panic | FailureKind::Trap)
}
