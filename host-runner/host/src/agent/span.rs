//! A run's span, and the log line at its end. Neither holds a message, which may be a guest's text.

use std::time::Instant;

use tracing::Span;
use tracing::field::Empty;

use crate::usage::log_end_of_run;
use crate::world::Metadata;
use crate::{Attempt, FailureKind, RunControl, TELEMETRY_SPANS, Usage};

/// A run that a subscriber listens to. Dropped unfinished, as when its caller leaves, it ends as cancelled.
pub(super) struct RunSpan {
    pub span: Span,
    started: Instant,
    /// `ok`, `suspended`, or the failure.
    ending: Result<&'static str, FailureKind>,
    usage: Option<Usage>,
    control: RunControl,
}

impl RunSpan {
    pub fn start(Metadata { id, version, .. }: &Metadata, control: &RunControl) -> Option<Self> {
        let span = tracing::debug_span!(
            target: TELEMETRY_SPANS,
            "invoke_agent",
            otel.name = format!("invoke_agent {id}"),
            otel.status_code = Empty,
            "error.type" = Empty,
            islet.run.id = control.run_id(),
            islet.job.id = control.job(),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.id = id,
            gen_ai.agent.name = id,
            gen_ai.agent.version = version,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
        );
        let ending = Err(FailureKind::Cancelled);
        (!span.is_disabled()).then(|| Self {
            span,
            started: Instant::now(),
            ending,
            usage: None,
            control: control.clone(),
        })
    }

    pub fn finish(mut self, attempt: &Attempt) {
        (self.ending, self.usage) = match attempt {
            Attempt::Finished(outcome) => {
                (outcome.result.as_ref().map(|_| "ok").map_err(|failure| failure.kind), Some(outcome.usage))
            }
            Attempt::Suspended(suspension) => (Ok("suspended"), Some(suspension.usage)),
        };
    }
}

impl Drop for RunSpan {
    fn drop(&mut self) {
        let Self { span, started, ending, usage, control } = &*self;
        let usage = usage.unwrap_or_else(|| control.usage());
        let _entered = span.enter();
        if let Err(kind) = ending {
            span.record("error.type", kind.name()).record("otel.status_code", "error");
        }
        if usage.llm_calls > 0 {
            span.record("gen_ai.usage.input_tokens", i64::try_from(usage.prompt_tokens).ok())
                .record("gen_ai.usage.output_tokens", i64::try_from(usage.completion_tokens).ok());
        }
        log_end_of_run(ending.unwrap_or_else(FailureKind::name), started.elapsed(), usage);
    }
}
