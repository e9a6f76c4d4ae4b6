//! Generations: reserving tokens, retrying, and checking and repairing objects.

mod admit;

use std::time::Duration;

use tokio::time::Instant;

use super::retry::Retries;
use super::schema::Schema;
use super::{Gateway, SharedBackoff, invalid, too_large};
use crate::backend::{Generated, Generation, PieceSink};
use crate::budget::Estimate;
use crate::protocol::llm::{FinishReason, Message, Part, Response, Role, Usage};
use crate::protocol::{CallError, CallKind};
use crate::text::brief;
use crate::{MAX_PAYLOAD, json};

const RETRIES: u32 = 2;

pub(super) struct Call {
    pub generation: Generation,
    streaming: bool,
    /// Whether nobody chose `max_tokens`.
    flexible: bool,
}

impl Gateway {
    pub(super) async fn perform_llm(
        &self,
        call: &mut Call,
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
        let mut generated = self.generate(call, &mut retries, pieces).await?;
        let mut object = read_object(schema.as_ref(), &generated).await?;
        if let Err(fault) = &object {
            self.budget.count(CallKind::Llm)?;
            let first_usage = generated.usage;
            ask_for_repair(&mut call.generation.messages, generated.message, fault);
            generated = self.generate(call, &mut retries, pieces).await?;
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
            model: call.generation.model.text(),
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
                    call.arguments =
                        json::checked_object(std::mem::take(&mut call.arguments)).map_err(unusable)?;
                }
                Part::Image(_) | Part::ToolResult(_) => {}
            }
        }
        Ok(generated)
    }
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
    Ok(match json::checked(json::unfenced(&text).to_owned()) {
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
