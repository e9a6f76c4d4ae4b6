//! The tools of one agent's MCP servers and artifacts folder, as one namespace.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::value::RawValue;

use super::{Tool, ToolBackend};
use crate::config::McpServer;
use crate::protocol::CallError;

pub(crate) struct LocalTools {}

impl LocalTools {
    /// Starts nothing: each server is connected on first use.
    pub fn new(_servers: &BTreeMap<String, McpServer>, _artifacts: Option<PathBuf>) -> Self {
        Self {}
    }
}

#[async_trait]
impl ToolBackend for LocalTools {
    async fn list(&self) -> Result<Vec<Tool>, CallError> {
        Err(CallError::Unsupported("this host has no MCP client".to_owned()))
    }

    async fn call(&self, _name: &str, _arguments: &RawValue) -> Result<String, CallError> {
        Err(CallError::Unsupported("this host has no MCP client".to_owned()))
    }
}
