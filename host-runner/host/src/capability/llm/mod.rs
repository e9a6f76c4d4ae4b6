//! Language models.

mod admit;
pub mod backend;
mod describe;
mod estimate;
mod grants;
mod perform;
pub mod providers;
mod rate_limits;
pub mod types;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tracing::Span;

use self::admit::{Call, Settings};
use self::backend::LlmBackend;
use self::grants::ModelGrants;
use self::providers::Providers;
pub(super) use self::rate_limits::RateLimits;
use self::types::{Part, Request, Response};
use crate::budget::Counter;
use crate::capability::{Admission, CallContext, Capability, Ending, Import, RunContext, Weight};
use crate::config::{Config, Limits};
use crate::grants::Ask;
use crate::json;
use crate::text::brief;
use crate::world::{CallError, Metadata, Provider, size_of_texts};

/// Whether a key can be told from ordinary text. Servers that need none are given words such as `ollama` or
/// `lm-studio`, and scrubbing those would corrupt replies.
fn is_distinctive(key: &str) -> bool {
    let is_mixed = key.contains(|c: char| c.is_ascii_digit()) && key.contains(char::is_alphabetic);
    key.len() >= 12 || (key.len() >= 6 && (is_mixed || key.starts_with("sk-")))
}

pub(crate) struct Llm {
    metadata: Arc<Metadata>,
    config: Arc<Config>,
    grants: ModelGrants,
    backend: Arc<dyn LlmBackend>,
    rate_limits: Arc<RateLimits>,
}

/// Only a journal that someone has edited holds a piece that is not UTF-8.
fn text_of(piece: Vec<u8>) -> String {
    String::from_utf8(piece).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

impl Llm {
    pub fn new(
        metadata: &Arc<Metadata>,
        config: &Arc<Config>,
        replacement: Option<Arc<dyn LlmBackend>>,
        rate_limits: Arc<RateLimits>,
    ) -> Self {
        let backend = replacement.unwrap_or_else(|| Arc::new(Providers::from_env()));
        Self {
            metadata: metadata.clone(),
            config: config.clone(),
            grants: ModelGrants::new(config),
            backend,
            rate_limits,
        }
    }
}

impl Capability for Llm {
    type Request = Request;
    type Call = Call;

    const LABEL: &str = "llm";
    const ACTION: &str = "the LLM call";
    const OPERATION: &str = "chat";
    const COUNTER: Counter = Counter::Reported {
        name: "llm",
        noun: "LLM",
        count: |usage| &mut usage.llm_calls,
        limit: Limits::max_llm_calls,
    };

    fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>> {
        Some(match (interface, name) {
            ("llm", "start") => import.start::<Self, _>(|(request,)| request),
            ("llm", "next") => import.next_piece::<Self, _>(text_of),
            ("llm", "arrived") => import.arrived_pieces::<Self, _>(text_of),
            ("llm", "finish") => import.finish::<Self, _>(|response| response),
            _ => return None,
        })
    }

    fn asks(&self) -> Vec<Ask> {
        let declared = self.metadata.llm.as_ref().and_then(|_| self.model_for(&Request::default()).ok());
        declared.iter().map(|model| self.grants.ask(model)).collect()
    }

    fn idle_grants(&self) -> Vec<String> {
        grants::idle(&self.config.allow.models)
    }

    fn credentials(&self) -> Vec<(String, String)> {
        self.backend.credentials().into_iter().filter(|(_, key)| is_distinctive(key)).collect()
    }

    fn settings(request: &Request, metadata: &Metadata) -> Option<Value> {
        serde_json::to_value(Settings::of(request, metadata)).ok()
    }

    fn weigh(request: &Request) -> Weight {
        let tree = |text: &Option<String>| text.as_deref().map_or(0, json::size_as_tree);
        // A schema is also copied for the provider and for the check.
        Weight {
            bytes: request.size(),
            parsed: 3 * tree(&request.output_schema) + tree(&request.provider_options),
        }
    }

    fn is_repeatable(_: &Request) -> bool {
        true
    }

    fn admit(&self, request: Request, run: &RunContext) -> Result<Admission<Call>, CallError> {
        let (timeout_ms, call) = (request.timeout_ms, self.check(request, &run.secrets)?);
        let minutes = if call.generation.model.provider == Provider::ClaudeCode { 60 } else { 10 };
        Ok(Admission::new(call, timeout_ms, Duration::from_mins(minutes)))
    }

    fn span(call: &Call) -> Span {
        describe::span(&call.generation)
    }

    fn perform(
        &self,
        call: &mut Call,
        context: CallContext<'_>,
    ) -> impl Future<Output = Result<Response, CallError>> + Send {
        self.answer(call, context)
    }

    /// An object was scrubbed before it was checked against its schema.
    fn scrub(mut response: Response, run: &RunContext) -> Result<Response, CallError> {
        for part in &mut response.message.parts {
            match part {
                Part::Text(text) => run.scrub(text),
                Part::ToolCall(call) => {
                    [&mut call.id, &mut call.name, &mut call.arguments]
                        .into_iter()
                        .for_each(|it| run.scrub(it));
                    let unusable = |fault| {
                        CallError::upstream(
                            None,
                            format!("the model's call to {:?} {fault}", brief(&call.name)),
                        )
                    };
                    call.arguments =
                        json::checked_object(std::mem::take(&mut call.arguments)).map_err(unusable)?;
                }
                Part::Image(_) | Part::ToolResult(_) => {}
            }
        }
        Ok(response)
    }

    /// Each generation has recorded its own usage.
    fn record(_: &Span, _: &Response) -> Option<String> {
        None
    }

    fn reply_size(response: &Response) -> usize {
        response.message.size() + size_of_texts(&response.object)
    }

    fn describe_request(json: &str) -> serde_json::Result<String> {
        describe::request(json)
    }

    fn describe_reply(response: &Response) -> Ending {
        describe::reply(response)
    }
}
