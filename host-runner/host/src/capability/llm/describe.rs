//! How a generation shows in spans and in `islet trace`.

use serde::Deserialize;
use tracing::Span;
use tracing::field::Empty;

use super::backend::Generation;
use super::types::{FinishReason, Message, Part, Response, Usage};
use crate::capability::{Ending, call_span};
use crate::world::Provider;

pub(super) fn span(generation: &Generation) -> Span {
    let provider = match generation.model.provider {
        Provider::Google => "gcp.gemini",
        Provider::ClaudeCode => "anthropic",
        other => other.prefix(),
    };
    call_span!(
        "chat",
        otel.name = format!("chat {}", generation.model.name),
        otel.kind = "client",
        gen_ai.operation.name = "chat",
        gen_ai.provider.name = provider,
        gen_ai.request.model = generation.model.name,
        gen_ai.request.max_tokens = i64::from(generation.max_tokens),
        gen_ai.request.temperature = generation.temperature,
        "gen_ai.output.type" = generation.output_schema.as_ref().map(|_| "json"),
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
    )
}

pub(super) fn record_usage(span: &Span, usage: Usage) {
    span.record("gen_ai.usage.input_tokens", usage.prompt_tokens.map(i64::from))
        .record("gen_ai.usage.output_tokens", usage.completion_tokens.map(i64::from));
}

/// The last message.
pub(super) fn request(json: &str) -> serde_json::Result<String> {
    #[derive(Deserialize)]
    struct Conversation {
        messages: Vec<Message>,
    }
    let Conversation { mut messages } = serde_json::from_str(json)?;
    let parts = messages.pop().into_iter().flat_map(|last| last.parts).map(|part| match part {
        Part::Text(text) => text,
        Part::Image(image) => format!("({})", image.media_type),
        Part::ToolCall(call) => format!("(call of {})", call.name),
        Part::ToolResult(result) => format!("(result of {})", result.name),
    });
    Ok(parts.collect::<Vec<_>>().join(" "))
}

pub(super) fn reply(response: &Response) -> Ending {
    let count = |tokens: Option<u32>| tokens.map_or_else(|| "?".to_owned(), |tokens| tokens.to_string());
    let Usage { prompt_tokens, completion_tokens } = response.usage;
    let tokens = format!("{} → {} tokens", count(prompt_tokens), count(completion_tokens));
    match response.finish_reason {
        FinishReason::Length => Ending::Doubtful(format!("{tokens}, cut")),
        FinishReason::ContentFilter => Ending::Doubtful(format!("{tokens}, filtered")),
        FinishReason::Error => Ending::Doubtful(format!("{tokens}, error")),
        _ => Ending::Replied(tokens),
    }
}
