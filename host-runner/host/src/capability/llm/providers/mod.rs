//! The providers' own APIs. The prefix of a model picks the wire format and the endpoint; its name picks nothing.

use std::borrow::Cow;
use std::collections::HashMap;

use async_trait::async_trait;

use self::endpoint::Endpoint;
use self::turn::Turn;
use super::backend::{Generated, Generation, LlmBackend, PieceSink};
use crate::net::BackendError;
use crate::world::{CallError, Provider};

mod anthropic;
mod body;
mod chat;
mod endpoint;
mod exchange;
mod fault;
mod google;
mod signature;
#[cfg(test)]
mod tests;
mod turn;

/// The default [`LlmBackend`]. It builds each provider's client on first use.
pub struct Providers {
    endpoints: HashMap<Provider, Endpoint>,
}

impl Providers {
    /// Reads keys and base URLs from this process's environment.
    pub fn from_env() -> Self {
        Self::reading(|name| std::env::var(name).ok())
    }

    /// Takes keys and base URLs from `variables` alone, by the names that they have in the environment.
    ///
    /// ```
    /// # let key = "from a vault";
    /// let providers = islet_host::backend::Providers::from_variables([("ANTHROPIC_API_KEY", key)]);
    /// ```
    pub fn from_variables(
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let variables: HashMap<String, String> =
            variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self::reading(|name| variables.get(name).cloned())
    }

    fn reading(variable: impl Fn(&str) -> Option<String>) -> Self {
        let endpoint = |provider| Some((provider, Endpoint::new(provider, &variable)?));
        Self { endpoints: Provider::ALL.into_iter().filter_map(endpoint).collect() }
    }
}

#[async_trait]
impl LlmBackend for Providers {
    async fn generate(
        &self,
        generation: &Generation,
        pieces: Option<PieceSink<'_>>,
    ) -> Result<Generated, BackendError> {
        let model = &generation.model;
        let Some(endpoint) = self.endpoints.get(&model.provider) else {
            return Err(CallError::Unsupported(format!(
                "{model} runs only under Friday; choose another model with --model"
            ))
            .into());
        };
        let plan = Plan {
            generation,
            streaming: pieces.is_some(),
            own_api: endpoint.is_providers_own(),
            native_schema: generation.output_schema.is_some(),
            completion_tokens_field: endpoint.is_providers_own() && model.provider == Provider::OpenAi,
        };
        let turn = Turn::new(generation, pieces);
        match model.provider {
            Provider::Anthropic => attempt::<anthropic::Messages>(endpoint, plan, turn).await,
            Provider::Google => attempt::<google::GenerateContent>(endpoint, plan, turn).await,
            _ => attempt::<chat::Completions>(endpoint, plan, turn).await,
        }
    }

    fn credentials(&self) -> Vec<(String, String)> {
        self.endpoints.values().filter_map(Endpoint::credential).collect()
    }
}

/// The segments that follow a provider's base URL.
type Path = Vec<Cow<'static, str>>;

/// One provider's way to spell a request and its reply. A value holds the state of reading one reply.
trait WireFormat: Default + Send {
    /// Where to post, and the body.
    fn request(plan: &Plan<'_>) -> Result<(Path, Vec<u8>), CallError>;

    /// Reads a reply that was not streamed.
    fn read_whole(&mut self, json: &[u8], turn: &mut Turn<'_>) -> Result<(), fault::Fault>;

    /// Reads the data of one event, and says whether it closes the stream.
    fn read_event(&mut self, data: &str, turn: &mut Turn<'_>) -> Result<bool, fault::Fault>;

    /// What has to come back with this turn, as JSON.
    fn signature(self, turn: &Turn<'_>) -> Option<serde_json::Value>;
}

/// How a generation is to be put to its provider.
struct Plan<'a> {
    generation: &'a Generation,
    streaming: bool,
    /// Whether the server is the provider's, and not merely compatible.
    own_api: bool,
    /// Whether to use the provider's structured output. Otherwise the prompt carries the schema.
    native_schema: bool,
    /// OpenAI's reasoning models insist on `max_completion_tokens`, which some compatible servers ignore.
    completion_tokens_field: bool,
}

impl Plan<'_> {
    /// Gives up the feature that a server has refused, if it is one that the request can do without.
    ///
    /// What a model accepts cannot be told from its name, and a refused request spends no tokens.
    fn concede(&mut self, refusal: &CallError) -> bool {
        if !matches!(refusal.status(), Some(400 | 422)) {
            return false;
        }
        let reason = refusal.message().to_lowercase();
        if !self.completion_tokens_field && reason.contains("max_completion_tokens") {
            self.completion_tokens_field = true;
            return true;
        }
        ["schema", "format", "json", "grammar"].iter().any(|word| reason.contains(word))
            && std::mem::take(&mut self.native_schema)
    }

    /// The output schema, if the provider is to enforce it.
    fn schema_to_enforce(&self) -> Option<&serde_json::Value> {
        self.generation.output_schema.as_ref().filter(|_| self.native_schema)
    }

    /// The output schema as a system prompt.
    fn schema_instruction(&self) -> Option<String> {
        let schema = self.generation.output_schema.as_ref()?;
        Some(format!(
            "Give your final answer as JSON alone, with no code fence or comment. It must fit this JSON Schema:\n{schema}"
        ))
    }
}

async fn attempt<W: WireFormat>(
    endpoint: &Endpoint,
    mut plan: Plan<'_>,
    mut turn: Turn<'_>,
) -> Result<Generated, BackendError> {
    let response = loop {
        let (path, body) = W::request(&plan)?;
        match exchange::accepted(endpoint, endpoint.post(&path, body, plan.streaming)?.await).await {
            Err(refusal) if plan.concede(&refusal.error) => {}
            outcome => break outcome?,
        }
    };
    let mut wire = W::default();
    if let Err(fault) = exchange::read(response, plan.streaming, &mut wire, &mut turn).await {
        // An error in place of a reply is a refusal under another status. After anything else, the model has run.
        let (is_refusal, failure) = (matches!(fault, fault::Fault::Reported(_)), fault.explain(endpoint));
        return Err(if is_refusal { failure } else { failure.billed(Default::default()) });
    }
    let signature =
        wire.signature(&turn).map(|proof| signature::seal(plan.generation.model.provider, &proof));
    Ok(turn.finish(signature))
}
