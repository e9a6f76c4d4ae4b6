//! What a capability may use of the run that calls it.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use crate::budget::Budget;
use crate::capacity::{Account, Charge, Full, Gauge};
use crate::config::Size;
use crate::cpu::CpuMeter;
use crate::secrets::{Scrubber, Secrets};
use crate::world::CallError;

/// What the calls of one run share.
pub(crate) struct RunContext {
    pub cpu: Arc<CpuMeter>,
    pub budget: Budget,
    pub secrets: Arc<Secrets>,
    pub caller: Arc<Caller>,
    /// The keys that backends send, which are scrubbed as the run's secrets are.
    pub backend_keys: Arc<Scrubber>,
    /// Requests in flight and unread replies.
    pub buffered: Arc<Gauge>,
}

/// Whom a run is for, as its request says. A run with no session has empty ids.
#[derive(Default)]
pub(crate) struct Caller {
    pub workspace: String,
    pub user: String,
    /// Keeps the caller's connections open for as long as the run lives.
    pub lease: OnceLock<Arc<()>>,
}

/// One call's turn to be performed.
pub(crate) struct CallContext<'a> {
    pub run: &'a RunContext,
    pub is_repeatable: bool,
    /// When the pipeline drops the call. It is no use to begin a retry after that.
    pub deadline: Instant,
    /// Takes each piece of a streamed reply, and scrubs it. An error must end the call.
    pub pieces: &'a mut (dyn FnMut(&[u8]) -> Result<(), CallError> + Send),
}

impl Full {
    /// For a call that has not been sent.
    pub fn refusal(self) -> CallError {
        CallError::OverBudget(format!(
            "the run's requests in flight and unread replies are over {}; overlap fewer, or raise --max-buffered",
            Size(self.0)
        ))
    }

    /// For a call that has been sent, where `over-budget` would invite the guest to call again.
    pub fn lost_reply(self, is_repeatable: bool) -> CallError {
        match self.refusal() {
            refusal if is_repeatable => refusal,
            refusal => {
                CallError::OutcomeUnknown(format!("the call was made, and its reply was dropped: {refusal}"))
            }
        }
    }
}

impl RunContext {
    pub fn account(&self) -> &Account {
        &self.buffered.account
    }

    /// Counts bytes that the host keeps for the run until the charge is dropped.
    pub fn hold(&self, bytes: usize) -> Result<Charge, Full> {
        let mut charge = self.buffered.charge();
        charge.overdraw(bytes).map(|()| charge)
    }

    fn scrubbers(&self) -> [&Scrubber; 2] {
        [&self.secrets.scrubber, &self.backend_keys]
    }

    pub fn scrub(&self, text: &mut String) {
        self.scrubbers().iter().for_each(|scrubber| scrubber.clean(text));
    }

    pub fn scrub_bytes(&self, bytes: &mut Vec<u8>) {
        self.scrubbers().iter().for_each(|scrubber| scrubber.clean_bytes(bytes));
    }

    /// How many bytes at the end of a stream could be the start of a secret.
    pub fn undecided_tail(&self, bytes: &[u8]) -> usize {
        self.scrubbers().iter().map(|scrubber| scrubber.undecided_tail(bytes)).max().unwrap_or(0)
    }
}

/// A call's span, with the fields that the pipeline fills in. The names follow OpenTelemetry's conventions.
macro_rules! call_span {
    ($name:literal, $($fields:tt)*) => {
        tracing::debug_span!(
            target: $crate::TELEMETRY_SPANS,
            $name,
            otel.status_code = tracing::field::Empty,
            "error.type" = tracing::field::Empty,
            $($fields)*
        )
    };
}

pub(crate) use call_span;
