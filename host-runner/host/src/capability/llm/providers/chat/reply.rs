//! Replies in the Chat Completions format, with the liberties that compatible servers take.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::capability::llm::providers::fault::Fault;
use crate::capability::llm::providers::turn::{Turn, total};
use crate::capability::llm::providers::{Path, Plan, WireFormat};
use crate::capability::llm::types::{FinishReason, Usage};
use crate::world::CallError;

/// A whole reply, or one chunk of a stream. Large parts are boxed, since serde moves each several times.
#[derive(Deserialize)]
struct Completion<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Counts>,
    x_groq: Option<GroqExtras>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct GroqExtras {
    usage: Option<Counts>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    message: Option<Box<Delta<'a>>>,
    delta: Option<Box<Delta<'a>>>,
    finish_reason: Option<String>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    /// A string, or from Mistral a list of typed parts.
    content: Option<Value>,
    refusal: Option<String>,
    #[serde(borrow)]
    tool_calls: Option<Vec<CallDelta<'a>>>,
    reasoning_content: Option<String>,
    reasoning_details: Option<Vec<Map<String, Value>>>,
}

#[derive(Deserialize)]
struct CallDelta<'a> {
    index: Option<i64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    /// A string of JSON, though some servers send the object itself.
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(in crate::capability::llm::providers) struct Completions {
    /// Where each tool call is in the turn, in order.
    calls: Vec<usize>,
    latest_by_index: HashMap<i64, usize>,
    by_index_and_id: HashMap<(Option<i64>, String), usize>,
    thought_signatures: HashMap<usize, String>,
    reasoning_content: String,
    reasoning_details: Vec<Map<String, Value>>,
    refused: bool,
}

impl WireFormat for Completions {
    fn request(plan: &Plan<'_>) -> Result<(Path, Vec<u8>), CallError> {
        Ok((vec!["chat".into(), "completions".into()], super::request(plan)?))
    }

    fn read_whole(&mut self, json: &[u8], turn: &mut Turn<'_>) -> Result<(), Fault> {
        let choice = open(serde_json::from_slice(json)?, turn)?;
        let (message, finish_reason) =
            choice.map(|choice| (choice.message, choice.finish_reason)).unwrap_or_default();
        self.read_delta(
            *message.ok_or_else(|| Fault::Garbled("it holds no message".to_owned()))?,
            false,
            turn,
        )?;
        self.read_finish_reason(finish_reason, turn);
        Ok(())
    }

    fn read_event(&mut self, data: &str, turn: &mut Turn<'_>) -> Result<bool, Fault> {
        if data.trim() == "[DONE]" {
            return Ok(true);
        }
        if let Some(choice) = open(serde_json::from_str(data)?, turn)? {
            if let Some(delta) = choice.delta {
                self.read_delta(*delta, true, turn)?;
            }
            self.read_finish_reason(choice.finish_reason, turn);
        }
        Ok(false)
    }

    fn signature(mut self, turn: &Turn<'_>) -> Option<Value> {
        let mut proof = Map::new();
        if !self.reasoning_details.is_empty() {
            proof.insert("details".to_owned(), self.reasoning_details.into());
        }
        if !self.reasoning_content.is_empty() && turn.has_calls() {
            proof.insert("content".to_owned(), self.reasoning_content.into());
        }
        if !self.thought_signatures.is_empty() {
            let in_order = self.calls.iter().map(|call| json!(self.thought_signatures.remove(call)));
            proof.insert("thought_signatures".to_owned(), in_order.collect());
        }
        (!proof.is_empty()).then(|| proof.into())
    }
}

/// Takes the usage and any error from a completion, and gives its choice.
fn open<'a>(completion: Completion<'a>, turn: &mut Turn<'_>) -> Result<Option<Choice<'a>>, Fault> {
    let (groq_usage, groq_error) =
        completion.x_groq.map(|extras| (extras.usage, extras.error)).unwrap_or_default();
    let mut choice = completion.choices.into_iter().flatten().next();
    if let Some(error) = completion.error.or(groq_error).or_else(|| choice.as_mut()?.error.take()) {
        return Err(Fault::Reported(*error));
    }
    if let Some(counts) = completion.usage.or(groq_usage) {
        // Some servers count reasoning only in the total.
        let beyond_prompt =
            counts.total_tokens.zip(counts.prompt_tokens).and_then(|(all, prompt)| all.checked_sub(prompt));
        turn.usage = Usage {
            prompt_tokens: total([counts.prompt_tokens]).or(turn.usage.prompt_tokens),
            completion_tokens: total([counts.completion_tokens.max(beyond_prompt)])
                .or(turn.usage.completion_tokens),
        };
    }
    Ok(choice)
}

impl Completions {
    fn read_finish_reason(&self, reason: Option<String>, turn: &mut Turn<'_>) {
        turn.finish_reason = Some(match reason.as_deref() {
            None | Some("") => return,
            _ if self.refused => FinishReason::ContentFilter,
            Some("stop" | "eos") => FinishReason::Stop,
            Some("length" | "model_length") => FinishReason::Length,
            Some("tool_calls" | "function_call") => FinishReason::ToolCalls,
            Some("content_filter") => FinishReason::ContentFilter,
            Some("error") => FinishReason::Error,
            Some(_) => FinishReason::Other,
        });
    }

