//! What answers a generation.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::types::{FinishReason, Message, ToolChoice, Usage};
use crate::net::BackendError;
use crate::world::{CallError, ModelId, ToolDefinition};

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
