//! What a request to a model must meet, and the defaults that complete it.

use serde::Serialize;
use serde_json::{Map, Value};

use super::Llm;
use super::backend::Generation;
use super::types::{Message, Part, Request, Role, ToolChoice};
use crate::secrets::Secrets;
use crate::text::{brief, cut};
use crate::world::{CallError, LlmDefaults, Metadata, ModelId, Provider};

/// Large enough for most answers, and accepted by every current model.
const DEFAULT_MAX_TOKENS: u32 = 4096;
/// Schemas are parsed into trees, which take many times the memory of their text.
const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// Options that cannot change the model, the endpoint or a budget, or turn on a provider's own tools.
const OPTIONS: [&str; 10] = [
    "topP",
    "topK",
    "seed",
    "stopSequences",
    "frequencyPenalty",
    "presencePenalty",
    "reasoningEffort",
    "effort",
    "textVerbosity",
    "parallelToolCalls",
];
const CLAUDE_CODE_OPTIONS: [&str; 2] = ["systemPrompt", "maxTurns"];

pub(crate) struct Call {
    pub(super) generation: Generation,
    pub(super) streaming: bool,
    /// Whether nobody chose `max_tokens`.
    pub(super) flexible: bool,
}

/// What the agent chose for a request, there or in its metadata. The operator's `--model` is no part of it, since
/// a replay has no flags; the reply names the model that answered.
#[derive(Serialize)]
pub(super) struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
}

impl Settings {
    pub fn of(request: &Request, metadata: &Metadata) -> Self {
        let defaults = metadata.llm.as_ref();
        let model = model_name(None, request, defaults)
            .map(|name| resolve(name, defaults).map_or_else(|_| cut(name, 1000), |model| model.text()));
        let (max_tokens, temperature) = tuning(request, defaults);
        Self { model, temperature, max_tokens }
    }
}

fn model_name<'a>(
    forced: Option<&'a String>,
    request: &'a Request,
    defaults: Option<&'a LlmDefaults>,
) -> Option<&'a String> {
    let declared = defaults.and_then(|defaults| defaults.model.as_ref());
    [forced, request.model.as_ref(), declared].into_iter().flatten().find(|name| !name.is_empty())
}

fn resolve(name: &str, defaults: Option<&LlmDefaults>) -> Result<ModelId, String> {
    ModelId::resolve(name, defaults.and_then(|defaults| Provider::from_prefix(defaults.provider.as_ref()?)))
}

fn tuning(request: &Request, defaults: Option<&LlmDefaults>) -> (Option<u32>, Option<f64>) {
    (
        request.max_tokens.or_else(|| defaults?.max_tokens),
        request.temperature.or_else(|| defaults?.temperature),
    )
}

impl Llm {
    pub(super) fn model_for(&self, request: &Request) -> Result<ModelId, CallError> {
        let defaults = self.metadata.llm.as_ref();
        let name = model_name(self.config.model.as_ref(), request, defaults).ok_or_else(|| {
            CallError::invalid(
                "no model: name one in the request or the agent's llm metadata, or pass --model",
            )
        })?;
        resolve(name, defaults).map_err(CallError::invalid)
    }

    pub(super) fn check(&self, mut request: Request, secrets: &Secrets) -> Result<Call, CallError> {
        let model = self.model_for(&request)?;
        self.grants.check(&model)?;
        for text in request.messages.iter().flat_map(Message::texts).chain(request.setting_texts()) {
            secrets.check_absent(text.as_bytes(), "to a model")?;
        }

        let (max_tokens, temperature) = tuning(&request, self.metadata.llm.as_ref());
        LlmDefaults { max_tokens, temperature, ..LlmDefaults::default() }
            .check()
            .map_err(CallError::invalid)?;
        check_conversation(&mut request)?;
        let output_schema = request
            .output_schema
            .map(|text| parse_tree("output_schema", &text))
            .transpose()?
            .map(Value::Object);
        if request.streaming && output_schema.is_some() {
            return Err(CallError::Unsupported(
                "an object cannot be streamed, since it is checked whole".to_owned(),
            ));
        }
        let options = request
            .provider_options
            .map(|text| parse_tree("provider_options", &text))
            .transpose()?
            .unwrap_or_default();
        let allowed = OPTIONS
            .iter()
            .chain(CLAUDE_CODE_OPTIONS.iter().filter(|_| model.provider == Provider::ClaudeCode));
        if let Some(key) = options.keys().find(|key| !allowed.clone().any(|option| option == key)) {
            let choices = allowed.copied().collect::<Vec<_>>().join(", ");
            return Err(CallError::invalid(format!(
                "provider option {:?} is not allowed; these are: {choices}",
                brief(key)
            )));
        }

        let Request { messages, tools, tool_choice, streaming, .. } = request;
        let (flexible, max_tokens) = (max_tokens.is_none(), max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        let generation = Generation {
            model,
            messages,
            max_tokens,
            temperature,
            output_schema,
            tools,
            tool_choice,
            options,
        };
        Ok(Call { generation, streaming, flexible })
    }
}

fn parse_tree(field: &str, text: &str) -> Result<Map<String, Value>, CallError> {
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(CallError::invalid(format!("{field} is over the limit of 1 MiB")));
    }
    serde_json::from_str(text).map_err(|error| {
        CallError::invalid(format!("{field} must be a JSON object: {}", brief(&error.to_string())))
    })
}

fn check_conversation(request: &mut Request) -> Result<(), CallError> {
    if request.messages.is_empty() {
        return Err(CallError::invalid("an LLM request needs at least one message"));
    }
    for (index, message) in request.messages.iter().enumerate() {
        let fault = |what: &str| CallError::invalid(format!("message {index} {what}"));
        for part in &message.parts {
            match (message.role, part) {
                (Role::System | Role::User | Role::Assistant, Part::Text(_))
                | (Role::Tool, Part::ToolResult(_)) => {}
                (Role::User, Part::Image(image)) if is_image_type(&image.media_type) => {}
                (Role::User, Part::Image(_)) => {
                    return Err(fault("has an image whose media type is not like image/png"));
                }
                (Role::Assistant, Part::ToolCall(call)) => {
                    drop(parse_tree("a tool call's arguments", &call.arguments)?)
                }
                _ => return Err(fault("has a part that its role cannot hold")),
            }
        }
    }
    for tool in &request.tools {
        parse_tree(&format!("the input schema of tool {:?}", brief(&tool.name)), &tool.input_schema)?;
    }
    match &request.tool_choice {
        ToolChoice::Named(name) if !request.tools.iter().any(|tool| tool.name == *name) => {
            return Err(CallError::invalid(format!(
                "tool_choice names {:?}, which is not among the request's tools",
                brief(name)
            )));
        }
        ToolChoice::Required if request.tools.is_empty() => {
            return Err(CallError::invalid("tool_choice requires a tool, and the request has none"));
        }
        ToolChoice::Forbidden if request.tools.is_empty() => request.tool_choice = ToolChoice::Auto,
        _ => {}
    }
    Ok(())
}

fn is_image_type(media_type: &str) -> bool {
    let is_plain = |subtype: &str| {
        !subtype.is_empty()
            && subtype.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    media_type.strip_prefix("image/").is_some_and(is_plain)
}
