//! Why a call failed.

use std::fmt;

/// The outcome of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Match on [`kind`](Self::kind) to recover, or let `?` fail the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    status: Option<u16>,
    message: String,
}

/// What went wrong, in terms that an agent can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operator has not granted this. The message names the flag.
    Denied,
    /// The run has used up its calls, its tokens or the steps of a tool loop.
    OverBudget,
    /// The time limit passed. The work may or may not have happened.
    TimedOut,
    /// The request is malformed, or names an unknown model or tool. Nothing was done.
    InvalidRequest,
    /// This host or provider cannot do it, or there is no host.
    Unsupported,
    /// The service failed or could not be reached. See [`Error::status`].
    Upstream,
    /// A streamed reply ended early.
    Interrupted,
    /// The call was sent and its reply was lost, so it may have taken effect.
    OutcomeUnknown,
    /// A tool reported a failure.
    Tool,
    /// A body, a reply or the input is missing or does not fit the type that was asked for.
    Decode,
    /// Anything else.
    Other,
}

impl ErrorKind {
    /// The name that every Islet SDK gives this kind, such as `over-budget`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::OverBudget => "over-budget",
            Self::TimedOut => "timed-out",
            Self::InvalidRequest => "invalid-request",
            Self::Unsupported => "unsupported",
            Self::Upstream => "upstream",
            Self::Interrupted => "interrupted",
            Self::OutcomeUnknown => "outcome-unknown",
            Self::Tool => "tool",
            Self::Decode => "decode",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Error {
    /// Makes an error, as a test does to script a failure.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, status: None, message: message.into() }
    }

    /// Makes an [`ErrorKind::Upstream`] error.
    pub fn upstream(status: impl Into<Option<u16>>, message: impl Into<String>) -> Self {
        Self { status: status.into(), ..Self::new(ErrorKind::Upstream, message) }
    }

    pub(crate) fn decode(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Decode, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The HTTP status, if a service answered with one.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The cause and, where there is one, the fix.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
