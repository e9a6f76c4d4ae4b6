//! What carries out a call once the grants and the budget have let it through.
//!
//! The defaults are [`Providers`], [`Network`] and the agent's MCP servers. [`Backends`] wraps or replaces them.
//! Dropping a backend's future cancels its work, and the host sets every deadline.

pub use http::{HeaderMap, Method};

pub use crate::capability::Backends;
pub use crate::capability::http::address::Reach;
pub use crate::capability::http::backend::{Hop, HopReply, HttpBackend};
pub use crate::capability::http::network::Network;
pub use crate::capability::llm::backend::{Generated, Generation, LlmBackend, PieceSink};
pub use crate::capability::llm::providers::Providers;
pub use crate::capability::tools::backend::{ARTIFACT_TOOLS, Tool, ToolBackend, ToolWrapper};
pub use crate::capability::tools::output::ToolOutput;
pub use crate::net::{BackendError, client_builder, retry_after};
