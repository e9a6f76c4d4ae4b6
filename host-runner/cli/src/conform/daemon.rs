//! The script behind the daemon's capabilities: their requests into the cases' form, and replies out of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use islet_host::protocol::llm::{Image, Message, Part, Role, ToolCall, ToolResult};
use serde::Deserialize;
use serde_json::{Value, json};

use super::backends::{ModelReply, ServerReply, conversation_form, header_map, joined, request_form};
use super::case::Capability;
use super::exact;
use super::script::Script;

/// The daemon's reply to a request on `caps.SESSION.{topic}`. A request that it would refuse is an error.
pub async fn answer(script: &Script, topic: &str, payload: &str) -> Result<Value> {
    let wire = exact::parse(payload)?;
    let members = wire.as_object().with_context(|| format!("the {topic} request is not an object"))?;
    ensure!(
        !members.values().any(Value::is_null),
        "the {topic} request has a null, which the daemon refuses"
    );
    // The daemon has no tool calling, so the bridge asks for the calls as an object.
    let offers_tools = wire.pointer("/output_schema/properties/tool_calls").is_some();
    let (capability, request) = match topic {
        "llm.generate" => (Capability::Llm, generation(&wire, offers_tools)?),
        "http.fetch" => (Capability::Http, fetch(&wire)?),
        "tools.call" => (Capability::Tool, json!({"name": wire.get("name"), "arguments": wire.get("args")})),
        "tools.list" => (Capability::Tools, json!({})),
        _ => bail!("the daemon has no capability {topic}"),
    };
    let reply = match script.answer(capability, request, None).await {
        Ok(reply) => reply,
        Err(error) => return Ok(json!({"error": error.message()})),
    };
    match capability {
        Capability::Llm => generated(serde_json::from_value(reply)?, &wire, offers_tools),
        Capability::Http => fetched(&serde_json::from_value(reply)?),
        Capability::Tool => Ok(reply),
        Capability::Tools => {
            let listed = |tool: &Value| {
                let schema = json!({"jsonSchema": tool.get("input_schema")});
                json!({"name": tool.get("name"), "description": tool.get("description"), "inputSchema": schema})
            };
            Ok(json!({"tools": reply.as_array().into_iter().flatten().map(listed).collect::<Value>()}))
        }
    }
}

#[derive(Deserialize)]
struct WireMessage {
    role: Role,
    content: Content,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Parts(Vec<WirePart>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum WirePart {
    Text { text: String },
    Image { image: String, media_type: String },
}

/// How the bridge spells a turn with tool calls or results as text. It leaves out their ids.
#[derive(Deserialize)]
#[serde(untagged)]
enum SpelledTurn {
    Calls { text: String, tool_calls: Vec<SpelledCall> },
    Results { tool_results: Vec<SpelledResult> },
}

#[derive(Deserialize)]
struct SpelledCall {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct SpelledResult {
    name: String,
    content: String,
    is_error: bool,
}

fn message(WireMessage { role, content }: WireMessage) -> Result<Message> {
    let part = |part| match part {
        WirePart::Text { text } => anyhow::Ok(Part::Text(text)),
        WirePart::Image { image, media_type } => {
            Ok(Part::Image(Image { media_type, data: BASE64_STANDARD.decode(image)? }))
        }
    };
    let call =
        |SpelledCall { name, arguments }| Part::ToolCall(ToolCall { id: String::new(), name, arguments });
    let result = |SpelledResult { name, content, is_error }| {
        Part::ToolResult(ToolResult { call_id: String::new(), name, content, is_error })
    };
    let (role, parts) = match content {
        Content::Parts(parts) => (role, parts.into_iter().map(part).collect::<Result<_>>()?),
        Content::Text(text) => match serde_json::from_str(&text) {
            Ok(SpelledTurn::Calls { text, tool_calls }) => {
                (role, [Part::Text(text)].into_iter().chain(tool_calls.into_iter().map(call)).collect())
            }
            Ok(SpelledTurn::Results { tool_results }) => {
                (Role::Tool, tool_results.into_iter().map(result).collect())
            }
            Err(_) => (role, vec![Part::Text(text)]),
        },
    };
    Ok(Message { role, parts, signature: None })
}

fn generation(wire: &Value, offers_tools: bool) -> Result<Value> {
    let messages =
        Vec::<WireMessage>::deserialize(wire.get("messages").context("the request has no messages")?)?;
    let messages: Vec<Message> = messages.into_iter().map(message).collect::<Result<_>>()?;
    let (instructions, messages) = messages.split_at_checked(offers_tools.into()).context("no messages")?;
    // The instructions end with a line of JSON for each tool.
    let instructions: String = instructions.iter().map(Message::joined_text).collect();
    let tools: Value = instructions.lines().filter_map(|line| exact::parse(line).ok()).collect();
    let must_call = wire.pointer("/output_schema/properties/tool_calls/minItems") == Some(&json!(1));
    let settings = json!({
        "model": wire.get("model"),
        "max_tokens": wire.get("max_tokens"),
        "temperature": wire.get("temperature"),
        "output_schema": wire.get("output_schema").filter(|_| !offers_tools),
        "provider_options": wire.get("provider_options"),
        "tools": tools,
        "tool_choice": if must_call { "required" } else { "auto" },
        "streaming": false,
    });
    conversation_form(settings, messages)
}

fn generated(reply: ModelReply, wire: &Value, offers_tools: bool) -> Result<Value> {
    let (key, answer) = if offers_tools {
        let calls = reply
            .tool_calls
            .iter()
            .map(|it| json!({"name": it.name, "arguments": exact::text(&it.arguments)}));
        ("object", json!({"text": reply.text, "tool_calls": calls.collect::<Value>()}))
    } else if wire.get("output_schema").is_some() {
        ("object", exact::parse(&reply.text).context("the daemon gives only objects that parse")?)
    } else {
        ("text", reply.text.as_str().into())
    };
    Ok(
        json!({key: answer, "model": wire.get("model"), "usage": reply.usage, "finish_reason": reply.finish_reason()}),
    )
}

fn fetch(wire: &Value) -> Result<Value> {
    #[derive(Deserialize)]
    struct Fetch {
        url: String,
        method: Option<String>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        body: Option<String>,
    }
    let Fetch { url, method, headers, body } = Fetch::deserialize(wire)?;
    let (method, body) = (method.as_deref().unwrap_or("GET"), body.as_deref().map(str::as_bytes));
    Ok(request_form(method, &url, &header_map(headers)?, body))
}

/// The daemon joins a repeated header, and decodes each body as lossy UTF-8 without its BOM.
fn fetched(reply: &ServerReply) -> Result<Value> {
    let headers = joined(&header_map(reply.headers.clone())?);
    let bytes = reply.bytes()?;
    let body = String::from_utf8_lossy(&bytes);
    Ok(json!({"status": reply.status, "headers": headers, "body": body.trim_start_matches('\u{feff}')}))
}
