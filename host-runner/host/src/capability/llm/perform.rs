//! Generations: reserving tokens, retrying, and checking and repairing objects.

use tokio::time::Instant;
use tracing::Span;

use super::admit::Call;
use super::backend::{Generated, Generation, PieceSink};
use super::types::{FinishReason, Message, Response, Role, Usage};
use super::{Llm, RateLimits, describe};
use crate::budget::Estimate;
use crate::capability::{CallContext, Capability, RunContext};
use crate::net::Retries;
use crate::schema::Schema;
use crate::world::CallError;
use crate::{MAX_PAYLOAD, json};

const RETRIES: u32 = 2;

impl Llm {
    pub(super) async fn answer(
        &self,
        call: &mut Call,
        mut context: CallContext<'_>,
    ) -> Result<Response, CallError> {
        let run = context.run;
        let schema = match call.generation.output_schema.clone() {
            Some(schema) => Some(
                Schema::compile(schema, run.cpu.clone())
                    .await
                    .map_err(|fault| CallError::invalid(format!("output_schema is unusable: {fault}")))?,
            ),
            None => None,
        };
        let mut retries = Retries::new(RETRIES, context.deadline);
        let mut generated = self.generate(call, &mut retries, &mut context).await?;
        let mut object = read_object(schema.as_ref(), &generated, run).await?;
        if let Err(fault) = &object {
            run.budget.count(Self::COUNTER)?;
            let first_usage = generated.usage;
            ask_for_repair(&mut call.generation.messages, generated.message, fault);
            generated = self.generate(call, &mut retries, &mut context).await?;
            generated.usage = sum(first_usage, generated.usage);
            object = read_object(schema.as_ref(), &generated, run).await?;
        }
        let Generated { message, usage, finish_reason } = generated;
        let object = object.map_err(|fault| {
            describe::record_usage(&Span::current(), usage);
            let message = format!("the model's reply does not fit the schema, even after a repair: {fault}");
            CallError::upstream(None, message)
        })?;
        Ok(Response { message, object, model: call.generation.model.text(), usage, finish_reason })
    }

    /// One generation as the budget counts them, with its transport retries.
    async fn generate(
        &self,
        call: &mut Call,
        retries: &mut Retries,
        context: &mut CallContext<'_>,
    ) -> Result<Generated, CallError> {
        let (provider, budget) = (call.generation.model.provider, &context.run.budget);
        loop {
            self.rate_limits.wait(provider).await;
            let reservation = budget.reserve(estimate(call)).await?;
            call.generation.max_tokens = reservation.max_tokens;
            let mut streamed = false;
            let mut pass = |piece: &str| {
                streamed |= !piece.is_empty();
                (context.pieces)(piece.as_bytes())
            };
            let sink = call.streaming.then_some(&mut pass as PieceSink<'_>);
            let failure = match self.backend.generate(&call.generation, sink).await {
                Ok(generated) => {
                    reservation.settle(generated.usage, generated.message.size() as u64 / 4);
                    return whole(generated, call.generation.max_tokens);
                }
                Err(failure) => failure,
            };
            if streamed || matches!(failure.error, CallError::Interrupted(_)) {
                drop(reservation);
            } else {
                reservation.release();
            }
            let worth_waiting = failure.retry_after.is_none_or(|delay| delay <= RateLimits::LONGEST_PAUSE);
            let due = (failure.transient && worth_waiting && !streamed)
                .then(|| retries.next(failure.retry_after))
                .flatten();
            let asked = failure.retry_after.filter(|_| worth_waiting).map(|delay| Instant::now() + delay);
            if let Some(until) = due.or(asked).filter(|_| failure.error.status() == Some(429)) {
                self.rate_limits.pause(provider, until);
            }
            tokio::time::sleep_until(due.ok_or(failure.error)?).await;
        }
    }
}

/// Refuses a reply that is too large, or whose tool call is cut off.
fn whole(generated: Generated, max_tokens: u32) -> Result<Generated, CallError> {
    if generated.message.size() > MAX_PAYLOAD {
        return Err(CallError::too_large("the model's reply"));
    }
    if generated.finish_reason == FinishReason::Length && generated.message.tool_calls().next().is_some() {
        let message = format!("the model's tool call was cut off at {max_tokens} tokens; raise max_tokens");
        return Err(CallError::upstream(None, message));
    }
    Ok(generated)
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
    run: &RunContext,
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
    let mut text = generated.message.joined_text();
    run.scrub(&mut text);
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
