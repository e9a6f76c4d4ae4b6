//! What happened when, from a journal's entries. Times are microseconds since the run started, and every text
//! may be the guest's.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::{Entry, Header, Parent, Recording};
pub use crate::capability::Ending;
use crate::capability::{KINDS, Reply};
use crate::{Event, Outcome, Usage};

/// More would not fit on a line.
const MAX_MODELS: usize = 10;

/// One run, as `islet trace` draws it.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    /// The agent's id.
    pub agent: String,
    /// Microseconds since 1970.
    pub started: i64,
    /// The run that called this one.
    pub parent: Option<Parent>,
    /// Empty for a durable run, whose journal holds none.
    pub prompt: String,
    /// In the order that they began.
    pub rows: Vec<Row>,
    /// The time of the last entry.
    pub length: u64,
    /// The most calls that were in flight together.
    pub overlap: usize,
    /// The models that answered, in order of first use.
    pub models: Vec<String>,
    /// What the run spent.
    pub usage: Usage,
    /// What its generations cost, as far as their prices are known.
    pub dollars: Option<f64>,
    /// Whether the journal ends with the run suspended.
    pub is_suspended: bool,
    /// Absent if the run was killed, or has not ended.
    pub outcome: Option<Outcome>,
}

/// One line of a [`Timeline`].
#[derive(Debug, Clone)]
pub enum Row {
    /// One call.
    Call(Call),
    /// One event, or an unbroken series of one custom type, as from a stream that is passed on.
    Events {
        /// Their type.
        kind: String,
        /// The first, in words.
        text: String,
        /// When each was sent.
        times: Vec<u64>,
    },
}

/// One call, from its start to its end.
#[derive(Debug, Clone)]
pub struct Call {
    /// Its number in the journal.
    pub id: u32,
    /// One of [`labels`], or `?` if the request cannot be read.
    pub capability: &'static str,
    /// What it asked.
    pub label: String,
    /// When the guest started it.
    pub start: u64,
    /// When its stream began, if it has one.
    pub first_piece: Option<u64>,
    /// When it ended, if it did.
    pub end: Option<u64>,
    /// How.
    pub ending: Ending,
}

/// The word for each capability in a timeline, always in the same order. Some capabilities share one.
pub fn labels() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.label)
}

impl Timeline {
    /// Any entries make a timeline, whether or not they make sense.
    pub fn of(Recording { header, entries }: &Recording) -> Self {
        let Header { agent, started, input, parent, .. } = header;
        let mut timeline = Self {
            agent: agent.clone(),
            started: *started,
            parent: parent.clone(),
            prompt: input.as_ref().map(|input| input.prompt.clone()).unwrap_or_default(),
            is_suspended: matches!(entries.last(), Some(Entry::Suspend { .. })),
            ..Self::default()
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
            Entry::Start { at, call, ref request, ref wait, .. } => {
                open.insert(call, self.rows.len());
                self.overlap = self.overlap.max(open.len());
                let (capability, label) = describe_request(request);
                let ending = if wait.is_some() { Ending::Waiting } else { Ending::Unfinished };
                self.rows.push(Row::Call(Call {
                    id: call,
                    capability,
                    label,
                    start: at,
                    first_piece: None,
                    end: None,
                    ending,
                }));
                at
            }
            Entry::Answer { at, call, .. } => {
                if let Some(call) = self.call(open.get(&call).copied()) {
                    call.ending = Ending::Unfinished;
                }
                at
            }
            Entry::Piece { at, call, .. } => {
                if let Some(call) = self.call(open.get(&call).copied()) {
                    call.first_piece.get_or_insert(at);
                }
                at
            }
            Entry::Reply { at, call, ref reply } => {
                if let Reply::Llm(response) = &**reply
                    && self.models.len() < MAX_MODELS
                    && !self.models.contains(&response.model)
                {
                    self.models.push(response.model.clone());
                }
                self.finish(open.remove(&call), at, reply.describe())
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
            Entry::Cost(ref cost) => {
                self.dollars = self.dollars.into_iter().chain(cost.dollars).reduce(|sum, more| sum + more);
                0
            }
            Entry::End { at, ref outcome } => {
                self.usage = outcome.usage;
                self.outcome = Some(outcome.clone().into_owned());
                at
            }
            Entry::Clock(at) | Entry::Wake { at, .. } | Entry::Suspend { at, .. } => at,
            Entry::IsletJournal(_) | Entry::Rewind { .. } => 0,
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
                text: event.describe(),
                times: vec![at],
            }),
        }
    }
}

fn describe_request(request: &RawValue) -> (&'static str, String) {
    let described = || {
        let members: HashMap<&str, &RawValue> = serde_json::from_str(request.get()).ok()?;
        let (kind, inner) = KINDS.iter().find_map(|kind| Some((kind, members.get(kind.key)?)))?;
        Some((kind.label, (kind.describe_request)(inner.get()).ok()?))
    };
    described().unwrap_or_else(|| ("?", format!("(unreadable) {request}")))
}
