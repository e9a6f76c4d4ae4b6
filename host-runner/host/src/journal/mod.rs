//! The journal: all that a guest observed, in order. Recording, replay and durable runs are its three uses.
//!
//! A guest is deterministic between two wakes, given its input, its seed and its clock readings. So a
//! run is a series of turns: the guest starts calls, reads the clock and sends events; then it waits,
//! and the host delivers some pieces and replies, and wakes it.

mod call_form;
mod cursor;
mod entry;
mod recording;
pub(crate) mod rewind;
#[cfg(test)]
mod tests;
pub mod timeline;
mod turns;

use std::sync::Arc;

pub(crate) use call_form::CallForm;
pub(crate) use cursor::{Cursor, Stored};
pub use entry::{Cost, Entry, FORMAT_VERSION, Header, Input, Parent};
use futures::future::BoxFuture;
pub use recording::{Recording, RecordingFile};
pub(crate) use turns::Item;

use crate::Failure;
pub use crate::capability::Answer;

/// Where a run's entries go.
pub trait JournalSink: Send + Sync {
    /// Takes the next entry. An error stops the run.
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure>;

    /// Resolves once all that was appended before this call is stored. The run waits for that before the
    /// guest sees a reply, and before it sends a call that is unsafe to repeat.
    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>>;
}

/// What a run does with its journal.
#[derive(Default)]
pub enum Journal {
    /// Keeps none.
    #[default]
    Off,
    /// Writes everything, the prompt and context included, but refuses plain variables that look like credentials.
    Record(Arc<dyn JournalSink>),
    /// Runs from a recording alone. The request is ignored and no backend is called.
    Replay(Recording),
    /// Replays earlier attempts, if any, without sending their events again, and then goes on live. The
    /// prompt and context stay out of the journal, so each attempt must be given the same request.
    /// Each attempt has its own timeout, which is 1h unless one is set.
    Resume(Option<Recording>, Arc<dyn JournalSink>),
}
