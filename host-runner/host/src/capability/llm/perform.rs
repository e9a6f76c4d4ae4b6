//! Generations: reserving tokens, retrying, and checking and repairing objects.

use tokio::time::Instant;
use tracing::Span;

use super::admit::Call;
use super::backend::{Generated, PieceSink};
use super::estimate::estimate;
use super::types::{FinishReason, Message, Response, Role, Usage};
use super::{Llm, RateLimits, describe, is_distinctive};
use crate::budget::Budget;
use crate::capability::{CallContext, Capability, RunContext};
use crate::net::Retries;
use crate::schema::Schema;
use crate::secrets::Scrubber;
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
        // Now, since the call may yet fail.
        describe::record_usage(&Span::current(), generated.usage);
        generated = whole(generated, call.generation.max_tokens)?;
        let mut object = read_object(schema.as_ref(), &generated, run).await?;
        if let Err(fault) = &object {
            run.budget.count(Self::COUNTER)?;
            let first_usage = generated.usage;
            ask_for_repair(&mut call.generation.messages, generated.message, fault);
            generated = self.generate(call, &mut retries, &mut context).await?;
            generated.usage = sum(first_usage, generated.usage);
            describe::record_usage(&Span::current(), generated.usage);
            generated = whole(generated, call.generation.max_tokens)?;
            object = read_object(schema.as_ref(), &generated, run).await?;
        }
        let Generated { message, usage, finish_reason } = generated;
        let object = object.map_err(|fault| {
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
        let budget = &context.run.budget;
        let mut unsent = Unsent(Some(budget));
        loop {
            self.rate_limits.wait(&call.generation.model).await;
            let reservation = budget.reserve(estimate(call)).await?;
            unsent.0 = None;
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
                    return Ok(generated);
                }
                Err(failure) => failure,
            };
            let had_begun = streamed || matches!(failure.error, CallError::Interrupted(_));
            match failure.billed.or(had_begun.then(Usage::default)) {
                Some(reported) => {
                    describe::record_usage(&Span::current(), reported);
                    reservation.lose(reported);
                }
                None => reservation.release(),
            }
            let worth_waiting = failure.retry_after.is_none_or(|delay| delay <= RateLimits::LONGEST_PAUSE);
            let due = (failure.transient && worth_waiting && !streamed)
                .then(|| retries.next(failure.retry_after))
                .flatten();
            let asked = failure.retry_after.filter(|_| worth_waiting).map(|delay| Instant::now() + delay);
            if let Some(until) = due.or(asked).filter(|_| failure.error.status() == Some(429)) {
                self.rate_limits.pause(&call.generation.model, until);
            }
            tokio::time::sleep_until(due.ok_or_else(|| self.without_keys(failure.error))?).await;
        }
    }

    /// A refusal of a key may quote it. Here even a key that is an ordinary word is not to be shown.
    fn without_keys(&self, mut error: CallError) -> CallError {
        if matches!(error.status(), Some(401 | 403)) {
            let keys = self.backend.credentials().into_iter();
            Scrubber::new(keys.filter(|(_, key)| key.len() > 2 && !is_distinctive(key)))
                .clean(error.message_mut());
        }
        error
    }
}

/// Takes a generation out of the run's count of calls, unless it gets as far as its provider.
struct Unsent<'a>(Option<&'a Budget>);

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|budget| budget.uncount(Llm::COUNTER));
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
