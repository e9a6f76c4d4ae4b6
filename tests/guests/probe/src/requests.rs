//! Calls from JSON, and their outcomes as JSON. Keys are the WIT's, in snake case, and bytes are a string or a list.

use serde_json::{Value, json};

use crate::islet::agent::calls::Call;
use crate::islet::agent::types::{CallError, ToolDefinition};
use crate::islet::agent::{http, llm, tools};

pub struct Started {
    kind: String,
    pub call: Call,
}

pub fn number(value: &Value) -> Option<u32> {
    value.as_u64().map(|number| number as u32)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// A string goes as it is, so that a test can send text that is not JSON.
fn json_text(value: &Value) -> Option<String> {
    text(value).or_else(|| (!value.is_null()).then(|| value.to_string()))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    text(value)
        .map(String::into_bytes)
        .or_else(|| value.is_array().then(|| list(value).map(|byte| number(byte).unwrap() as u8).collect()))
}

fn pairs(value: &Value) -> Vec<(String, String)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), text(value).unwrap()))
        .collect()
}

fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// `{"role", "content" | "parts", "signature"?}`, where a part is `{"text" | "image" | "tool_call" | "tool_result": ...}`.
fn message(value: &Value) -> llm::Message {
    let part = |part: &Value| {
        let (kind, it) = part.as_object().unwrap().iter().next().unwrap();
        let field = |name: &str| json_text(&it[name]).unwrap_or_default();
        match kind.as_str() {
            "text" => llm::Part::Text(text(it).unwrap()),
            "image" => llm::Part::Image(llm::Image {
                media_type: field("media_type"),
                data: bytes(&it["data"]).unwrap(),
            }),
            "tool_call" => llm::Part::ToolCall(llm::ToolCall {
                id: field("id"),
                name: field("name"),
                arguments: field("arguments"),
            }),
            _ => llm::Part::ToolResult(llm::ToolResult {
                call_id: field("call_id"),
                name: field("name"),
                content: field("content"),
                is_error: it["is_error"] == true,
            }),
        }
    };
    let role = match value["role"].as_str() {
        Some("system") => llm::Role::System,
        Some("assistant") => llm::Role::Assistant,
        Some("tool") => llm::Role::Tool,
        _ => llm::Role::User,
    };
    let parts = text(&value["content"])
        .map(llm::Part::Text)
        .into_iter()
        .chain(list(&value["parts"]).map(part))
        .collect();
    llm::Message { role, parts, signature: text(&value["signature"]) }
}

/// `"prompt"` is short for one user message.
fn llm_request(it: &Value) -> llm::Request {
    let prompt = text(&it["prompt"]).map(|prompt| message(&json!({ "content": prompt })));
    let tool = |tool: &Value| ToolDefinition {
        name: text(&tool["name"]).unwrap(),
        description: text(&tool["description"]).unwrap_or_default(),
        input_schema: json_text(&tool["input_schema"]).unwrap_or("{}".into()),
    };
    llm::Request {
        messages: list(&it["messages"]).map(message).chain(prompt).collect(),
        model: text(&it["model"]),
        max_tokens: number(&it["max_tokens"]),
        temperature: it["temperature"].as_f64(),
        output_schema: json_text(&it["output_schema"]),
        tools: list(&it["tools"]).map(tool).collect(),
        tool_choice: match it["tool_choice"].as_str() {
            None | Some("auto") => llm::ToolChoice::Auto,
            Some("forbidden") => llm::ToolChoice::Forbidden,
            Some("required") => llm::ToolChoice::Required,
            Some(name) => llm::ToolChoice::Named(name.into()),
        },
        provider_options: json_text(&it["provider_options"]),
        streaming: it["streaming"] == true,
        timeout_ms: number(&it["timeout_ms"]),
    }
}

