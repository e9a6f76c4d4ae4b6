//! OpenAI's Chat Completions, which Groq, OpenRouter and local servers speak too.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) use self::reply::Completions;
use super::body::{Json, object};
use super::{Plan, signature};
use crate::capability::llm::types::{Message, Part, Role, ToolChoice};
use crate::world::{CallError, Provider};

mod reply;

/// The reasoning that servers want back during a tool loop, each in a field of its own.
#[derive(Default, Deserialize)]
struct Reasoning<'a> {
    /// OpenRouter's.
    #[serde(borrow)]
    details: Option<&'a RawValue>,
    /// DeepSeek's and llama.cpp's.
    content: Option<String>,
    /// Gemini's, for each tool call.
    #[serde(default)]
    thought_signatures: Vec<Option<String>>,
}

fn request(plan: &Plan<'_>) -> Result<Vec<u8>, CallError> {
    let generation = plan.generation;
    let provider = generation.model.provider;
    generation.refuse_options(match provider {
        Provider::OpenAi if plan.own_api => &["topK"],
        Provider::Groq => &["topK", "textVerbosity"],
        _ => &[],
    })?;
    let option = |name| generation.options.get(name);
    let (has_tools, is_router) = (!generation.tools.is_empty(), provider == Provider::OpenRouter);
    let max_tokens_field = if plan.completion_tokens_field { "max_completion_tokens" } else { "max_tokens" };

    // A local server enforces a schema with a grammar, which would rule out tool calls.
    let schema = plan.schema_to_enforce().filter(|_| !(provider == Provider::Local && has_tools));
    // A grammar does not show the model the schema, and OpenRouter drops one that a model cannot take.
    let schema_reaches_model = schema.is_some() && matches!(provider, Provider::OpenAi | Provider::Groq);
    let instruction = if schema_reaches_model { None } else { plan.schema_instruction() };

    let tools = generation.tools.iter().map(|tool| {
        let function = object! { "name": &tool.name, "description": &tool.description, "parameters": Json::Raw(&tool.input_schema) };
        object! { "type": "function", "function": function }
    });
    let body = object! {
        "model": &generation.model.name,
        "messages": messages(provider, &generation.messages, instruction)?,
        max_tokens_field: generation.max_tokens,
        "temperature": generation.temperature,
        "stream": plan.streaming.then_some(true),
        "stream_options": plan.streaming.then(|| object! { "include_usage": true }),
        // Strict mode would need every optional field made required, which changes what the schema means.
        "response_format": schema.map(|schema| {
            object! { "type": "json_schema", "json_schema": object! { "name": "response", "strict": false, "schema": schema } }
        }),
        "tools": Json::list(tools).unless_empty(),
        "tool_choice": match &generation.tool_choice {
            ToolChoice::Auto => Json::Absent,
            ToolChoice::Forbidden => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => object! { "type": "function", "function": object! { "name": name } },
        },
        "parallel_tool_calls": option("parallelToolCalls").filter(|_| has_tools),
        "top_p": option("topP"),
        "top_k": option("topK"),
        "seed": option("seed"),
        "stop": option("stopSequences"),
        "frequency_penalty": option("frequencyPenalty"),
        "presence_penalty": option("presencePenalty"),
        "verbosity": option("textVerbosity"),
        "reasoning_effort": generation.effort().filter(|_| !is_router),
        "reasoning": generation.effort().filter(|_| is_router).map(|effort| object! { "effort": effort }),
    };
    body.into_bytes()
}

fn messages(
    provider: Provider,
    messages: &[Message],
    instruction: Option<String>,
) -> Result<Json<'_>, CallError> {
    let mut spelled = Vec::with_capacity(messages.len() + 1);
    let mut rest = messages;
    if let Some(mut system) = instruction {
        // Many chat templates take only one system message, and only at the start.
        if let Some((first, others)) = messages.split_first().filter(|(first, _)| first.role == Role::System)
        {
            (system, rest) = (format!("{}\n\n{system}", first.joined_text()), others);
        }
        spelled.push(object! { "role": "system", "content": system });
    }
    for message in rest {
        match message.role {
            Role::System => spelled.push(object! { "role": "system", "content": text(message) }),
            Role::User => spelled.push(object! { "role": "user", "content": user_content(message) }),
            Role::Assistant => spelled.push(assistant(provider, message)?),
            Role::Tool => spelled.extend(message.parts.iter().filter_map(|part| {
                let Part::ToolResult(result) = part else { return None };
                // The format has no mark for a failed tool, so the text has to say it.
                let content: Json = if result.is_error {
                    format!("Error: {}", result.content).into()
                } else {
                    (&result.content).into()
                };
                Some(object! { "role": "tool", "tool_call_id": &result.call_id, "content": content })
            })),
        }
    }
    Ok(Json::List(spelled))
}

fn text(message: &Message) -> Json<'_> {
    if let [Part::Text(text)] = message.parts.as_slice() { text.into() } else { message.joined_text().into() }
}

fn user_content(message: &Message) -> Json<'_> {
    if let [] | [Part::Text(_)] = message.parts.as_slice() {
        return text(message);
    }
    Json::list(message.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(object! { "type": "text", "text": text }),
        Part::Image(image) => {
            let mut url = format!("data:{};base64,", image.media_type);
            BASE64_STANDARD.encode_string(&image.data, &mut url);
            Some(object! { "type": "image_url", "image_url": object! { "url": url } })
        }
        Part::ToolCall(_) | Part::ToolResult(_) => None,
    }))
}

fn assistant(provider: Provider, message: &Message) -> Result<Json<'_>, CallError> {
    let reasoning: Reasoning = signature::open(provider, message)?.unwrap_or_default();
    let mut thought_signatures = reasoning.thought_signatures.into_iter();
    let calls = message.tool_calls().map(|call| {
        let thought = thought_signatures.next().flatten();
        object! {
            "id": &call.id,
            "type": "function",
            "function": object! { "name": &call.name, "arguments": &call.arguments },
            "extra_content": thought.map(|thought| object! { "google": object! { "thought_signature": thought } }),
        }
    });
    let only_calls = !message.parts.is_empty() && message.tool_calls().count() == message.parts.len();
    Ok(object! {
        "role": "assistant",
        "content": if only_calls { Json::Raw("null") } else { text(message) },
        "tool_calls": Json::list(calls).unless_empty(),
        "reasoning_details": reasoning.details.map(|details| Json::Raw(details.get())),
        "reasoning_content": reasoning.content,
    })
}
