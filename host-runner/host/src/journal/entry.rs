//! The lines of a journal. This is a stored format: a change needs a new version and a migration.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::policy::looks_like_credential;
use crate::protocol::{CallError, Context, Reply, Request};
use crate::{Event, Failure, FailureKind, Outcome, Usage};

/// The version of the journals that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// One line. `at` is in microseconds since the run started, and `call` counts up from 0.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are described above")]
pub enum Entry<'a> {
    /// Always first.
    IsletJournal(Box<Header>),
    /// The guest started a call. Credential headers in it are digests.
    Start { at: u64, call: u32, request: Box<RawValue> },
    /// The guest dropped a call before its outcome.
    Cancel { at: u64, call: u32 },
    /// The guest read the clock.
    Clock(u64),
    /// The guest sent a stream event.
    Event { at: u64, event: Cow<'a, Event> },
    /// A piece of streamed text arrived.
    Piece { at: u64, call: u32, text: Cow<'a, str> },
    /// A call succeeded.
    Reply { at: u64, call: u32, reply: Cow<'a, Reply> },
    /// A call failed or was refused.
    Error { at: u64, call: u32, error: Cow<'a, CallError> },
    /// The guest went on, with the pieces, replies and errors since the last wake.
    Wake {
        at: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        timed_out: bool,
    },
    /// What the run has spent so far, so that budgets span attempts.
    Usage(Usage),
    /// Last, unless the run was killed.
    End { at: u64, outcome: Cow<'a, Outcome> },
}

/// Which run a journal is of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    /// See [`FORMAT_VERSION`].
    pub version: u32,
    /// The agent's id.
    pub agent: String,
    /// The hex SHA-256 of the component.
    pub component: String,
    /// Microseconds since 1970, from which the guest's clocks count.
    pub started: i64,
    /// The ChaCha20 key from which all of the guest's randomness comes.
    #[serde(with = "hex")]
    pub seed: [u8; 32],
    /// Absent from the journal of a durable run, whose variables may be the worker's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Box<Input>>,
}

/// What the guest was given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    /// The prompt.
    pub prompt: String,
    /// The context, after policy.
    pub context: Context,
}

impl Entry<'_> {
    /// The entry as one line of JSON, with its newline.
    pub fn to_line(&self) -> Result<Vec<u8>, Failure> {
        let mut line = serde_json::to_vec(self).map_err(unwritable)?;
        line.push(b'\n');
        Ok(line)
    }
}

fn unwritable(error: serde_json::Error) -> Failure {
    Failure::new(FailureKind::Host, format!("cannot write the journal: {error}"))
}

/// A request as the journal holds it. A digest keeps a credential out, and still shows when it changes.
pub(super) fn journal_form(request: &Request) -> Result<Box<RawValue>, Failure> {
    let is_credential = |(name, value): &(String, String)| looks_like_credential(name, value);
    let mut shown = Cow::Borrowed(request);
    if matches!(request, Request::Http(http) if http.headers.iter().any(is_credential))
        && let Request::Http(http) = shown.to_mut()
    {
        for (_, value) in http.headers.iter_mut().filter(|header| is_credential(header)) {
            *value = format!("sha256:{}", hex::encode(Sha256::digest(&value)));
        }
    }
    serde_json::value::to_raw_value(&shown).map_err(unwritable)
}
