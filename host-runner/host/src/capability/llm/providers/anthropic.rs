//! Anthropic's Messages API.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::body::{Json, object};
use super::fault::Fault;
use super::turn::{Turn, total};
use super::{Path, Plan, WireFormat, signature};
use crate::capability::llm::types::{FinishReason, Message, Part, ToolChoice};
use crate::world::{CallError, Provider};

mod schema;

/// A block of reasoning, which has to go back whole and in its place.
#[derive(Serialize, Deserialize)]
struct Thought {
    /// The index of the part that it precedes.
    before: usize,
    /// The text of a `thinking` block. A `redacted_thinking` block has none.
    thinking: Option<String>,
    /// The `signature` of the former, the `data` of the latter.
    proof: String,
}

impl Thought {
    fn into_block<'a>(self) -> Json<'a> {
        match self.thinking {
            Some(thinking) => object! { "type": "thinking", "thinking": thinking, "signature": self.proof },
            None => object! { "type": "redacted_thinking", "data": self.proof },
        }
    }
}

fn request(plan: &Plan<'_>) -> Result<Vec<u8>, CallError> {
    let generation = plan.generation;
    generation.refuse_options(&["seed", "frequencyPenalty", "presencePenalty", "textVerbosity"])?;
    let option = |name| generation.options.get(name);
    let schema = plan.schema_to_enforce().and_then(schema::enforceable);
    let instruction = if schema.is_some() { None } else { plan.schema_instruction() };
    let system = generation
        .system_texts()
        .chain(instruction.map(Json::from))
        .map(|text| object! { "type": "text", "text": text });
    let messages = generation.alternating_turns(blocks)?.into_iter().map(|(from_model, blocks)| {
        object! { "role": if from_model { "assistant" } else { "user" }, "content": Json::List(blocks) }
    });
    let tools = generation.tools.iter().map(|tool| {
        object! { "name": &tool.name, "description": &tool.description, "input_schema": Json::Raw(&tool.input_schema) }
    });
    let serial = option("parallelToolCalls").is_some_and(|parallel| parallel == false).then_some(true);
    let tool_choice = match &generation.tool_choice {
        ToolChoice::Auto if generation.tools.is_empty() || serial.is_none() => Json::Absent,
        ToolChoice::Auto => object! { "type": "auto", "disable_parallel_tool_use": serial },
        ToolChoice::Forbidden => object! { "type": "none" },
        ToolChoice::Required => object! { "type": "any", "disable_parallel_tool_use": serial },
        ToolChoice::Named(name) => {
            object! { "type": "tool", "name": name, "disable_parallel_tool_use": serial }
        }
    };
    let format = schema.map(|schema| object! { "type": "json_schema", "schema": schema });
    let body = object! {
        "model": &generation.model.name,
        "max_tokens": generation.max_tokens,
        "system": Json::list(system).unless_empty(),
        "messages": Json::list(messages),
        "temperature": generation.temperature,
        "stream": plan.streaming.then_some(true),
        "tools": Json::list(tools).unless_empty(),
        "tool_choice": tool_choice,
        "output_config": object! { "format": format, "effort": generation.effort() }.unless_empty(),
        "top_p": option("topP"),
        "top_k": option("topK"),
        "stop_sequences": option("stopSequences"),
    };
    body.into_bytes()
}

fn blocks(message: &Message) -> Result<Vec<Json<'_>>, CallError> {
    let thoughts: Vec<Thought> = signature::open(Provider::Anthropic, message)?.unwrap_or_default();
    let mut thoughts = thoughts.into_iter().peekable();
    let mut blocks = Vec::new();
    for (index, part) in message.parts.iter().enumerate() {
        blocks.extend(
            std::iter::from_fn(|| thoughts.next_if(|thought| thought.before <= index))
                .map(Thought::into_block),
        );
        blocks.push(match part {
            // The API refuses an empty block.
            Part::Text(text) if text.is_empty() => continue,
            Part::Text(text) => object! { "type": "text", "text": text },
            Part::Image(image) => {
                let source = object! { "type": "base64", "media_type": &image.media_type, "data": BASE64_STANDARD.encode(&image.data) };
                object! { "type": "image", "source": source }
            }
            Part::ToolCall(call) => object! { "type": "tool_use", "id": &call.id, "name": &call.name, "input": Json::Raw(&call.arguments) },
            Part::ToolResult(result) => object! {
                "type": "tool_result",
                "tool_use_id": &result.call_id,
                "content": &result.content,
                "is_error": result.is_error.then_some(true),
            },
        });
    }
    blocks.extend(thoughts.map(Thought::into_block));
    Ok(blocks)
}

