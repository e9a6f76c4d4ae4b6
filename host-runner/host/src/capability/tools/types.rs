//! The types of the `tools` interface.
#![allow(missing_docs, reason = "wit/ is the reference")]

use serde::Serialize;
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::json;
pub use crate::world::ToolDefinition;

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Serialize)]
#[component(record)]
pub(crate) struct Request {
    pub name: String,
    #[serde(with = "json::inline")]
    pub arguments: String,
    #[component(name = "timeout-ms")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower)]
#[component(record)]
pub struct Reply {
    pub raw: String,
    pub text: String,
    pub value: Option<String>,
    #[component(name = "is-error")]
    pub is_error: bool,
}

#[derive(Debug, Default, PartialEq, ComponentType, Lower)]
#[component(record)]
pub(crate) struct SplitReply {
    pub raw: String,
    #[component(name = "text-at")]
    pub text_at: Option<u32>,
    pub text: String,
    pub value: Option<String>,
    #[component(name = "text-is-value")]
    pub text_is_value: bool,
    #[component(name = "is-error")]
    pub is_error: bool,
}
