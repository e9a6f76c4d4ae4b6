//! The script in place of the providers, the network and the MCP servers.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::StreamExt;
use islet_host::backend::{
    BackendError, Backends, Generated, Generation, HeaderMap, Hop, HopReply, HttpBackend, LlmBackend,
    PieceSink, Tool, ToolBackend,
};
use islet_host::protocol::CallError;
use islet_host::protocol::llm::{FinishReason, Message, Part, Role, ToolCall, Usage};
use islet_host::protocol::tools::ToolDefinition;
use parking_lot::Mutex;
use reqwest::header::HeaderName;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::case::Capability;
use super::exact;
use super::script::Script;

/// Backends that follow one script after another, so that an agent is loaded once for many cases.
#[derive(Default)]
pub struct Stage(Mutex<Script>);

impl Stage {
    pub fn backends(self: &Arc<Self>) -> Backends {
        Backends {
            llm: Some(self.clone()),
            http: Some(self.clone()),
            tools: Some(self.clone()),
            ..Backends::default()
        }
    }

    pub fn follow(&self, script: Script) {
        *self.0.lock() = script;
    }

    fn script(&self) -> Script {
        self.0.lock().clone()
    }
}

fn broken(error: impl std::fmt::Display) -> CallError {
    CallError::Other(format!("the conformance runner failed: {error:#}"))
}

/// A case's reply from a model.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelReply {
    #[serde(default)]
    pub text: String,
    #[serde(default)]
    pub tool_calls: Vec<ScriptedToolCall>,
    signature: Option<String>,
    #[serde(default)]
    pub usage: Usage,
    finish_reason: Option<FinishReason>,
}

#[derive(Deserialize)]
pub struct ScriptedToolCall {
    id: String,
    pub name: String,
    pub arguments: Value,
}

impl ModelReply {
    pub fn finish_reason(&self) -> FinishReason {
        self.finish_reason.unwrap_or(if self.tool_calls.is_empty() {
            FinishReason::Stop
        } else {
            FinishReason::ToolCalls
        })
    }
}

/// A case's reply from a server.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerReply {
    pub status: u16,
    #[serde(default)]
    pub headers: Vec<(String, String)>,
    #[serde(default)]
    body: String,
    hex: Option<String>,
}

impl ServerReply {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        Ok(self.hex.as_ref().map_or_else(|| Ok(self.body.clone().into()), hex::decode)?)
    }
}

/// A message as cases spell it: flat, and without what it lacks.
fn message_form(message: &Message) -> Result<Value> {
    let (mut calls, mut results, mut image) = (Vec::new(), Vec::new(), None);
    for part in &message.parts {
        match part {
            Part::Text(_) => {}
            Part::Image(it) => {
                image = Some(json!({"media_type": it.media_type, "hex": hex::encode(&it.data)}))
            }
            Part::ToolCall(it) => {
                calls.push(json!({"id": it.id, "name": it.name, "arguments": exact::parse(&it.arguments)?}));
            }
            Part::ToolResult(it) => results.push(json!(it)),
        }
    }
    let members = [
        ("role", json!(message.role)),
        ("text", json!(message.joined_text())),
        ("image", json!(image)),
        ("tool_calls", calls.into()),
        ("tool_results", results.into()),
        ("signature", json!(message.signature)),
    ];
    let blanks = [json!(null), json!(""), json!([])];
    Ok(members.into_iter().filter(|(_, value)| !blanks.contains(value)).collect())
}

/// A request to a model as cases spell it: `settings`, its messages, and the text of the last.
pub fn conversation_form(mut settings: Value, messages: &[Message]) -> Result<Value> {
    let members = settings.as_object_mut().context("the request is not an object")?;
    members.insert("messages".to_owned(), messages.iter().map(message_form).collect::<Result<_>>()?);
    members.insert("text".to_owned(), messages.last().map(Message::joined_text).into());
    Ok(settings)
}

/// Headers as an object, with the values of a repeated one joined.
pub fn joined(headers: &HeaderMap) -> Value {
    let values_of = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    headers.keys().map(|name| (name.as_str(), values_of(name))).collect()
}

/// A request to a server as cases spell it.
pub fn request_form(method: &str, url: &str, headers: &HeaderMap, body: Option<&[u8]>) -> Value {
    let text = body.and_then(|body| str::from_utf8(body).ok());
    let hex = body.filter(|_| text.is_none()).map(hex::encode);
    let json = text.and_then(|text| exact::parse(text).ok());
    json!({"method": method, "url": url, "headers": joined(headers), "body": text, "hex": hex, "json": json})
}

pub fn header_map(pairs: impl IntoIterator<Item = (String, String)>) -> Result<HeaderMap> {
    pairs.into_iter().map(|(name, value)| Ok((name.parse::<HeaderName>()?, value.parse()?))).collect()
}

#[async_trait]
impl LlmBackend for Stage {
    async fn generate(
        &self,
        generation: &Generation,
        pieces: Option<PieceSink<'_>>,
    ) -> Result<Generated, BackendError> {
        let settings = json!({
            "model": generation.model.to_string(),
            "max_tokens": generation.max_tokens,
            "temperature": generation.temperature,
            "output_schema": generation.output_schema,
            "provider_options": Some(&generation.options).filter(|options| !options.is_empty()),
            "tools": generation.tools,
            "tool_choice": generation.tool_choice,
            "streaming": pieces.is_some(),
        });
        let request = conversation_form(settings, &generation.messages).map_err(broken)?;
        let reply = self.script().answer(Capability::Llm, request, pieces).await?;
        let reply: ModelReply = serde_json::from_value(reply).map_err(broken)?;
        let finish_reason = reply.finish_reason();
        let text = Some(reply.text).filter(|text| !text.is_empty()).map(Part::Text);
        let calls = reply.tool_calls.into_iter().map(|ScriptedToolCall { id, name, arguments }| {
            Part::ToolCall(ToolCall { id, name, arguments: exact::text(&arguments) })
        });
        let parts = text.into_iter().chain(calls).collect();
        let message = Message { role: Role::Assistant, parts, signature: reply.signature };
        Ok(Generated { message, usage: reply.usage, finish_reason })
    }
}

#[async_trait]
impl HttpBackend for Stage {
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
        let request = request_form(hop.method.as_str(), hop.url.as_str(), &hop.headers, hop.body.as_deref());
        let reply = self.script().answer(Capability::Http, request, None).await?;
        let reply: ServerReply = serde_json::from_value(reply).map_err(broken)?;
        let body = futures::stream::iter([Ok(reply.bytes().map_err(broken)?.into())]).boxed();
        Ok(HopReply { status: reply.status, headers: header_map(reply.headers).map_err(broken)?, body })
    }

    async fn resolve(&self, _: &str) -> Result<Vec<IpAddr>, BackendError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl ToolBackend for Stage {
    async fn list(&self) -> Result<Vec<Tool>, CallError> {
        let reply = self.script().answer(Capability::Tools, json!({}), None).await?;
        let definitions: Vec<ToolDefinition> = serde_json::from_str(&exact::text(&reply)).map_err(broken)?;
        Ok(definitions.into_iter().map(|definition| Tool { definition, repeatable: false }).collect())
    }

    async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError> {
        let request = json!({"name": name, "arguments": exact::parse(arguments.get()).map_err(broken)?});
        Ok(exact::text(&self.script().answer(Capability::Tool, request, None).await?))
    }
}