/// A whole message, or one event of a stream.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply<'a> {
    r#type: String,
    #[serde(borrow)]
    content: Option<Vec<Block<'a>>>,
    stop_reason: Option<String>,
    usage: Option<Counts>,
    error: Option<Value>,
    message: Option<Box<Reply<'a>>>,
    index: u64,
    content_block: Block<'a>,
    delta: Block<'a>,
}

/// A content block, or a change to one or to the message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Block<'a> {
    r#type: String,
    text: String,
    id: String,
    name: String,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    partial_json: String,
    thinking: String,
    signature: Option<String>,
    data: String,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

#[derive(Default)]
pub(super) struct Messages {
    thoughts: Vec<Thought>,
    /// Where each tool call is in the turn, by the index of its block.
    calls: HashMap<u64, usize>,
}

impl WireFormat for Messages {
    fn request(plan: &Plan<'_>) -> Result<(Path, Vec<u8>), CallError> {
        Ok((vec!["messages".into()], request(plan)?))
    }

    fn read_whole(&mut self, json: &[u8], turn: &mut Turn<'_>) -> Result<(), Fault> {
        let mut message: Reply = serde_json::from_slice(json)?;
        read_status(&mut message, turn)?;
        let blocks = message.content.ok_or_else(|| Fault::Garbled("it holds no content".to_owned()))?;
        blocks.into_iter().try_for_each(|block| self.read_block(0, block, turn))
    }

    fn read_event(&mut self, data: &str, turn: &mut Turn<'_>) -> Result<bool, Fault> {
        let mut event: Reply = serde_json::from_str(data)?;
        read_status(&mut event, turn)?;
        match event.r#type.as_str() {
            "message_start" => read_status(&mut event.message.unwrap_or_default(), turn)?,
            "content_block_start" => self.read_block(event.index, event.content_block, turn)?,
            "content_block_delta" => self.read_block(event.index, event.delta, turn)?,
            "message_stop" => return Ok(true),
            _ => {}
        }
        Ok(false)
    }

    fn signature(self, _: &Turn<'_>) -> Option<Value> {
        (!self.thoughts.is_empty()).then(|| json!(self.thoughts))
    }
}

impl Messages {
    fn read_block(&mut self, index: u64, block: Block<'_>, turn: &mut Turn<'_>) -> Result<(), Fault> {
        let signature = block.signature.unwrap_or_default();
        turn.hold(block.thinking.len() + signature.len() + block.data.len())?;
        match block.r#type.as_str() {
            "text" | "text_delta" => turn.add_text(block.text)?,
            "tool_use" => {
                let call = turn.add_call(block.id, block.name)?;
                self.calls.insert(index, call);
                // In a stream, `{}` only holds the place of the arguments to come.
                turn.add_arguments(
                    call,
                    block.input.map(RawValue::get).filter(|&input| input != "{}").unwrap_or_default(),
                )?;
            }
            "input_json_delta" => {
                if let Some(&call) = self.calls.get(&index) {
                    turn.add_arguments(call, &block.partial_json)?;
                }
            }
            kind @ ("thinking" | "redacted_thinking") => {
                turn.hold(size_of::<Thought>())?;
                let (thinking, proof) =
                    if kind == "thinking" { (Some(block.thinking), signature) } else { (None, block.data) };
                self.thoughts.push(Thought { before: turn.boundary(), thinking, proof });
            }
            "thinking_delta" | "signature_delta" => {
                if let Some(Thought { thinking: Some(thinking), proof, .. }) = self.thoughts.last_mut() {
                    thinking.push_str(&block.thinking);
                    proof.push_str(&signature);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Takes any error, usage and stop reason.
fn read_status(reply: &mut Reply<'_>, turn: &mut Turn<'_>) -> Result<(), Fault> {
    if let Some(error) = reply.error.take() {
        return Err(Fault::Reported(error));
    }
    if let Some(counts) = &reply.usage {
        // Counts in a stream are running totals, and a later event may leave some out.
        let prompt_tokens =
            total([counts.input_tokens, counts.cache_creation_input_tokens, counts.cache_read_input_tokens]);
        turn.usage.prompt_tokens = turn.usage.prompt_tokens.max(prompt_tokens);
        turn.usage.completion_tokens = turn.usage.completion_tokens.max(total([counts.output_tokens]));
    }
    if let Some(reason) = reply.stop_reason.as_ref().or(reply.delta.stop_reason.as_ref()) {
        turn.finish_reason = Some(match reason.as_str() {
            "end_turn" | "stop_sequence" => FinishReason::Stop,
            "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
            "tool_use" => FinishReason::ToolCalls,
            "refusal" => FinishReason::ContentFilter,
            _ => FinishReason::Other,
        });
    }
    Ok(())
}
