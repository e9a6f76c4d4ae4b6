//! Why a call failed, in a form that a guest can act on.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lower};

#[derive(Debug, Clone, PartialEq, Eq, ComponentType, Lower, Serialize, Deserialize, thiserror::Error)]
#[component(variant)]
#[serde(rename_all = "kebab-case")]
#[error("{}", self.message())]
pub enum CallError {
    #[component(name = "denied")]
    Denied(String),
    #[component(name = "over-budget")]
    OverBudget(String),
    #[component(name = "timed-out")]
    TimedOut(String),
    #[component(name = "invalid-request")]
    InvalidRequest(String),
    #[component(name = "unsupported")]
    Unsupported(String),
    #[component(name = "upstream")]
    Upstream(UpstreamFailure),
    #[component(name = "interrupted")]
    Interrupted(String),
    #[component(name = "outcome-unknown")]
    OutcomeUnknown(String),
    #[component(name = "other")]
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct UpstreamFailure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub message: String,
}

/// Matches every case for its message, by whichever kind of reference `$error` is.
macro_rules! message_of {
    ($error:expr) => {
        match $error {
            Self::Denied(message)
            | Self::OverBudget(message)
            | Self::TimedOut(message)
            | Self::InvalidRequest(message)
            | Self::Unsupported(message)
            | Self::Upstream(UpstreamFailure { message, .. })
            | Self::Interrupted(message)
            | Self::OutcomeUnknown(message)
            | Self::Other(message) => message,
        }
    };
}

impl CallError {
    /// A service's failure, with its HTTP status if it gave one.
    pub fn upstream(status: Option<u16>, message: impl Into<String>) -> Self {
        Self::Upstream(UpstreamFailure { status, message: message.into() })
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::InvalidRequest(message.into())
    }

    /// A reply that is over [`MAX_PAYLOAD`](crate::MAX_PAYLOAD).
    pub(crate) fn too_large(what: &str) -> Self {
        Self::upstream(None, format!("{what} is over the limit of 32 MiB"))
    }

    /// The name of the case in the WIT.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Denied(_) => "denied",
            Self::OverBudget(_) => "over-budget",
            Self::TimedOut(_) => "timed-out",
            Self::InvalidRequest(_) => "invalid-request",
            Self::Unsupported(_) => "unsupported",
            Self::Upstream(_) => "upstream",
            Self::Interrupted(_) => "interrupted",
            Self::OutcomeUnknown(_) => "outcome-unknown",
            Self::Other(_) => "other",
        }
    }

    /// The HTTP status of an upstream failure.
    pub fn status(&self) -> Option<u16> {
        if let Self::Upstream(failure) = self { failure.status } else { None }
    }

    pub fn message(&self) -> &str {
        message_of!(self)
    }

    pub(crate) fn message_mut(&mut self) -> &mut String {
        message_of!(self)
    }
}
