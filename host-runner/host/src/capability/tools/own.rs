//! One tool of an embedder's, beside the agent's others.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;

use super::backend::{Tool, ToolBackend};
use super::output::ToolOutput;
use crate::world::CallError;

pub(in crate::capability) struct OwnTool<Call> {
    pub tool: Tool,
    pub call: Arc<Call>,
    pub others: Arc<dyn ToolBackend>,
}

#[async_trait]
impl<Call, F> ToolBackend for OwnTool<Call>
where
    Call: Fn(Box<RawValue>) -> F + Send + Sync,
    F: Future<Output = Result<String, CallError>> + Send,
{
    async fn list(&self) -> Result<Vec<Tool>, CallError> {
        let mut tools = self.others.list().await?;
        tools.retain(|other| other.definition.name != self.tool.definition.name);
        tools.push(self.tool.clone());
        Ok(tools)
    }

    async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError> {
        self.call_for_output(name, arguments).await.map(ToolOutput::into_json)
    }

    async fn call_for_output(&self, name: &str, arguments: &RawValue) -> Result<ToolOutput, CallError> {
        if name == self.tool.definition.name {
            (self.call)(arguments.to_owned()).await.map(ToolOutput::from)
        } else {
            self.others.call_for_output(name, arguments).await
        }
    }

    async fn shutdown(&self) {
        self.others.shutdown().await;
    }
}
