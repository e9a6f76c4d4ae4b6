//! The model's turn, gathered from a whole reply or from the events of a stream.

use std::collections::HashSet;

use super::fault::Fault;
use crate::MAX_PAYLOAD;
use crate::capability::llm::backend::{Generated, Generation, PieceSink};
use crate::capability::llm::types::{FinishReason, Message, Part, Role, ToolCall, Usage};

pub(super) struct Turn<'a> {
    pub(super) usage: Usage,
    /// Until there is one, the turn is not whole.
    pub(super) finish_reason: Option<FinishReason>,
    parts: Vec<Part>,
    text_is_open: bool,
    held_bytes: usize,
    /// The turn's place in its conversation, which keeps made-up ids apart.
    position: usize,
    pieces: Option<PieceSink<'a>>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(generation: &Generation, pieces: Option<PieceSink<'a>>) -> Self {
        let position = generation.messages.len();
        Self {
            usage: Usage::default(),
            finish_reason: None,
            parts: Vec::new(),
            text_is_open: false,
            held_bytes: 0,
            position,
            pieces,
        }
    }

    /// Counts memory that is kept until the turn ends.
    pub(super) fn hold(&mut self, bytes: usize) -> Result<(), Fault> {
        self.held_bytes += bytes;
        if self.held_bytes > MAX_PAYLOAD { Err(Fault::TooLarge(MAX_PAYLOAD)) } else { Ok(()) }
    }

    pub(super) fn add_text(&mut self, text: String) -> Result<(), Fault> {
        if text.is_empty() {
            return Ok(());
        }
        self.hold(text.len())?;
        if let Some(pieces) = &mut self.pieces {
            pieces(&text).map_err(Fault::Sink)?;
        }
        match self.parts.last_mut() {
            Some(Part::Text(earlier)) if self.text_is_open => earlier.push_str(&text),
            _ => self.parts.push(Part::Text(text)),
        }
        self.text_is_open = true;
        Ok(())
    }

    /// Makes later text start a new part, and gives the index of the next part.
    pub(super) fn boundary(&mut self) -> usize {
        self.text_is_open = false;
        self.parts.len()
    }

    /// Starts a tool call, and gives its index.
    pub(super) fn add_call(&mut self, id: String, name: String) -> Result<usize, Fault> {
        self.hold(size_of::<Part>() + id.len() + name.len())?;
        let index = self.boundary();
        self.parts.push(Part::ToolCall(ToolCall { id, name, arguments: String::new() }));
        Ok(index)
    }

    pub(super) fn call(&mut self, index: usize) -> Option<&mut ToolCall> {
        if let Part::ToolCall(call) = self.parts.get_mut(index)? { Some(call) } else { None }
    }

    pub(super) fn add_arguments(&mut self, index: usize, arguments: &str) -> Result<(), Fault> {
        self.hold(arguments.len())?;
        if let Some(call) = self.call(index) {
            call.arguments.push_str(arguments);
        }
        Ok(())
    }

    pub(super) fn has_calls(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::ToolCall(_)))
    }

    pub(super) fn finish(mut self, signature: Option<String>) -> Generated {
        let finish_reason = match self.finish_reason.unwrap_or(FinishReason::Other) {
            FinishReason::Stop if self.has_calls() => FinishReason::ToolCalls,
            reason => reason,
        };
        let mut ids = HashSet::new();
        for (index, part) in self.parts.iter_mut().enumerate() {
            let Part::ToolCall(call) = part else { continue };
            if call.id.is_empty() || !ids.insert(call.id.clone()) {
                call.id = format!("call_{}_{index}", self.position);
            }
            // A tool without parameters gets no arguments at all; so does a call that was cut short.
            if call.arguments.trim().is_empty() && finish_reason != FinishReason::Length {
                call.arguments = "{}".to_owned();
            }
        }
        Generated {
            message: Message { role: Role::Assistant, parts: self.parts, signature },
            usage: self.usage,
            finish_reason,
        }
    }
}

/// The sum of the counts that a provider gave, if it gave any.
pub(super) fn total<const N: usize>(counts: [Option<u64>; N]) -> Option<u32> {
    counts.into_iter().flatten().reduce(u64::saturating_add).map(|sum| sum.try_into().unwrap_or(u32::MAX))
}
