//! The header of each message in a job's request and log. This is a stored format, so a change needs a new version.
//!
//! A record is one message or, when it is larger than the broker takes, several. A record whose writer died
//! before its last part counts for nothing. Version 1 has the request in the log, and of the state only `attempts`
//! and `component`.

use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use islet_host::{FailureKind, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::store::stored_at;
use crate::wire;

pub const FORMAT_VERSION: u32 = 2;
pub const RECORD_HEADER: &str = "Islet-Record";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// The agent and the request, as JSON.
    Job,
    /// A worker begins an attempt.
    Claim,
    /// Lines of the journal.
    Journal,
    /// The worker gives the job back.
    Release,
    /// The job's component is not to be had, so it waits.
    Decline,
    /// The last lines of the journal, and then the `--json` object. Only a retry follows it.
    Outcome,
    /// The job goes on after a failure.
    Retry,
}

/// Each message repeats this, so that the last one alone tells what has become of the job.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobState {
    /// Attempts that were begun and not given back.
    pub attempts: u32,
    /// The SHA-256 of the component that began the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,
    /// The sequence number of the request's last part, so that nothing which a caller writes later replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
    /// In microseconds since 1970, as is `started`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<i64>,
    /// The id of the latest attempt in logs and traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// On an outcome that is not `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureKind>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordHeader {
    pub version: u32,
    pub kind: RecordKind,
    pub writer: String,
    /// The sequence number of the message before this one, or 0.
    pub after: u64,
    /// The same for the record's first part.
    pub record_after: u64,
    /// Whether another part follows.
    pub more: bool,
    /// How many bytes at the start of an outcome are lines of the journal.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub journal_bytes: usize,
    #[serde(flatten)]
    pub state: JobState,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// One message of a record.
#[derive(Clone)]
pub struct Part {
    pub header: RecordHeader,
    pub stored_at: Timestamp,
    pub sequence: u64,
    pub payload: Bytes,
}

impl Part {
    /// Gives `None` for a message with no header of ours. Anyone can have the broker store such a one, by naming the
    /// subject as the place for a reply, but none with a header.
    pub fn read(message: StreamMessage) -> Result<Option<Self>, String> {
        let Some(text) = wire::header(Some(&message.headers), RECORD_HEADER) else { return Ok(None) };
        let (header, stored_at) = (parse_header(text)?, stored_at(&message));
        Ok(Some(Self { header, stored_at, sequence: message.sequence, payload: message.payload }))
    }

    pub fn completes(&self, kind: RecordKind) -> bool {
        self.header.kind == kind && !self.header.more
    }

    /// Whether its writer was in the middle of an attempt.
    pub fn is_held(&self) -> bool {
        matches!(self.header.kind, RecordKind::Claim | RecordKind::Journal)
            || (self.header.kind == RecordKind::Outcome && self.header.more)
    }
}

fn parse_header(text: &str) -> Result<RecordHeader, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| format!("has a damaged {RECORD_HEADER} header: {error}");
    match serde_json::from_str::<Versioned>(text).map_err(damaged)?.version {
        1..=FORMAT_VERSION => serde_json::from_str(text).map_err(damaged),
        other => {
            Err(format!("has format {other}, and this release reads 1 to {FORMAT_VERSION}; upgrade Islet"))
        }
    }
}
