//! What runs and generations spend.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasmtime::component::{ComponentType, Lower};

use crate::TELEMETRY_SPANS;

/// What a run has spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Generations, repairs included.
    pub llm_calls: u32,
    /// As providers reported.
    pub prompt_tokens: u64,
    /// As providers reported.
    pub completion_tokens: u64,
    /// Charged for generations that were cancelled or cut off, or whose provider gave no count.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated_tokens: u64,
    /// HTTP calls.
    pub http_calls: u32,
    /// Tool calls.
    pub tool_calls: u32,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The log line at the end of a run. It is here because `tracing` needs the name of each field spelled out.
pub(crate) fn log_end_of_run(kind: &str, took: Duration, usage: Usage) {
    let Usage { llm_calls, prompt_tokens, completion_tokens, estimated_tokens, http_calls, tool_calls } =
        usage;
    tracing::info!(
        target: TELEMETRY_SPANS,
        kind,
        duration_ms = took.as_micros() as f64 / 1000.0,
        llm_calls,
        prompt_tokens,
        completion_tokens,
        estimated_tokens,
        http_calls,
        tool_calls,
        "run ended"
    );
}

/// The tokens of one generation, where its provider says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ComponentType, Lower, Serialize, Deserialize)]
#[component(record)]
pub struct Tokens {
    /// Cached ones included.
    #[component(name = "prompt-tokens")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<u32>,
    /// Reasoning included.
    #[component(name = "completion-tokens")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_tokens: Option<u32>,
}
