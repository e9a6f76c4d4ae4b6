//! What happened when, from a journal's entries. Times are microseconds since the run started, and every text
//! may be the guest's.

use std::collections::HashMap;

use indicatif::HumanBytes;
use islet_host::journal::{Entry, Recording};
use islet_host::protocol::llm::{self, FinishReason, Message, Part};
use islet_host::protocol::{Reply, tools};
use islet_host::{Event, Outcome, Usage};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::output::counted;
use crate::terminal;

pub struct Timeline {
    pub agent: String,
    pub started: Option<Timestamp>,
    pub prompt: String,
    pub rows: Vec<Row>,
    pub length: u64,
    /// The most calls that were in flight together.
    pub overlap: usize,
    /// The models that answered, in order of first use.
    pub models: Vec<String>,
    pub usage: Usage,
    /// Absent if the run was killed.
    pub outcome: Option<Outcome>,
}

pub enum Row {
    Call(Call),
    /// One event, or an unbroken series of one custom type, as from a stream that is passed on.
    Events {
        kind: String,
        text: String,
        times: Vec<u64>,
    },
}

pub struct Call {
    pub id: u32,
    pub kind: Kind,
    pub label: String,
    pub start: u64,
    pub first_piece: Option<u64>,
    pub end: Option<u64>,
    pub ending: Ending,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Llm,
    Http,
    Tool,
}

pub enum Ending {
    Unfinished,
    Cancelled,
    Replied(String),
    /// A reply that reports a failure or is cut short.
    Doubtful(String),
    Failed {
        kind: String,
        message: String,
    },
}

/// The parts of a request that name it.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Llm { messages: Vec<Message> },
    Http { method: String, url: String },
    Tool { name: String, arguments: Box<RawValue> },
    ToolList {},
}

impl Timeline {
    pub fn of(Recording { header, entries }: &Recording) -> Self {
        let mut timeline = Self {
            agent: header.agent.clone(),
            started: Timestamp::from_microsecond(header.started).ok(),
            prompt: header.input.as_ref().map(|input| input.prompt.clone()).unwrap_or_default(),
            rows: Vec::new(),
            length: 0,
            overlap: 0,
            models: Vec::new(),
            usage: Usage::default(),
            outcome: None,
        };
        // The row of each call in flight.
        let mut open = HashMap::new();
        for entry in entries {
            let at = timeline.take(entry, &mut open);
            timeline.length = timeline.length.max(at);
        }
        if timeline.outcome.is_some() {
            for row in open.into_values() {
                timeline.finish(Some(row), timeline.length, Ending::Cancelled);
            }
        }
        timeline
    }

    /// Gives the entry's time.
    fn take(&mut self, entry: &Entry<'_>, open: &mut HashMap<u32, usize>) -> u64 {
        match *entry {
            Entry::Start { at, call, ref request } => {
                open.insert(call, self.rows.len());
                self.overlap = self.overlap.max(open.len());
                let (kind, label) = describe_request(request);
                let ending = Ending::Unfinished;
                self.rows.push(Row::Call(Call {
                    id: call,
                    kind,
                    label,
                    start: at,
                    first_piece: None,
                    end: None,
                    ending,
                }));
                at
            }
            Entry::Piece { at, call, .. } => {
                if let Some(call) = self.call(open.get(&call).copied()) {
                    call.first_piece.get_or_insert(at);
                }
                at
            }
            Entry::Reply { at, call, ref reply } => {
                if let Reply::Llm(llm::Response { model, .. }) = &**reply
                    && self.models.len() < MAX_MODELS
                    && !self.models.contains(model)
                {
                    self.models.push(model.clone());
                }
                self.finish(open.remove(&call), at, describe_reply(reply))
            }
            Entry::Error { at, call, ref error } => {
                let status = error.status().map(|status| format!(" {status}")).unwrap_or_default();
                let kind = format!("{}{status}", error.kind());
                self.finish(
                    open.remove(&call),
                    at,
                    Ending::Failed { kind, message: error.message().to_owned() },
                )
            }
            Entry::Cancel { at, call } => self.finish(open.remove(&call), at, Ending::Cancelled),
            Entry::Event { at, ref event } => {
                self.add_event(event, at);
                at
            }
            Entry::Usage(usage) => {
                self.usage = usage;
                0
            }
            Entry::End { at, ref outcome } => {
                self.usage = outcome.usage;
                self.outcome = Some(outcome.clone().into_owned());
                at
            }
            Entry::Clock(at) | Entry::Wake { at, .. } => at,
            Entry::IsletJournal(_) => 0,
        }
    }

