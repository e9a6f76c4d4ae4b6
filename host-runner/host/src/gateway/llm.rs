//! Generations: resolving the model, reserving tokens, retrying, and checking and repairing objects.

use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::Instant;

use super::retry::Retries;
use super::schema::Schema;
use super::{Gateway, SharedBackoff, invalid, too_large};
use crate::backend::{Generated, Generation, PieceSink};
use crate::budget::Estimate;
use crate::protocol::llm::{FinishReason, Message, Part, Request, Response, Role, ToolChoice, Usage};
use crate::protocol::{CallError, CallKind, LlmDefaults, ModelId, Provider};
use crate::text::brief;
use crate::{MAX_PAYLOAD, json};

/// Large enough for most answers, and accepted by every current model.
const DEFAULT_MAX_TOKENS: u32 = 4096;
const RETRIES: u32 = 2;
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

pub(super) struct Call {
    pub generation: Generation,
    streaming: bool,
    /// Whether nobody chose `max_tokens`.
    flexible: bool,
}

impl Gateway {
    pub(super) fn admit_llm(&self, mut request: Request) -> Result<Call, CallError> {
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

    pub(super) async fn perform_llm(
        &self,
        mut call: Call,
        timeout: Duration,
        pieces: PieceSink<'_>,
    ) -> Result<Response, CallError> {
        let schema = match call.generation.output_schema.clone() {
            Some(schema) => Some(
                Schema::compile(schema, self.cpu.clone())
                    .await
                    .map_err(|fault| invalid(format!("output_schema is unusable: {fault}")))?,
            ),
            None => None,
        };
        let mut retries = Retries::new(RETRIES, timeout);
        let mut generated = self.generate(&mut call, &mut retries, pieces).await?;
        let mut object = read_object(schema.as_ref(), &generated).await?;
        if let Err(fault) = &object {
            self.budget.count(CallKind::Llm)?;
            let first_usage = generated.usage;
            ask_for_repair(&mut call.generation.messages, generated.message, fault);
            generated = self.generate(&mut call, &mut retries, pieces).await?;
            generated.usage = sum(first_usage, generated.usage);
            object = read_object(schema.as_ref(), &generated).await?;
        }
        let unfit = |fault| {
            CallError::upstream(
                None,
                format!("the model's reply does not fit the schema, even after a repair: {fault}"),
            )
        };
        let Generated { message, usage, finish_reason } = generated;
        tracing::Span::current()
            .record("gen_ai.usage.input_tokens", usage.prompt_tokens.map(i64::from))
            .record("gen_ai.usage.output_tokens", usage.completion_tokens.map(i64::from));
        Ok(Response {
            message,
            object: object.map_err(unfit)?,
            model: call.generation.model.to_string(),
            usage,
            finish_reason,
        })
    }

    /// One generation as the budget counts them, with its transport retries.
    async fn generate(
        &self,
        call: &mut Call,
        retries: &mut Retries,
        pieces: PieceSink<'_>,
    ) -> Result<Generated, CallError> {
        let provider = call.generation.model.provider;
        loop {
            self.access.backoff.wait(provider).await;
            let reservation = self.budget.reserve(estimate(call)).await?;
            call.generation.max_tokens = reservation.max_tokens;
            let (mut streamed, mut held_back) = (false, String::new());
            let mut scrub_and_pass = |piece: &str| {
                streamed |= !piece.is_empty();
                held_back.push_str(piece);
                self.scrub(&mut held_back);
                let undecided = [&self.secrets.scrubber, &self.access.provider_keys]
                    .map(|it| it.undecided_tail(&held_back));
                pieces(held_back.drain(..held_back.len() - undecided[0].max(undecided[1])).as_str())
            };
            let sink = call.streaming.then_some(&mut scrub_and_pass as PieceSink<'_>);
            let failure = match self.access.llm.generate(&call.generation, sink).await {
                Ok(generated) => {
                    reservation.settle(generated.usage, generated.message.size() as u64 / 4);
                    pieces(&held_back)?;
                    return self.check_generated(generated, call.generation.max_tokens);
                }
                Err(failure) => failure,
            };
            if streamed || matches!(failure.error, CallError::Interrupted(_)) {
                drop(reservation);
            } else {
                reservation.release();
            }
            let worth_waiting = failure.retry_after.is_none_or(|delay| delay <= SharedBackoff::LONGEST_PAUSE);
            let due = (failure.transient && worth_waiting && !streamed)
                .then(|| retries.next(failure.retry_after))
                .flatten();
            let asked = failure.retry_after.filter(|_| worth_waiting).map(|delay| Instant::now() + delay);
            if let Some(until) = due.or(asked).filter(|_| failure.error.status() == Some(429)) {
                self.access.backoff.pause(provider, until);
            }
            tokio::time::sleep_until(due.ok_or(failure.error)?).await;
        }
    }

    fn check_generated(&self, mut generated: Generated, max_tokens: u32) -> Result<Generated, CallError> {
        if generated.message.size() > MAX_PAYLOAD {
            return Err(too_large("the model's reply"));
        }
        for part in &mut generated.message.parts {
            match part {
                Part::Text(text) => self.scrub(text),
                Part::ToolCall(_) if generated.finish_reason == FinishReason::Length => {
                    let message =
                        format!("the model's tool call was cut off at {max_tokens} tokens; raise max_tokens");
                    return Err(CallError::upstream(None, message));
                }
                Part::ToolCall(call) => {
                    self.scrub(&mut call.arguments);
                    let unusable = |fault| {
                        CallError::upstream(
                            None,
                            format!("the model's call to {:?} {fault}", brief(&call.name)),
                        )
                    };
                    call.arguments = json::into_text(
                        json::parse_object(std::mem::take(&mut call.arguments)).map_err(unusable)?,
                    );
                }
                Part::Image(_) | Part::ToolResult(_) => {}
            }
        }
        Ok(generated)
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

/// Text takes about four bytes a token and at worst one. Providers scale an image to a few thousand tokens.
fn estimate(call: &Call) -> Estimate {
    const IMAGE_TOKENS: usize = 1600;
    const FRAMING_TOKENS: usize = 8;
    let Generation { messages, tools, output_schema, max_tokens, .. } = &call.generation;
    let texts = messages.iter().flat_map(Message::texts).chain(tools.iter().flat_map(|tool| tool.texts()));
    let bytes = texts.map(String::len).sum::<usize>()
        + output_schema.as_ref().map_or(0, |schema| schema.to_string().len());
    let other = messages
        .iter()
        .map(|message| FRAMING_TOKENS + message.images().count() * IMAGE_TOKENS)
        .sum::<usize>();
    Estimate {
        likely_prompt: (bytes / 4 + other) as u64,
        worst_prompt: (bytes + other * 4) as u64,
        max_tokens: *max_tokens,
        flexible: call.flexible,
    }
}

/// The inner error is one that the model might repair.
async fn read_object(
    schema: Option<&Schema>,
    generated: &Generated,
) -> Result<Result<Option<String>, String>, CallError> {
    let Some(schema) = schema.filter(|_| generated.message.tool_calls().next().is_none()) else {
        return Ok(Ok(None));
    };
    match generated.finish_reason {
        FinishReason::Length => {
            return Err(CallError::upstream(
                None,
                "the model's object was cut off by the token limit; raise max_tokens",
            ));
        }
        FinishReason::ContentFilter => {
            return Err(CallError::upstream(None, "the provider withheld the object: content filter"));
        }
        _ => {}
    }
    let text = generated.message.joined_text();
    Ok(match json::parse(json::unfenced(&text).to_owned()).map(json::into_text) {
        Ok(object) => schema.check(&object).await.map(|()| Some(object)),
        Err(fault) => Err(format!("it {fault}")),
    })
}

fn ask_for_repair(messages: &mut Vec<Message>, answer: Message, fault: &str) {
    // Some providers reject an empty turn.
    if !answer.joined_text().trim().is_empty() {
        messages.push(answer);
    }
    let request = format!(
        "That reply does not fit the required JSON Schema: {fault}\nReply with the corrected JSON and nothing else."
    );
    messages.push(Message::text(Role::User, request));
}

fn sum(first: Usage, second: Usage) -> Usage {
    let add = |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).reduce(u32::saturating_add);
    Usage {
        prompt_tokens: add(first.prompt_tokens, second.prompt_tokens),
        completion_tokens: add(first.completion_tokens, second.completion_tokens),
    }
}
