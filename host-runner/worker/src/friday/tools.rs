//! The daemon's tools: the platform's, the workspace's and those of the agent's granted servers.

use std::collections::HashMap;

use async_trait::async_trait;
use islet_host::backend::{Tool, ToolBackend};
use islet_host::protocol::CallError;
use islet_host::protocol::tools::ToolDefinition;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::daemon::Daemon;

#[derive(Deserialize)]
struct Listing {
    tools: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    description: Option<String>,
    input_schema: Option<Box<RawValue>>,
}

/// The daemon wraps each schema as `{"jsonSchema": ...}`.
fn bare_schema(schema: &RawValue) -> &str {
    let members: HashMap<String, &RawValue> = serde_json::from_str(schema.get()).unwrap_or_default();
    members.get("jsonSchema").copied().unwrap_or(schema).get()
}

#[async_trait]
impl ToolBackend for Daemon {
    async fn list(&self) -> Result<Vec<Tool>, CallError> {
        let Listing { tools } = self.request_as("tools.list", &json!({})).await?;
        let tool = |Listed { name, description, input_schema }| {
            let input_schema = input_schema.as_deref().map_or(r#"{"type":"object"}"#, bare_schema).to_owned();
            let definition =
                ToolDefinition { name, description: description.unwrap_or_default(), input_schema };
            Tool { definition, repeatable: false }
        };
        Ok(tools.into_iter().map(tool).collect())
    }

    async fn call(&self, name: &str, args: &RawValue) -> Result<String, CallError> {
        #[derive(Serialize)]
        struct Call<'a> {
            name: &'a str,
            args: &'a RawValue,
        }
        let reply = self.request("tools.call", &Call { name, args }).await?;
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }
}