    fn call(&mut self, row: Option<usize>) -> Option<&mut Call> {
        match self.rows.get_mut(row?)? {
            Row::Call(call) => Some(call),
            Row::Events { .. } => None,
        }
    }

    fn finish(&mut self, row: Option<usize>, at: u64, ending: Ending) -> u64 {
        if let Some(call) = self.call(row) {
            (call.end, call.ending) = (Some(at), ending);
        }
        at
    }

    fn add_event(&mut self, event: &Event, at: u64) {
        let is_for_people = matches!(event.kind.as_str(), "data-tool-progress" | "data-intent");
        match self.rows.last_mut() {
            Some(Row::Events { kind, times, .. }) if *kind == event.kind && !is_for_people => times.push(at),
            _ => self.rows.push(Row::Events {
                kind: event.kind.clone(),
                text: terminal::describe(event),
                times: vec![at],
            }),
        }
    }
}

/// More would not fit on a line.
const MAX_MODELS: usize = 10;

fn describe_request(request: &RawValue) -> (Kind, String) {
    match serde_json::from_str(request.get()) {
        Ok(Request::Llm { messages }) => {
            (Kind::Llm, messages.last().map(describe_message).unwrap_or_default())
        }
        Ok(Request::Http { method, url }) => {
            (Kind::Http, format!("{method} {}", url.strip_prefix("https://").unwrap_or(&url)))
        }
        Ok(Request::Tool { name, arguments }) => (Kind::Tool, format!("{name} {arguments}")),
        Ok(Request::ToolList {}) => (Kind::Tool, "(list)".to_owned()),
        Err(_) => (Kind::Tool, format!("(unreadable) {request}")),
    }
}

fn describe_message(message: &Message) -> String {
    let parts = message.parts.iter().map(|part| match part {
        Part::Text(text) => text.clone(),
        Part::Image(image) => format!("({})", image.media_type),
        Part::ToolCall(call) => format!("(call of {})", call.name),
        Part::ToolResult(result) => format!("(result of {})", result.name),
    });
    parts.collect::<Vec<_>>().join(" ")
}

fn describe_reply(reply: &Reply) -> Ending {
    let size = |bytes: usize| HumanBytes(bytes as u64);
    match reply {
        Reply::Llm(response) => {
            let count =
                |tokens: Option<u32>| tokens.map_or_else(|| "?".to_owned(), |tokens| tokens.to_string());
            let llm::Usage { prompt_tokens, completion_tokens } = response.usage;
            let tokens = format!("{} → {} tokens", count(prompt_tokens), count(completion_tokens));
            match response.finish_reason {
                FinishReason::Length => Ending::Doubtful(format!("{tokens}, cut")),
                FinishReason::ContentFilter => Ending::Doubtful(format!("{tokens}, filtered")),
                FinishReason::Error => Ending::Doubtful(format!("{tokens}, error")),
                _ => Ending::Replied(tokens),
            }
        }
        Reply::Http(response) => {
            let summary = format!("{}, {}", response.status, size(response.body.len()));
            if response.status < 400 { Ending::Replied(summary) } else { Ending::Doubtful(summary) }
        }
        Reply::Tool(raw) => match tools::Reply::unwrap(raw.clone()) {
            reply if reply.is_error => Ending::Failed { kind: "tool error".to_owned(), message: reply.text },
            reply => Ending::Replied(size(reply.text.len()).to_string()),
        },
        Reply::ToolList(tools) => Ending::Replied(counted(tools.len() as u64, "tool")),
    }
}
