//! A call's span, after OpenTelemetry's conventions. URLs' paths, prompts, arguments and messages stay out.

use tracing::Span;
use tracing::field::Empty;

use super::{Call, http, llm};
use crate::TELEMETRY_SPANS;
use crate::protocol::{CallError, CallKind, Provider, Reply, tools};

const KNOWN_METHODS: [&str; 9] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

/// A span with the fields that every kind has.
macro_rules! call_span {
    ($name:literal, $($fields:tt)*) => {
        tracing::debug_span!(target: TELEMETRY_SPANS, $name, otel.status_code = Empty, "error.type" = Empty, $($fields)*)
    };
}

fn provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::Google => "gcp.gemini",
        Provider::ClaudeCode => "anthropic",
        other => other.prefix(),
    }
}

pub(super) fn start(call: &Call) -> Span {
    match call {
        Call::Llm(llm::Call { generation, .. }) => call_span!(
            "chat",
            otel.name = format!("chat {}", generation.model.name),
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider_name(generation.model.provider),
            gen_ai.request.model = generation.model.name,
            gen_ai.request.max_tokens = i64::from(generation.max_tokens),
            gen_ai.request.temperature = generation.temperature,
            "gen_ai.output.type" = generation.output_schema.as_ref().map(|_| "json"),
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        ),
        Call::Http(http::Call { written: call, .. }) => {
            let method = || Some(call.method.as_str()).filter(|method| KNOWN_METHODS.contains(method));
            call_span!(
                "http",
                otel.name = method().unwrap_or("HTTP"),
                otel.kind = "client",
                http.request.method = method().unwrap_or("_OTHER"),
                url.scheme = call.url.scheme(),
                server.address = call.url.host_str().map(|host| host.trim_matches(['[', ']'])),
                server.port = call.url.port_or_known_default().map(i64::from),
                http.response.status_code = Empty,
            )
        }
        Call::Tool(call) => call_span!(
            "execute_tool",
            otel.name = format!("execute_tool {}", call.name),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = call.name,
        ),
        Call::ToolList => call_span!("list_tools",),
    }
}

pub(super) fn finish(span: &Span, outcome: &Result<Reply, CallError>) {
    if span.is_disabled() {
        return;
    }
    match outcome {
        Err(error) => fail(span, error.kind()),
        Ok(Reply::Http(response)) => {
            span.record("http.response.status_code", i64::from(response.status));
            if response.status >= 400 {
                fail(span, &response.status.to_string());
            }
        }
        Ok(Reply::Tool(raw)) if tools::Reply::unwrap(raw.clone()).is_error => fail(span, "tool_error"),
        Ok(_) => {}
    }
}

/// A call that was never sent. It has no target, since policy has not vouched for the guest's text.
pub(super) fn refused(kind: CallKind, error: &CallError) {
    let name = match kind {
        CallKind::Llm => "chat",
        CallKind::Http => "HTTP",
        CallKind::Tool => "execute_tool",
        CallKind::ToolList => "list_tools",
    };
    fail(&call_span!("refused", otel.name = name), error.kind());
}

fn fail(span: &Span, kind: &str) {
    span.record("error.type", kind).record("otel.status_code", "error");
}
