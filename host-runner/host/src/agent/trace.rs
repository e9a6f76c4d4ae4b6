//! A run's span, and the log line at its end. Neither holds a message, which may be a guest's text.

use std::time::Instant;

use tracing::Span;
use tracing::field::Empty;

use crate::protocol::Metadata;
use crate::{FailureKind, Outcome, TELEMETRY_SPANS, Usage};

/// A run that a subscriber listens to. Dropped unfinished, as when its caller leaves, it ends as cancelled.
pub(super) struct RunTrace {
    pub span: Span,
    started: Instant,
    failure: Option<FailureKind>,
    usage: Option<Usage>,
}

impl RunTrace {
    pub fn start(Metadata { id, version, .. }: &Metadata) -> Option<Self> {
        let span = tracing::debug_span!(
            target: TELEMETRY_SPANS,
            "invoke_agent",
            otel.name = format!("invoke_agent {id}"),
            otel.status_code = Empty,
            "error.type" = Empty,
            islet.run.id = format!("{:016x}", rand::random::<u64>()),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.id = id,
            gen_ai.agent.name = id,
            gen_ai.agent.version = version,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        let failure = Some(FailureKind::Cancelled);
        (!span.is_disabled()).then(|| Self { span, started: Instant::now(), failure, usage: None })
    }

    pub fn finish(mut self, outcome: &Outcome) {
        self.failure = outcome.result.as_ref().err().map(|failure| failure.kind);
        self.usage = Some(outcome.usage);
    }
}

impl Drop for RunTrace {
    fn drop(&mut self) {
        let Self { span, started, failure, usage } = &*self;
        let _entered = span.enter();
        if let Some(kind) = failure {
            span.record("error.type", kind.name()).record("otel.status_code", "error");
        }
        if let Some(usage) = usage.filter(|usage| usage.llm_calls > 0) {
            span.record("gen_ai.usage.input_tokens", i64::try_from(usage.prompt_tokens).ok())
                .record("gen_ai.usage.output_tokens", i64::try_from(usage.completion_tokens).ok());
        }
        tracing::info!(
            target: TELEMETRY_SPANS,
            kind = failure.map_or("ok", FailureKind::name),
            duration_ms = started.elapsed().as_micros() as f64 / 1000.0,
            llm_calls = usage.map(|usage| usage.llm_calls),
            prompt_tokens = usage.map(|usage| usage.prompt_tokens),
            completion_tokens = usage.map(|usage| usage.completion_tokens),
            estimated_tokens = usage.map(|usage| usage.estimated_tokens),
            http_calls = usage.map(|usage| usage.http_calls),
            tool_calls = usage.map(|usage| usage.tool_calls),
            "run ended"
        );
    }
}