fn llm_response(response: llm::Response) -> Value {
    let (mut joined, mut tool_calls) = (String::new(), Vec::new());
    for part in response.message.parts {
        match part {
            llm::Part::Text(text) => joined.push_str(&text),
            llm::Part::ToolCall(call) => tool_calls
                .push(json!({ "id": call.id, "name": call.name, "arguments": parsed(&call.arguments) })),
            other => panic!("a model gave {other:?}"),
        }
    }
    let reasons = ["stop", "length", "content-filter", "tool-calls", "error", "other"];
    json!({
        "text": joined,
        "tool_calls": tool_calls,
        "signature": response.message.signature,
        "object": response.object.as_deref().map(parsed),
        "model": response.model,
        "usage": { "prompt_tokens": response.usage.prompt_tokens, "completion_tokens": response.usage.completion_tokens },
        "finish_reason": reasons[response.finish_reason as usize],
    })
}

fn failure(error: CallError) -> Value {
    let (kind, message, status) = match error {
        CallError::Denied(message) => ("denied", message, None),
        CallError::OverBudget(message) => ("over-budget", message, None),
        CallError::TimedOut(message) => ("timed-out", message, None),
        CallError::InvalidRequest(message) => ("invalid-request", message, None),
        CallError::Unsupported(message) => ("unsupported", message, None),
        CallError::Upstream(failure) => ("upstream", failure.message, failure.status),
        CallError::Interrupted(message) => ("interrupted", message, None),
        CallError::OutcomeUnknown(message) => ("outcome-unknown", message, None),
        CallError::Other(message) => ("other", message, None),
    };
    json!({ "error": { "kind": kind, "message": message, "status": status } })
}

impl Started {
    pub fn new(step: &Value) -> Self {
        let (kind, it) = step.as_object().unwrap().iter().next().unwrap();
        let timeout_ms = number(&it["timeout_ms"]);
        let call = match kind.as_str() {
            "llm" => llm::start(&llm_request(it)),
            "http" => http::start(&http::Request {
                method: text(&it["method"]).unwrap_or("GET".into()),
                url: text(&it["url"]).unwrap(),
                query: pairs(&it["query"]),
                headers: pairs(&it["headers"]),
                body: bytes(&it["body"]),
                timeout_ms,
                retries: number(&it["retries"]),
                follow_redirects: it["follow_redirects"] != false,
            }),
            "tool" => {
                let arguments = json_text(&it["arguments"]).unwrap_or("{}".into());
                tools::start(&tools::Request { name: text(&it["name"]).unwrap(), arguments, timeout_ms })
            }
            "tool_list" => tools::start_list(),
            other => panic!("no such step: {other}"),
        };
        Self { kind: kind.clone(), call }
    }

    /// A streamed reply also gives `"pieces"`, beside `"ok"` or `"error"`.
    pub fn finish(self) -> Value {
        let mut pieces = Vec::new();
        let outcome = match self.kind.as_str() {
            "llm" => {
                pieces.extend(std::iter::from_fn(|| llm::next(&self.call)));
                llm::finish(self.call).map(llm_response)
            }
            "http" => http::finish(self.call).map(|it| {
                let body = String::from_utf8(it.body).map_or_else(|error| json!(error.into_bytes()), Value::from);
                json!({ "status": it.status, "headers": it.headers, "body": body, "url": it.url })
            }),
            "tool" => tools::finish(self.call)
                .map(|it| json!({ "raw": parsed(&it.raw), "text": it.text, "value": it.value.as_deref().map(parsed), "is_error": it.is_error })),
            _ => tools::finish_list(self.call).map(|tools| {
                let tool = |it: ToolDefinition| json!({ "name": it.name, "description": it.description, "input_schema": parsed(&it.input_schema) });
                tools.into_iter().map(tool).collect()
            }),
        };
        let mut result = outcome.map_or_else(failure, |value| json!({ "ok": value }));
        if !pieces.is_empty() {
            result["pieces"] = pieces.into();
        }
        result
    }
}
