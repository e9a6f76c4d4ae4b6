//! A tool, as `tools` lists it and as `llm` offers it to a model.

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::json;

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    #[component(name = "input-schema")]
    #[serde(with = "json::inline")]
    pub input_schema: String,
}

impl ToolDefinition {
    pub(crate) fn texts(&self) -> [&String; 3] {
        [&self.name, &self.description, &self.input_schema]
    }
}
