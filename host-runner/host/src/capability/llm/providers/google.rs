//! Google's Gemini API.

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

/// What Google says to send for a function call that Gemini did not make, and so did not sign.
const UNSIGNED: &str = "skip_thought_signature_validator";

/// The thought signatures of a turn, which go back on the parts that they came with.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct GenerateContent {
    text: Option<String>,
    calls: Vec<Option<String>>,
}

fn request(plan: &Plan<'_>) -> Result<Vec<u8>, CallError> {
    let generation = plan.generation;
    generation.refuse_options(&["textVerbosity", "parallelToolCalls"])?;
    let option = |name| generation.options.get(name);
    let schema = plan.schema_to_enforce();
    let instruction = if schema.is_some() { None } else { plan.schema_instruction() };
    let system =
        generation.system_texts().chain(instruction.map(Json::from)).map(|text| object! { "text": text });
    let contents = generation.alternating_turns(parts)?.into_iter().map(|(from_model, parts)| {
        object! { "role": if from_model { "model" } else { "user" }, "parts": Json::List(parts) }
    });
    let functions = generation.tools.iter().map(|tool| {
        object! { "name": &tool.name, "description": &tool.description, "parametersJsonSchema": Json::Raw(&tool.input_schema) }
    });
    let calling = match &generation.tool_choice {
        ToolChoice::Auto => Json::Absent,
        ToolChoice::Forbidden => object! { "mode": "NONE" },
        ToolChoice::Required => object! { "mode": "ANY" },
        ToolChoice::Named(name) => {
            object! { "mode": "ANY", "allowedFunctionNames": Json::list([name.into()]) }
        }
    };
    let body = object! {
        "systemInstruction": object! { "parts": Json::list(system).unless_empty() }.unless_empty(),
        "contents": Json::list(contents),
        "tools": (!generation.tools.is_empty()).then(|| Json::list([object! { "functionDeclarations": Json::list(functions) }])),
        "toolConfig": object! { "functionCallingConfig": calling }.unless_empty(),
        "generationConfig": object! {
            "maxOutputTokens": generation.max_tokens,
            "temperature": generation.temperature,
            "responseMimeType": schema.map(|_| "application/json"),
            "responseJsonSchema": schema,
            "thinkingConfig": object! { "thinkingLevel": generation.effort() }.unless_empty(),
            "topP": option("topP"),
            "topK": option("topK"),
            "seed": option("seed"),
            "stopSequences": option("stopSequences"),
            "frequencyPenalty": option("frequencyPenalty"),
            "presencePenalty": option("presencePenalty"),
        },
    };
    body.into_bytes()
}

fn parts(message: &Message) -> Result<Vec<Json<'_>>, CallError> {
    let foreign = || GenerateContent { text: None, calls: vec![Some(UNSIGNED.to_owned())] };
    let GenerateContent { mut text, calls } =
        signature::open(Provider::Google, message)?.unwrap_or_else(foreign);
    let mut calls = calls.into_iter();
    let parts = message.parts.iter().filter(|part| !matches!(part, Part::Text(words) if words.is_empty())).map(|part| match part {
        Part::Text(words) => object! { "text": words, "thoughtSignature": text.take() },
        Part::Image(image) => object! { "inlineData": object! { "mimeType": &image.media_type, "data": BASE64_STANDARD.encode(&image.data) } },
        Part::ToolCall(call) => object! {
            "functionCall": object! { "id": &call.id, "name": &call.name, "args": Json::Raw(&call.arguments) },
            "thoughtSignature": calls.next().flatten(),
        },
        Part::ToolResult(result) => {
            let field = if result.is_error { "error" } else { "output" };
            object! { "functionResponse": object! { "id": &result.call_id, "name": &result.name, "response": object! { field: &result.content } } }
        }
    });
    Ok(parts.collect())
}

