//! An embedder's choice of backends.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::http::backend::HttpBackend;
use super::llm::backend::LlmBackend;
use super::tools::backend::{Tool, ToolBackend, ToolWrapper};
use super::tools::own::OwnTool;
use crate::world::CallError;

/// Replacements for the default backends, and additions to them. Grants, budgets, scrubbing and the journal
/// apply to all alike.
#[derive(Clone, Default)]
pub struct Backends {
    /// In place of [`Providers`](crate::backend::Providers), which it may wrap.
    pub llm: Option<Arc<dyn LlmBackend>>,
    /// In place of [`Network`](crate::backend::Network), which it may wrap. The host still checks each address.
    pub http: Option<Arc<dyn HttpBackend>>,
    /// In place of the configured MCP servers and artifacts. Each of its tools must be granted by name.
    pub tools: Option<Arc<dyn ToolBackend>>,
    /// Put around the agent's tools, the first one innermost. Each workspace and user may have a set of its own.
    pub tool_wrappers: Vec<ToolWrapper>,
}

impl Backends {
    /// Puts a backend of yours around the agent's tools, as they stand once its MCP servers are known.
    pub fn wrap_tools(
        mut self,
        wrap: impl Fn(Arc<dyn ToolBackend>) -> Arc<dyn ToolBackend> + Send + Sync + 'static,
    ) -> Self {
        self.tool_wrappers.push(Arc::new(wrap));
        self
    }

    /// Offers one tool of yours beside the agent's others, and in place of any with the same name. `call` takes
    /// a JSON object and gives JSON. It is granted as an MCP server's tools are: unless `allow.tools` omits it.
    pub fn with_tool<F>(self, tool: Tool, call: impl Fn(Box<RawValue>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, CallError>> + Send + 'static,
    {
        let call = Arc::new(call);
        self.wrap_tools(move |others| Arc::new(OwnTool { tool: tool.clone(), call: call.clone(), others }))
    }
}
