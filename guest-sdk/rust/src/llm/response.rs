//! What a model answers.

use std::ops::AddAssign;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Message, Part, Role, ToolCall};
use crate::{Error, Result, json};

/// A finished generation.
#[derive(Clone, Debug, PartialEq)]
pub struct Response<T = ()> {
    /// The reply's text.
    pub text: String,
    /// What [`generate_object`](super::Llm::generate_object) asked for.
    pub object: T,
    /// The model's whole turn, ready to append to the conversation.
    pub message: Message,
    /// The resolved `provider:model`.
    pub model: String,
    /// Tokens spent.
    pub usage: Usage,
    /// Why the model stopped.
    pub finish_reason: FinishReason,
    pub(crate) object_json: Option<String>,
}

impl<T> Response<T> {
    /// The tools that the model asks for.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.message.tool_calls()
    }
}

impl Response {
    /// Makes a reply that asks for tools, as a test does to script one.
    pub fn calling<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
            Part::ToolCall(ToolCall {
                id: format!("call-{index}"),
                name: name.into(),
                arguments: arguments.into(),
            })
        });
        Self { finish_reason: FinishReason::ToolCalls, ..Message::new(Role::Assistant, calls).into() }
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> Result<Response<T>> {
        let Self { text, message, model, usage, finish_reason, object_json, object: () } = self;
        let json = object_json.ok_or_else(|| {
            Error::decode(format!("{model} gave no object (it stopped for: {finish_reason})"))
        })?;
        let object = json::decode(&json, "the model's object")?;
        Ok(Response { text, object, message, model, usage, finish_reason, object_json: None })
    }
}

/// A scripted reply with this turn.
impl From<Message> for Response {
    fn from(message: Message) -> Self {
        Self {
            text: message.text(),
            object: (),
            message,
            model: "test:scripted".into(),
            usage: Usage::default(),
            finish_reason: FinishReason::Stop,
            object_json: None,
        }
    }
}

/// A scripted reply with this text.
impl From<&str> for Response {
    fn from(text: &str) -> Self {
        Message::assistant(text).into()
    }
}

/// A scripted reply with this object.
impl From<Value> for Response {
    fn from(object: Value) -> Self {
        let text = object.to_string();
        Self { object_json: Some(text.clone()), ..Message::assistant(text).into() }
    }
}

/// Tokens spent, where the provider says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Tokens read.
    pub prompt_tokens: Option<u32>,
    /// Tokens written.
    pub completion_tokens: Option<u32>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        let sum = |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).reduce(u32::saturating_add);
        self.prompt_tokens = sum(self.prompt_tokens, other.prompt_tokens);
        self.completion_tokens = sum(self.completion_tokens, other.completion_tokens);
    }
}

/// Why the model stopped. It displays and serialises in kebab case, such as `tool-calls`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FinishReason {
    /// It had finished.
    Stop,
    /// The token limit cut the text short.
    Length,
    /// The provider withheld the rest.
    ContentFilter,
    /// It wants tool results.
    ToolCalls,
    /// The provider failed midway.
    Error,
    /// Anything else.
    Other,
}

impl std::fmt::Display for FinishReason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