/// A whole reply, or one chunk of a stream.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply<'a> {
    #[serde(borrow)]
    candidates: Vec<Candidate<'a>>,
    prompt_feedback: Feedback,
    usage_metadata: Counts,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Option<u64>,
    tool_use_prompt_token_count: Option<u64>,
    candidates_token_count: Option<u64>,
    thoughts_token_count: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Content<'a>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content<'a> {
    #[serde(borrow)]
    parts: Vec<ReplyPart<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplyPart<'a> {
    text: String,
    thought: bool,
    thought_signature: Option<String>,
    #[serde(borrow)]
    function_call: Option<FunctionCall<'a>>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    id: Option<String>,
    name: String,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl WireFormat for GenerateContent {
    fn request(plan: &Plan<'_>) -> Result<(Path, Vec<u8>), CallError> {
        let name = &plan.generation.model.name;
        // In the URL, these would choose another resource or method.
        if name.contains(['/', ':']) {
            return Err(CallError::InvalidRequest(format!(
                "{name:?} is not a Google model name, which holds no / or :"
            )));
        }
        let method = if plan.streaming { "streamGenerateContent" } else { "generateContent" };
        Ok((vec!["models".into(), format!("{name}:{method}").into()], request(plan)?))
    }

    fn read_whole(&mut self, json: &[u8], turn: &mut Turn<'_>) -> Result<(), Fault> {
        let reply: Reply = serde_json::from_slice(json)?;
        let has_candidate = !reply.candidates.is_empty();
        self.read(reply, turn)?;
        if has_candidate || turn.finish_reason.is_some() {
            Ok(())
        } else {
            Err(Fault::Garbled("it holds no candidate".to_owned()))
        }
    }

    fn read_event(&mut self, data: &str, turn: &mut Turn<'_>) -> Result<bool, Fault> {
        // No event closes the stream.
        self.read(serde_json::from_str(data)?, turn).map(|()| false)
    }

    fn signature(self, _: &Turn<'_>) -> Option<Value> {
        (self.text.is_some() || !self.calls.is_empty()).then(|| json!(self))
    }
}

impl GenerateContent {
    fn read(&mut self, reply: Reply<'_>, turn: &mut Turn<'_>) -> Result<(), Fault> {
        if let Some(error) = reply.error {
            return Err(Fault::Reported(error));
        }
        let (counts, usage) = (reply.usage_metadata, &mut turn.usage);
        usage.prompt_tokens =
            total([counts.prompt_token_count, counts.tool_use_prompt_token_count]).or(usage.prompt_tokens);
        usage.completion_tokens =
            total([counts.candidates_token_count, counts.thoughts_token_count]).or(usage.completion_tokens);
        if reply.prompt_feedback.block_reason.is_some() {
            turn.finish_reason = Some(FinishReason::ContentFilter);
        }
        let candidate = reply.candidates.into_iter().next().unwrap_or_default();
        for part in candidate.content.parts {
            turn.hold(part.thought_signature.as_ref().map_or(0, String::len))?;
            if let Some(call) = part.function_call {
                let index = turn.add_call(call.id.unwrap_or_default(), call.name)?;
                turn.add_arguments(index, call.args.map_or("{}", RawValue::get))?;
                self.calls.push(part.thought_signature);
                continue;
            }
            self.text = part.thought_signature.or(self.text.take());
            if !part.thought {
                turn.add_text(part.text)?;
            }
        }
        turn.finish_reason =
            candidate.finish_reason.as_deref().and_then(finish_reason).or(turn.finish_reason);
        Ok(())
    }
}

fn finish_reason(reason: &str) -> Option<FinishReason> {
    Some(match reason {
        "FINISH_REASON_UNSPECIFIED" => return None,
        "STOP" => FinishReason::Stop,
        "MAX_TOKENS" => FinishReason::Length,
        "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "IMAGE_SAFETY" => {
            FinishReason::ContentFilter
        }
        "MALFORMED_FUNCTION_CALL" | "UNEXPECTED_TOOL_CALL" | "MISSING_THOUGHT_SIGNATURE" => {
            FinishReason::Error
        }
        _ => FinishReason::Other,
    })
}