    fn read_delta(&mut self, delta: Delta<'_>, streamed: bool, turn: &mut Turn<'_>) -> Result<(), Fault> {
        match delta.content {
            None => {}
            Some(Value::String(text)) => turn.add_text(text)?,
            Some(Value::Array(parts)) => {
                turn.add_text(parts.iter().filter_map(|part| part.get("text")?.as_str()).collect())?
            }
            Some(_) => return Err(Fault::Garbled("its content is not text".to_owned())),
        }
        if let Some(refusal) = delta.refusal.filter(|refusal| !refusal.is_empty()) {
            self.refused = true;
            turn.add_text(refusal)?;
        }
        if let Some(reasoning) = delta.reasoning_content {
            turn.hold(reasoning.len())?;
            self.reasoning_content.push_str(&reasoning);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            self.read_detail(detail, streamed, turn)?;
        }
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.read_call(call, streamed, turn))
    }

    /// Joins the streamed fragments of a block of reasoning, since its signature covers the whole.
    fn read_detail(
        &mut self,
        detail: Map<String, Value>,
        streamed: bool,
        turn: &mut Turn<'_>,
    ) -> Result<(), Fault> {
        let continued = self.reasoning_details.last_mut().filter(|last| {
            let in_fragments = detail
                .get("type")
                .is_some_and(|kind| kind == "reasoning.text" || kind == "reasoning.summary");
            let signed =
                last.get("signature").and_then(Value::as_str).is_some_and(|signature| !signature.is_empty());
            streamed
                && in_fragments
                && !signed
                && ["type", "index"].iter().all(|&field| last.get(field) == detail.get(field))
        });
        let Some(last) = continued else {
            turn.hold(
                detail.iter().map(|(name, value)| field_size(name, value)).sum::<usize>()
                    + size_of::<Value>(),
            )?;
            self.reasoning_details.push(detail);
            return Ok(());
        };
        for (name, value) in detail {
            match (last.get_mut(&name), value) {
                (Some(Value::String(earlier)), Value::String(more))
                    if name == "text" || name == "summary" =>
                {
                    turn.hold(more.len())?;
                    earlier.push_str(&more);
                }
                (Some(earlier), value) if value.is_null() || *earlier == value => {}
                (_, value) => {
                    turn.hold(field_size(&name, &value))?;
                    last.insert(name, value);
                }
            }
        }
        Ok(())
    }

    fn read_call(&mut self, delta: CallDelta<'_>, streamed: bool, turn: &mut Turn<'_>) -> Result<(), Fault> {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.unwrap_or_default(), function.name.unwrap_or_default());
        let arguments = match function.arguments.map(RawValue::get) {
            Some(string) if string.starts_with('"') => serde_json::from_str(string)?,
            other => other.unwrap_or_default().to_owned(),
        };
        let key = (delta.index, id);
        let call = match self.continued_call(&key, &name, &arguments, turn).filter(|_| streamed) {
            Some(call) => {
                if let Some(unnamed) = turn.call(call).filter(|call| call.name.is_empty()) {
                    unnamed.name.clone_from(&name);
                    turn.hold(name.len())?;
                }
                call
            }
            None => {
                let call = turn.add_call(key.1.clone(), name)?;
                self.calls.push(call);
                self.latest_by_index.extend(key.0.map(|index| (index, call)));
                self.by_index_and_id.insert(key, call);
                call
            }
        };
        if let Some(thought) = delta
            .extra_content
            .as_ref()
            .and_then(|extra| extra.pointer("/google/thought_signature")?.as_str())
        {
            turn.hold(thought.len())?;
            self.thought_signatures.insert(call, thought.to_owned());
        }
        turn.add_arguments(call, &arguments)
    }

    /// The call that a fragment belongs to. Servers leave out, repeat or skip `index`, so ids and names count too.
    fn continued_call(
        &self,
        key: &(Option<i64>, String),
        name: &str,
        arguments: &str,
        turn: &mut Turn<'_>,
    ) -> Option<usize> {
        let (index, id) = key;
        let latest = self.calls.last();
        let at_index = index.map_or(latest, |index| self.latest_by_index.get(&index));
        let call = *match (id.is_empty(), name.is_empty()) {
            (true, true) => at_index.or(latest),
            (true, false) => at_index,
            (false, true) => self.by_index_and_id.get(key).or(at_index),
            (false, false) => self.by_index_and_id.get(key),
        }?;
        let earlier = turn.call(call)?;
        let starts_another =
            earlier.name != name || (earlier.arguments.ends_with('}') && arguments.starts_with('{'));
        (name.is_empty() || earlier.name.is_empty() || !starts_another).then_some(call)
    }
}

fn field_size(name: &str, value: &Value) -> usize {
    size_of::<(String, Value)>()
        + name.len()
        + value.as_str().map_or_else(|| value.to_string().len(), str::len)
}
