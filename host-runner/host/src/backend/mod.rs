//! What carries out a call once policy and budget have let it through. Backends hold no policy.
//!
//! Dropping a backend's future cancels its work, and the caller sets every deadline.

mod artifacts;
mod local_tools;
mod mcp;
mod network;
mod providers;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
pub use http::{HeaderMap, Method};
pub(crate) use local_tools::LocalTools;
pub(crate) use network::Network;
pub use network::client_builder;
pub(crate) use providers::Providers;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use url::Url;

pub use crate::policy::Reach;
use crate::protocol::llm::{FinishReason, Message, ToolChoice, Usage};
use crate::protocol::tools::ToolDefinition;
use crate::protocol::{CallError, ModelId};

/// The tools that an artifacts folder provides.
pub const ARTIFACT_TOOLS: [&str; 2] = ["create_artifact", "get_artifact"];

/// Replacements for the direct backends, as under Friday. Policy and budgets apply to them alike.
#[derive(Clone, Default)]
pub struct Backends {
    /// In place of the providers' own APIs.
    pub llm: Option<Arc<dyn LlmBackend>>,
    /// In place of the network.
    pub http: Option<Arc<dyn HttpBackend>>,
    /// In place of the configured MCP servers and artifacts. Each of its tools must be granted by name.
    pub tools: Option<Arc<dyn ToolBackend>>,
}

/// One failed attempt.
#[derive(Debug)]
pub struct BackendError {
    /// What the guest gets if no later attempt succeeds.
    pub error: CallError,
    /// Whether another attempt might succeed.
    pub transient: bool,
    /// How long the service asked callers to stay away.
    pub retry_after: Option<Duration>,
}

impl BackendError {
    /// A failure that is worth another attempt.
    pub fn transient(error: CallError, retry_after: Option<Duration>) -> Self {
        Self { error, transient: true, retry_after }
    }
}

impl From<CallError> for BackendError {
    fn from(error: CallError) -> Self {
        Self { error, transient: false, retry_after: None }
    }
}

/// The delay in a `Retry-After` header, which is seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}

/// A checked request to a model, with every default filled in. The JSON text in it is valid.
#[derive(Debug, Clone)]
pub struct Generation {
    /// Which model.
    pub model: ModelId,
    /// Not empty. Each holds only the parts that its role allows.
    pub messages: Vec<Message>,
    /// Always to be sent.
    pub max_tokens: u32,
    /// 0 to 2.
    pub temperature: Option<f64>,
    /// Asks for JSON that fits this schema, as the text of the reply. The caller checks it.
    pub output_schema: Option<Value>,
    /// Tools that the model may ask for.
    pub tools: Vec<ToolDefinition>,
    /// `Auto` when there are no tools.
    pub tool_choice: ToolChoice,
    /// Options from the allow-list. One that the backend cannot honour is `unsupported`.
    pub options: Map<String, Value>,
}

/// A model's answer, cut short or not.
#[derive(Debug, Clone)]
pub struct Generated {
    /// The assistant's turn. The caller checks that tool arguments are JSON.
    pub message: Message,
    /// Tokens spent, cached and reasoning ones included.
    pub usage: Usage,
    /// Why the model stopped.
    pub finish_reason: FinishReason,
}

/// Takes each piece of streamed text. An error ends the generation with that error.
pub type PieceSink<'a> = &'a mut (dyn FnMut(&str) -> Result<(), CallError> + Send);

/// Language models.
#[async_trait]
pub trait LlmBackend: Send + Sync {
    /// Makes one attempt, streaming the text to `pieces` if given. A stream that ends early is `interrupted`.
    async fn generate(
        &self,
        generation: &Generation,
        pieces: Option<PieceSink<'_>>,
    ) -> Result<Generated, BackendError>;

    /// The keys that this backend sends, by variable name, to be scrubbed from whatever comes back.
    fn credentials(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// One HTTP exchange. Redirects are the caller's to follow.
#[derive(Debug)]
pub struct Hop {
    /// The method.
    pub method: Method,
    /// It may hold a secret, so it stays out of messages.
    pub url: Url,
    /// The headers, secrets included.
    pub headers: HeaderMap,
    /// The body.
    pub body: Option<Bytes>,
    /// The addresses that the URL's name may resolve to.
    pub reach: Reach,
    /// Whether the caller will follow a redirect, for a backend that cannot help following it.
    pub follows_redirects: bool,
}

/// The answer to a [`Hop`].
pub struct HopReply {
    /// Any status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The decompressed body. The caller stops reading at its limit.
    pub body: BoxStream<'static, Result<Bytes, BackendError>>,
}

/// HTTP.
#[async_trait]
pub trait HttpBackend: Send + Sync {
    /// Makes one attempt.
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError>;
}

/// A tool on offer.
#[derive(Debug, Clone)]
pub struct Tool {
    /// What the guest sees.
    pub definition: ToolDefinition,
    /// Whether its server marks it read-only or idempotent.
    pub repeatable: bool,
}

/// Tools, in one flat namespace.
#[async_trait]
pub trait ToolBackend: Send + Sync {
    /// Every tool, granted or not.
    async fn list(&self) -> Result<Vec<Tool>, CallError>;

    /// Calls a tool once with a JSON object, and gives its raw JSON reply.
    async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError>;

    /// Ends sessions and processes politely. Dropping the backend ends them too.
    async fn shutdown(&self) {}
}
