//! The JSON that the guest reads and writes.

use islet_sdk::llm::{Part, Role, ToolCall, ToolResult};
use islet_sdk::prelude::*;
use islet_sdk::serde::Deserialize;
use islet_sdk::serde_json::value::{RawValue, to_raw_value};
use islet_sdk::{Error, Result};

/// A step's value. JSON stays text so that it keeps its digits, and a float stays one so that the SDK sees a NaN.
#[derive(Serialize)]
#[serde(crate = "islet_sdk::serde", untagged)]
pub enum Output {
    Json(Box<RawValue>),
    Float(f64),
    List(Vec<Output>),
}

pub fn output(value: impl Serialize) -> Result<Output> {
    to_raw_value(&value).map(Output::Json).map_err(|error| Error::new(ErrorKind::Other, error.to_string()))
}

#[derive(Default, Deserialize)]
#[serde(crate = "islet_sdk::serde", default)]
pub struct Step {
    pub op: String,
    pub read: String,
    pub raise: bool,
    pub name: String,
    pub text: String,
    pub data: Option<Box<RawValue>>,
    pub count: usize,
    pub ms: u64,
    pub tool: Option<String>,
    pub steps: Vec<Step>,
    pub branches: Vec<Vec<Step>>,
    pub timeout_ms: Option<u64>,

    pub reasoning: Option<String>,
    #[serde(rename = "artifactRefs")]
    pub artifact_refs: Vec<ArtifactRef>,
    #[serde(rename = "outlineRefs")]
    pub outline_refs: Vec<Outline>,

    pub messages: Option<Vec<Turn>>,
    pub model: Option<String>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub output_schema: Option<Value>,
    pub provider_options: Option<Value>,
    pub tools: Vec<Offer>,
    pub tool_choice: Option<String>,
    pub streaming: bool,
    pub take: Option<usize>,
    pub max_steps: Option<u32>,

    pub method: Option<String>,
    pub url: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
    pub hex: Option<String>,
    pub json: Option<Box<RawValue>>,
    pub retries: Option<u32>,
    pub follow_redirects: Option<bool>,
    pub check: bool,

    pub summary: String,
    pub mime_type: Option<String>,
}

impl Step {
    pub fn content(&self) -> Option<Vec<u8>> {
        self.hex.as_deref().map(bytes).or_else(|| self.body.clone().map(Into::into))
    }
}

fn bytes(digits: &str) -> Vec<u8> {
    hex::decode(digits).expect("a case's hex is valid")
}

#[data]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    service: String,
    title: String,
    content: Option<String>,
    artifact_id: Option<String>,
    artifact_label: Option<String>,
    r#type: Option<String>,
}

impl From<Outline> for OutlineRef {
    fn from(Outline { service, title, content, artifact_id, artifact_label, r#type }: Outline) -> Self {
        Self { service, title, content, artifact_id, artifact_label, kind: r#type }
    }
}

#[data]
pub struct Offer {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

#[data]
pub struct Turn {
    role: String,
    text: Option<String>,
    image: Option<Image>,
    tool_calls: Option<Vec<Asked>>,
    tool_results: Option<Vec<Answered>>,
    signature: Option<String>,
}

#[data]
struct Image {
    media_type: String,
    hex: String,
}

#[data]
struct Asked {
    id: String,
    name: String,
    arguments: Value,
}

#[data]
struct Answered {
    call_id: String,
    name: String,
    content: String,
    is_error: bool,
}

impl Turn {
    pub fn message(&self) -> Message {
        let role = match self.role.as_str() {
            "system" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            _ => Role::Tool,
        };
        let image = self
            .image
            .iter()
            .map(|it| Part::Image { media_type: it.media_type.clone(), data: bytes(&it.hex) });
        let calls = self.tool_calls.iter().flatten().map(|it| {
            Part::ToolCall(ToolCall {
                id: it.id.clone(),
                name: it.name.clone(),
                arguments: it.arguments.clone().into(),
            })
        });
        let results = self.tool_results.iter().flatten().map(|it| {
            let (call_id, name, content) = (it.call_id.clone(), it.name.clone(), it.content.clone());
            Part::ToolResult(ToolResult { call_id, name, content, is_error: it.is_error })
        });
        let parts = self.text.clone().map(Part::Text).into_iter().chain(image).chain(calls).chain(results);
        Message { role, parts: parts.collect(), signature: self.signature.clone() }
    }
}

#[data]
pub struct Order {
    item: String,
    quantity: i64,
}

#[data]
#[serde(default)]
pub struct Options {
    limit: i64,
    sort: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { limit: 10, sort: "asc".into() }
    }
}

#[data]
#[serde(tag = "operation", rename_all = "lowercase")]
pub enum Operation {
    Add { a: i64, b: i64 },
    Negate { value: i64 },
}
