//! The lines of a journal. This is a stored format: a change needs a new version and a migration.
//!
//! Every line of version 1 is a line of version 2, so one reader takes both. Version 1 has no `settings`, so a
//! replay compares none; it calls a piece's `data` `text`; and it holds each HTTP body whole, in its reply.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::capability::{Answer, Reply};
use crate::world::{CallError, Context};
use crate::{Event, Failure, FailureKind, Outcome, Usage, json};

/// The version of the journals that this release writes. It reads every earlier one too.
pub const FORMAT_VERSION: u32 = 2;

/// One line. `at` is in microseconds since the run started, and `call` counts up from 0.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are described above")]
pub enum Entry<'a> {
    /// Always first.
    IsletJournal(Box<Header>),
    /// The guest started a call.
    Start {
        at: u64,
        call: u32,
        /// Under its capability's key. Credential headers in it are digests.
        request: Box<RawValue>,
        /// What the agent's metadata made of the request, such as its model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settings: Option<Box<RawValue>>,
        /// What the call waits for, such as a person or a child job. It is not sent before its `Answer`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        wait: Option<Box<RawValue>>,
        /// Whether it is known to be safe to send twice, or was refused.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        repeatable: bool,
    },
    /// A call's wait ended, so it may have been sent from here on.
    Answer { at: u64, call: u32, answer: Cow<'a, Answer> },
    /// The guest dropped a call before its outcome.
    Cancel { at: u64, call: u32 },
    /// The guest read the clock.
    Clock(u64),
    /// The guest sent a stream event.
    Event { at: u64, event: Cow<'a, Event> },
    /// A piece of a streamed reply arrived.
    Piece {
        at: u64,
        call: u32,
        #[serde(alias = "text", with = "json::bytes")]
        data: Cow<'a, [u8]>,
    },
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
    /// What one generation of a call was billed. A call may have several, and may have failed.
    Cost(Box<Cost>),
    /// The run left its host while it waited. If it waits for a time, that is `until`.
    Suspend {
        at: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        until: Option<u64>,
    },
    /// A stream broke off with its worker, so the guest starts again from before it. Of the lines between the first
    /// and this one, the first `keep` stand. So does what the run spent, and what came whole for a call in those.
    Rewind {
        keep: usize,
        /// How many events were in the lines that no longer stand.
        events: usize,
    },
    /// Last, unless the run was killed or is suspended.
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
    /// The variables that a durable run began with. Later attempts get these, whatever their worker grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variables: Option<Vec<(String, String)>>,
    /// The run that called this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
}

impl Header {
    pub(crate) fn start_time(&self) -> Result<jiff::Timestamp, Failure> {
        let damaged =
            |error| Failure::new(FailureKind::Input, format!("the journal's start time is damaged: {error}"));
        jiff::Timestamp::from_microsecond(self.started).map_err(damaged)
    }
}

/// The call of another run that started this one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    /// The id of that job or run.
    pub run: String,
    /// The number of the call in its journal.
    pub call: u32,
}

/// What one generation was billed. A count that is left out is 0.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    /// The call that made it.
    pub call: u32,
    /// The `provider:model` that answered.
    pub model: String,
    /// Cached ones included.
    pub prompt_tokens: u64,
    /// The part of the prompt that came from the provider's cache.
    pub cached_tokens: u64,
    /// Reasoning included.
    pub completion_tokens: u64,
    /// The part of the completion that was reasoning.
    pub reasoning_tokens: u64,
    /// Absent if the model has no known price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dollars: Option<f64>,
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
    /// What those who watch a durable run are told of this entry.
    pub fn event(&self) -> Option<Event> {
        match self {
            Self::Event { event, .. } => Some(Event::clone(event)),
            Self::Rewind { events: events @ 1.., .. } => {
                let data = serde_json::value::to_raw_value(&serde_json::json!({ "events": events })).ok()?;
                Some(Event { kind: "islet-rewind".to_owned(), data })
            }
            _ => None,
        }
    }

    /// When it happened, if it says.
    pub(super) fn at(&self) -> Option<u64> {
        match *self {
            Self::Start { at, .. }
            | Self::Answer { at, .. }
            | Self::Cancel { at, .. }
            | Self::Clock(at)
            | Self::Event { at, .. }
            | Self::Piece { at, .. }
            | Self::Reply { at, .. }
            | Self::Error { at, .. }
            | Self::Wake { at, .. }
            | Self::Suspend { at, .. }
            | Self::End { at, .. } => Some(at),
            Self::IsletJournal(_) | Self::Usage(_) | Self::Cost(_) | Self::Rewind { .. } => None,
        }
    }

    /// The entry as one line of JSON, with its newline.
    pub fn to_line(&self) -> Result<Vec<u8>, Failure> {
        let mut line = serde_json::to_vec(self).map_err(unwritable)?;
        line.push(b'\n');
        Ok(line)
    }
}

pub(super) fn unwritable(error: serde_json::Error) -> Failure {
    Failure::new(FailureKind::Host, format!("cannot write the journal: {error}"))
}
