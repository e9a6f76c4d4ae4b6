//! What lists and calls tools.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;

use super::output::ToolOutput;
use crate::world::{CallError, ToolDefinition};

/// The tools that an artifacts folder provides.
pub const ARTIFACT_TOOLS: [&str; 2] = ["create_artifact", "get_artifact"];

/// A tool on offer.
#[derive(Debug, Clone)]
pub struct Tool {
    /// What the guest sees.
    pub definition: ToolDefinition,
    /// Whether its server marks it read-only or idempotent.
    pub repeatable: bool,
}

/// Tools, in one flat namespace.
#[async_trait]
pub trait ToolBackend: Send + Sync {
    /// Every tool, granted or not.
    async fn list(&self) -> Result<Vec<Tool>, CallError>;

    /// Calls a tool once with a JSON object, and gives its raw JSON reply.
    async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError>;

    /// What the host calls. A wrapper may pass this on too, which spares large replies from MCP servers a copy.
    async fn call_for_output(&self, name: &str, arguments: &RawValue) -> Result<ToolOutput, CallError> {
        self.call(name, arguments).await.map(ToolOutput::from)
    }

    /// Ends sessions and processes politely. Dropping the backend ends them too.
    async fn shutdown(&self) {}
}

/// Makes a backend from the one that it goes around.
pub type ToolWrapper = Arc<dyn Fn(Arc<dyn ToolBackend>) -> Arc<dyn ToolBackend> + Send + Sync>;
