//! The types of the WIT world that belong to no one capability. `wit/` documents each field, and Wasmtime checks
//! these against every component at load. Their serde form is the journal's, so it is a stored format.
#![allow(missing_docs, reason = "wit/ is the reference")]

mod context;
mod error;
mod extras;
mod metadata;
mod model;
mod tool;

pub use context::{Context, Session, Skill, Zone};
pub use error::{CallError, UpstreamFailure};
pub use extras::{ArtifactRef, Extras, OutlineRef};
pub use metadata::{DeclaredServer, EnvVar, LinkRef, LlmDefaults, Metadata, is_agent_id};
pub(crate) use metadata::{is_server_id, is_variable_name};
pub use model::{ModelId, Provider};
pub use tool::ToolDefinition;

/// The memory that a list of strings takes, counting the strings themselves so that empty ones cost too.
pub(crate) fn size_of_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.len() + size_of::<String>()).sum()
}
