//! The types of the `tools` interface.
#![allow(missing_docs, reason = "wit/ is the reference")]

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct McpResult {
    content: Vec<McpContent>,
    is_error: Option<bool>,
    structured_content: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct McpContent {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
}

impl Reply {
    /// Reads a tool's raw JSON reply, which may or may not be an MCP result.
    pub fn unwrap(raw: String) -> Self {
        // Serde would also fill a struct from an array.
        let mcp = raw.starts_with('{').then(|| serde_json::from_str::<McpResult>(&raw).ok()).flatten();
        let Some(mcp) = mcp else {
            let text = serde_json::from_str(&raw).unwrap_or_else(|_| raw.clone());
            return Self { text, value: Some(raw.clone()), is_error: false, raw };
        };
        let texts = mcp.content.into_iter().filter(|part| part.kind == "text").filter_map(|part| part.text);
        let text = texts.reduce(|all, next| all + "\n" + &next).unwrap_or_default();
        let decoded = || json::compact(serde_json::from_str(&text).ok()?).ok();
        let value = mcp.structured_content.map(json::into_text).or_else(decoded);
        Self { raw, text, value, is_error: mcp.is_error.unwrap_or(false) }
    }
}

#[cfg(test)]
mod tests {
    use super::Reply;

    fn read(raw: &str) -> (String, Option<String>, bool) {
        let reply = Reply::unwrap(raw.to_owned());
        assert_eq!(reply.raw, raw);
        (reply.text, reply.value, reply.is_error)
    }

    #[test]
    fn mcp_text_parts_are_joined_and_decoded() {
        let raw = r#"{"content":[{"type":"text","text":"[1,"},{"type":"image","data":""},{"type":"text","text":"2]"}]}"#;
        assert_eq!(read(raw), ("[1,\n2]".into(), Some("[1,2]".into()), false));
    }

    #[test]
    fn structured_content_wins_and_errors_are_marked() {
        let raw = r#"{"content":[{"type":"text","text":"1"}],"structuredContent":{"n":2},"isError":true}"#;
        assert_eq!(read(raw), ("1".into(), Some(r#"{"n":2}"#.into()), true));
    }

    #[test]
    fn other_replies_are_their_own_value() {
        assert_eq!(read(r#""hi""#), ("hi".into(), Some(r#""hi""#.into()), false));
        for raw in [r#"{"stdout":"x"}"#, "[[],true,null]", "null"] {
            assert_eq!(read(raw), (raw.into(), Some(raw.into()), false));
        }
    }
}
