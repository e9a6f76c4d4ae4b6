//! What a request to a model must meet, and the defaults that complete it.

use serde_json::{Map, Value};

use super::Call;
use crate::backend::Generation;
use crate::gateway::{Gateway, invalid};
use crate::protocol::llm::{Message, Part, Request, Role, ToolChoice};
use crate::protocol::{CallError, LlmDefaults, ModelId, Provider};
use crate::text::brief;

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

impl Gateway {
    pub(in crate::gateway) fn admit_llm(&self, mut request: Request) -> Result<Call, CallError> {
        let unset = LlmDefaults::default();
        let defaults = self.access.metadata.llm.as_ref().unwrap_or(&unset);
        let name = [&self.access.config.model, &request.model, &defaults.model]
            .into_iter()
            .flatten()
            .find(|name| !name.is_empty());
        let name = name.ok_or_else(|| {
            invalid("no model: name one in the request or the agent's llm metadata, or pass --model")
        })?;
        let model = ModelId::resolve(name, defaults.provider.as_deref().and_then(Provider::from_prefix))
            .map_err(invalid)?;
        self.access.policy.check_model(&model)?;
        for text in request.messages.iter().flat_map(Message::texts).chain(request.setting_texts()) {
            self.secrets.check_absent(text.as_bytes(), "to a model")?;
        }

        let (max_tokens, temperature) =
            (request.max_tokens.or(defaults.max_tokens), request.temperature.or(defaults.temperature));
        LlmDefaults { max_tokens, temperature, ..LlmDefaults::default() }.check().map_err(invalid)?;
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
            return Err(invalid(format!(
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
        return Err(invalid(format!("{field} is over the limit of 1 MiB")));
    }
    serde_json::from_str(text)
        .map_err(|error| invalid(format!("{field} must be a JSON object: {}", brief(&error.to_string()))))
}

fn check_conversation(request: &mut Request) -> Result<(), CallError> {
    if request.messages.is_empty() {
        return Err(invalid("an LLM request needs at least one message"));
    }
    for (index, message) in request.messages.iter().enumerate() {
        let fault = |what: &str| invalid(format!("message {index} {what}"));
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
            return Err(invalid(format!(
                "tool_choice names {:?}, which is not among the request's tools",
                brief(name)
            )));
        }
        ToolChoice::Required if request.tools.is_empty() => {
            return Err(invalid("tool_choice requires a tool, and the request has none"));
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
