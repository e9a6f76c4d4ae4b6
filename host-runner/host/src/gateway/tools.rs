//! Tool calls and lists, cut down to what is granted.

use std::sync::atomic::Ordering;

use serde_json::value::RawValue;

use super::{Gateway, invalid, too_large};
use crate::backend::Tool;
use crate::policy::{tool_refusal, unmatched};
use crate::protocol::CallError;
use crate::protocol::tools::{Request, ToolDefinition};
use crate::text::brief;
use crate::{MAX_PAYLOAD, json};

/// MCP asks servers to keep to 128.
const MAX_NAME_BYTES: usize = 256;

pub(super) struct Call {
    pub name: String,
    arguments: Box<RawValue>,
}

impl Gateway {
    pub(super) fn admit_tool(&self, request: Request) -> Result<Call, CallError> {
        let Request { name, arguments, .. } = request;
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(invalid(format!("a tool's name is 1 to {MAX_NAME_BYTES} bytes long")));
        }
        if !self.access.policy.grants_tool(&name) {
            let has_source = self.access.foreign_tools || !self.access.config.mcp.is_empty();
            return Err(tool_refusal(&name, has_source, self.ungranted_server()));
        }
        self.secrets.check_absent(arguments.as_bytes(), "in a tool's arguments")?;
        let arguments = json::parse(arguments)
            .and_then(json::object)
            .map_err(|fault| invalid(format!("the value of the arguments for {:?} {fault}", brief(&name))))?;
        Ok(Call { name, arguments })
    }

    fn ungranted_server(&self) -> Option<&str> {
        let mut declared = self.access.metadata.mcp.iter().map(|server| server.id.as_str());
        declared.find(|&id| !self.access.config.mcp.contains_key(id))
    }

    pub(super) async fn perform_tool(&self, call: &Call) -> Result<String, CallError> {
        let mut raw = self.access.tools.call(&call.name, &call.arguments).await?;
        if raw.len() > MAX_PAYLOAD {
            return Err(too_large("the tool's reply"));
        }
        self.scrub(&mut raw);
        json::checked(raw).map_err(|fault| CallError::upstream(None, format!("the tool's reply {fault}")))
    }

    pub(super) async fn is_tool_repeatable(&self, call: &Call) -> bool {
        let tools = self.access.tools.list().await.unwrap_or_default();
        tools.iter().any(|tool| tool.repeatable && tool.definition.name == call.name)
    }

    pub(super) async fn list_tools(&self) -> Result<Vec<ToolDefinition>, CallError> {
        let policy = &self.access.policy;
        let tools = if policy.grants_no_tool() { Vec::new() } else { self.access.tools.list().await? };
        self.advise_once(&tools);
        let granted =
            tools.into_iter().map(|tool| tool.definition).filter(|tool| policy.grants_tool(&tool.name));
        granted
            .map(|mut tool| {
                self.scrub(&mut tool.description);
                self.scrub(&mut tool.input_schema);
                let unusable = |fault| {
                    CallError::upstream(None, format!("the schema of tool {:?} {fault}", brief(&tool.name)))
                };
                tool.input_schema = json::checked(tool.input_schema).map_err(unusable)?;
                Ok(tool)
            })
            .collect()
    }

    /// A short list is not an error, so only the log can tell the operator why it is short.
    fn advise_once(&self, tools: &[Tool]) {
        if self.access.tool_grants_checked.swap(true, Ordering::Relaxed) {
            return;
        }
        for pattern in
            unmatched(&self.access.config.allow.tools, tools.iter().map(|tool| tool.definition.name.as_str()))
        {
            tracing::warn!(agent = self.access.metadata.id, "--allow-tool {pattern} matches no tool");
        }
        match self.ungranted_server() {
            Some(id) => {
                tracing::warn!(
                    agent = self.access.metadata.id,
                    "the agent lists tools without its MCP server {id}; add --allow-mcp {id}"
                )
            }
            None if self.access.policy.grants_no_tool() => {
                tracing::warn!(
                    agent = self.access.metadata.id,
                    "the agent lists tools and has none; grant them with [mcp.ID], --artifacts or --allow-tool"
                );
            }
            None => {}
        }
    }
}
