//! Generations through the daemon, which holds the keys and retries by itself. It cannot stream, so a streamed
//! reply is one piece.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use islet_host::backend::{BackendError, Generated, Generation, LlmBackend, PieceSink};
use islet_host::protocol::llm::{FinishReason, Message, Part, Role, Usage};
use islet_host::protocol::{CallError, Provider};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::daemon::Daemon;
use super::tool_calling::{self, ToolOffer};

#[derive(Serialize)]
struct Request {
    messages: Vec<Value>,
    model: String,
    max_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    provider_options: Map<String, Value>,
}

#[derive(Deserialize)]
struct Reply {
    text: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    object: Option<Box<RawValue>>,
    usage: Option<Usage>,
    #[serde(default)]
    finish_reason: Value,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Request {
    fn new(generation: &Generation, offer: Option<&ToolOffer<'_>>) -> Self {
        let output_schema = offer.map(ToolOffer::schema).or_else(|| generation.output_schema.clone());
        // These models ignore `output_schema`.
        let schema_in_words = output_schema
            .as_ref()
            .filter(|_| generation.model.provider == Provider::ClaudeCode)
            .map(|schema| format!("Reply with only JSON that fits this JSON Schema:\n{schema}"));
        // First, since some providers take system messages nowhere else.
        let instructions = offer.map(ToolOffer::instructions).into_iter().chain(schema_in_words);
        let messages = instructions
            .map(|text| json!({ "role": "system", "content": text }))
            .chain(generation.messages.iter().map(wire_message));
        let mut provider_options = generation.options.clone();
        provider_options.shift_remove(tool_calling::PARALLEL_OPTION);
        Self {
            messages: messages.collect(),
            model: generation.model.to_string(),
            max_tokens: generation.max_tokens,
            temperature: generation.temperature,
            output_schema,
            provider_options,
        }
    }
}

fn wire_message(message: &Message) -> Value {
    let wire_part = |part: &Part| match part {
        Part::Text(text) => Some(json!({ "type": "text", "text": text })),
        Part::Image(image) => Some(
            json!({ "type": "image", "image": BASE64_STANDARD.encode(&image.data), "mediaType": image.media_type }),
        ),
        Part::ToolCall(_) | Part::ToolResult(_) => None,
    };
    let (role, content): (Role, Value) = match message.role {
        Role::Tool => (Role::User, tool_calling::results_as_text(message).into()),
        role if message.tool_calls().next().is_some() => (role, tool_calling::calls_as_text(message).into()),
        role if message.parts.iter().any(|part| matches!(part, Part::Image(_))) => {
            (role, message.parts.iter().filter_map(wire_part).collect())
        }
        role => (role, message.joined_text().into()),
    };
    json!({ "role": role, "content": content })
}

#[async_trait]
impl LlmBackend for Daemon {
    async fn generate(
        &self,
        generation: &Generation,
        pieces: Option<PieceSink<'_>>,
    ) -> Result<Generated, BackendError> {
        let offer = ToolOffer::of(generation);
        let request = Request::new(generation, offer.as_ref());
        let reply: Reply = self.request_as("llm.generate", &request).await.map_err(CallError::from)?;
        let text = reply.object.map(islet_host::json::into_text).or(reply.text);
        let usage = reply.usage.unwrap_or_default();
        let billed = |error| BackendError::from(error).billed(usage);
        let text =
            text.ok_or_else(|| billed(CallError::upstream(None, "Friday's reply has no text or object")))?;
        let mut generated = Generated {
            message: Message::text(Role::Assistant, text),
            usage,
            finish_reason: serde_json::from_value(reply.finish_reason).unwrap_or(FinishReason::Other),
        };
        if let Some(offer) = offer {
            offer.read_calls(&mut generated).map_err(billed)?;
        }
        if let Some(pieces) = pieces {
            pieces(&generated.message.joined_text()).map_err(billed)?;
        }
        Ok(generated)
    }
}
