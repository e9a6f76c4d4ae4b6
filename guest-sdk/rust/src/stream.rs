//! Progress that the caller sees live.

use serde::Serialize;

use crate::sys::Host;
use crate::{Result, json};

/// Sends events to the caller, in order and before the result. Outside the host it is silent.
#[derive(Clone, Debug, Default)]
pub struct Stream(pub(crate) Host);

impl Stream {
    /// Says what the agent is doing now.
    pub fn progress(&self, content: impl AsRef<str>) {
        self.0.progress(content.as_ref(), None);
    }

    /// Says what one of the agent's tools or stages is doing now.
    pub fn tool_progress(&self, tool_name: &str, content: impl AsRef<str>) {
        self.0.progress(content.as_ref(), Some(tool_name));
    }

    /// Says what the agent means to do next.
    pub fn intent(&self, content: impl AsRef<str>) {
        self.0.intent(content.as_ref());
    }

    /// Sends `{type, data}`. Fails only if `data` cannot be written as JSON.
    pub fn emit(&self, event_type: &str, data: impl Serialize) -> Result<()> {
        self.0.emit(event_type, &json::encode(&data, "the event's data")?);
        Ok(())
    }
}
