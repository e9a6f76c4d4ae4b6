//! Why an agent did not load, or a run gave no data.

use serde::de::value::StrDeserializer;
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

    /// What stops a run that is within its own limit when all runs together are not.
    pub(crate) fn worker_out_of_memory() -> Self {
        Self::new(FailureKind::WorkerMemory, "the worker ran out of memory; raise --max-memory-total")
    }

    /// What unwinds the guest of a run that is suspended.
    pub(crate) fn suspended() -> Self {
        Self::new(FailureKind::Cancelled, "the run is suspended")
    }
}

/// Where a failure comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Agent,
    /// What the operator or caller gave: flags, config, input or component.
    Setup,
    /// The host stopped the run.
    Host,
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal, $origin:ident;)*) => {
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

            pub(crate) fn origin(self) -> Origin {
                match self { $(Self::$kind => Origin::$origin,)* }
            }
        }
    };
}

kinds! {
    /// The agent returned `err` or raised an exception.
    Agent = "agent", Agent;
    /// The agent panicked.
    Panic = "panic", Agent;
    /// The agent crashed, exited or broke the contract, as by a result that is not JSON.
    Trap = "trap", Agent;
    /// The request is malformed or too large, or a variable or secret is missing.
    Input = "input", Setup;
    /// The flags or the config file are wrong.
    Config = "config", Setup;
    /// The file is not an agent that this host can run.
    Component = "component", Setup;
    /// No such agent or job.
    NotFound = "not-found", Setup;
    /// The run passed `--timeout`.
    Timeout = "timeout", Host;
    /// The run passed `--max-cpu`.
    Cpu = "cpu", Host;
    /// The run passed `--max-memory`.
    Memory = "memory", Host;
    /// The worker ran out of memory, so the run may succeed later. On the wire it is `memory` too.
    #[serde(skip_deserializing)]
    WorkerMemory = "memory", Host;
    /// The run passed a fixed limit: stack, handles, calls, events, output or the size of its result.
    Limit = "limit", Host;
    /// The agent asked for something other than what its journal holds.
    Diverged = "diverged", Host;
    /// The worker is full. Nothing ran, so the request can be sent again.
    Busy = "busy", Host;
    /// The run was cancelled, as by a signal or a drain that ran out of time.
    Cancelled = "cancelled", Host;
    /// The request was sent and no answer came. It may have run.
    OutcomeUnknown = "outcome-unknown", Host;
    /// The host itself failed, as when it cannot write a journal or reach a broker.
    Host = "host", Host;
}

impl FailureKind {
    /// The kind with this name on the wire.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }

    /// 1 if the agent failed, 2 for bad usage, config, input or component, and 3 if the host stopped the run.
    pub fn exit_status(self) -> u8 {
        match self.origin() {
            Origin::Agent => 1,
            Origin::Setup => 2,
            Origin::Host => 3,
        }
    }
}
