//! The types of the `llm` interface.
#![allow(missing_docs, reason = "wit/ is the reference")]

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::json;
pub use crate::usage::Tokens as Usage;
use crate::world::{ToolDefinition, size_of_texts};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(enum)]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum Role {
    #[component(name = "system")]
    System,
    #[component(name = "user")]
    User,
    #[component(name = "assistant")]
    Assistant,
    #[component(name = "tool")]
    Tool,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(variant)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    #[component(name = "text")]
    Text(String),
    #[component(name = "image")]
    Image(Image),
    #[component(name = "tool-call")]
    ToolCall(ToolCall),
    #[component(name = "tool-result")]
    ToolResult(ToolResult),
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Image {
    #[component(name = "media-type")]
    pub media_type: String,
    #[serde(with = "json::bytes")]
    pub data: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    #[serde(with = "json::inline")]
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lift, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct ToolResult {
    #[component(name = "call-id")]
    pub call_id: String,
    pub name: String,
    pub content: String,
    #[component(name = "is-error")]
    pub is_error: bool,
}

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize)]
#[component(variant)]
#[serde(rename_all = "kebab-case")]
pub enum ToolChoice {
    #[default]
    #[component(name = "auto")]
    Auto,
    #[component(name = "forbidden")]
    Forbidden,
    #[component(name = "required")]
    Required,
    #[component(name = "named")]
    Named(String),
}

#[derive(Debug, Clone, Default, PartialEq, ComponentType, Lift, Serialize)]
#[component(record)]
pub(crate) struct Request {
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[component(name = "max-tokens")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[component(name = "output-schema")]
    #[serde(with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolDefinition>,
    #[component(name = "tool-choice")]
    pub tool_choice: ToolChoice,
    #[component(name = "provider-options")]
    #[serde(with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub provider_options: Option<String>,
    pub streaming: bool,
    #[component(name = "timeout-ms")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ComponentType, Lower, Serialize, Deserialize)]
#[component(enum)]
#[serde(rename_all = "kebab-case")]
#[repr(u8)]
pub enum FinishReason {
    #[component(name = "stop")]
    Stop,
    #[component(name = "length")]
    Length,
    #[component(name = "content-filter")]
    ContentFilter,
    #[component(name = "tool-calls")]
    ToolCalls,
    #[component(name = "error")]
    Error,
    #[component(name = "other")]
    Other,
}

#[derive(Debug, Clone, PartialEq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Response {
    pub message: Message,
    #[serde(default, with = "json::inline_option", skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    pub model: String,
    pub usage: Usage,
    #[component(name = "finish-reason")]
    pub finish_reason: FinishReason,
}

impl Message {
    /// A message of one text part.
    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::Text(text.into())], signature: None }
    }

    /// The text parts, joined.
    pub fn joined_text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
            .collect()
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(|part| if let Part::Image(image) = part { Some(image) } else { None })
    }

    /// Every string in the message.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        let parts = self.parts.iter().flat_map(|part| match part {
            Part::Text(text) => [Some(text), None, None],
            Part::Image(image) => [Some(&image.media_type), None, None],
            Part::ToolCall(call) => [&call.id, &call.name, &call.arguments].map(Some),
            Part::ToolResult(result) => [&result.call_id, &result.name, &result.content].map(Some),
        });
        parts.flatten().chain(&self.signature)
    }

    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + size_of_texts(self.texts())
            + self.images().map(|image| image.data.len()).sum::<usize>()
    }
}

impl Request {
    /// Every string in the request besides its messages.
    pub(crate) fn setting_texts(&self) -> impl Iterator<Item = &String> {
        let named = if let ToolChoice::Named(name) = &self.tool_choice { Some(name) } else { None };
        let options = [&self.model, &self.output_schema, &self.provider_options].into_iter().flatten();
        self.tools.iter().flat_map(ToolDefinition::texts).chain(options).chain(named)
    }

    pub(crate) fn size(&self) -> usize {
        self.messages.iter().map(Message::size).sum::<usize>() + size_of_texts(self.setting_texts())
    }
}
