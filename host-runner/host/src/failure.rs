//! Why an agent did not load, or a run gave no data.

use serde::{Deserialize, Serialize};

/// A failed load or run. The message names the cause and, where there is one, the fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What sort of failure it is.
    pub kind: FailureKind,
    /// For people. It may hold a guest's text, so escape it for the place where it is shown.
    pub message: String,
}

impl Failure {
    /// A failure of this kind.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What stops a run that is within its own limit when all runs together are not. It may succeed later.
    pub fn worker_out_of_memory() -> Self {
        Self::new(FailureKind::Memory, "the worker ran out of memory; raise --max-memory-total")
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal, exit $status:literal;)*) => {
        /// The sorts of [`Failure`]. Their names appear in `--json` output, on the wire and in recordings.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum FailureKind {
            $($(#[$doc])* #[serde(rename = $name)] $kind,)*
        }

        impl FailureKind {
            /// The name on the wire.
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            /// The kind with this name on the wire.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$kind),)* _ => None }
            }

            /// 1 if the agent failed, 2 for bad usage, config, input or component, and 3 if the host stopped the run.
            pub fn exit_status(self) -> u8 {
                match self { $(Self::$kind => $status,)* }
            }
        }
    };
}

kinds! {
    /// The agent returned `err` or raised an exception.
    Agent = "agent", exit 1;
    /// The agent panicked.
    Panic = "panic", exit 1;
    /// The agent crashed, exited or broke the contract, as by a result that is not JSON.
    Trap = "trap", exit 1;
    /// The request is malformed or too large, or a variable or secret is missing.
    Input = "input", exit 2;
    /// The flags or the config file are wrong.
    Config = "config", exit 2;
    /// The file is not an agent that this host can run.
    Component = "component", exit 2;
    /// No such agent or job.
    NotFound = "not-found", exit 2;
    /// The run passed `--timeout`.
    Timeout = "timeout", exit 3;
    /// The run passed `--max-cpu`.
    Cpu = "cpu", exit 3;
    /// The run passed `--max-memory`, or its worker ran out.
    Memory = "memory", exit 3;
    /// The run passed a fixed limit: stack, handles, calls, events, output or the size of its result.
    Limit = "limit", exit 3;
    /// The agent asked for something other than what its journal holds.
    Diverged = "diverged", exit 3;
    /// The worker is full. Nothing ran, so the request can be sent again.
    Busy = "busy", exit 3;
    /// The run was cancelled, as by a signal or a drain that ran out of time.
    Cancelled = "cancelled", exit 3;
    /// The request was sent and no answer came. It may have run.
    OutcomeUnknown = "outcome-unknown", exit 3;
    /// The host itself failed, as when it cannot write a journal or reach a broker.
    Host = "host", exit 3;
}
