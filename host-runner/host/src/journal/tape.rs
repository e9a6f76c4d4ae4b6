//! One run's place in its journal: reading the past while there is some, and writing the present.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::entry::journal_form;
use super::{Entry, JournalSink};
use crate::protocol::{CallError, Reply, Request};
use crate::{Event, Failure, FailureKind, Outcome, Usage};

/// Stops a guest that spins on the clock from filling a disk or a broker.
const MAX_ENTRIES: u32 = 2_000_000;

/// Something that arrives for a call.
pub(crate) enum Item {
    Piece(String),
    Outcome(Result<Reply, CallError>),
}

/// The end of a recorded turn.
pub(crate) struct Wake {
    pub items: Vec<(u32, Item)>,
    pub timed_out: bool,
    at: u64,
}

#[derive(Default)]
struct Turn {
    starts: VecDeque<Box<RawValue>>,
    clocks: VecDeque<u64>,
    events: usize,
    /// Absent from the turn in which the journal ends.
    wake: Option<Wake>,
}

pub(crate) struct Tape {
    past: VecDeque<Turn>,
    /// Whether the past is all that there is, as in a replay.
    sealed: bool,
    recorded_end: Option<Box<Outcome>>,
    sink: Option<Arc<dyn JournalSink>>,
    written: u32,
    /// The last usage that was read or written.
    usage: Usage,
    started: Timestamp,
    /// When this attempt began, and how many microseconds into the run that was.
    origin: (Instant, u64),
    /// The latest time that the guest knows to have passed, so that its clock never goes back.
    latest: u64,
}

impl Tape {
    pub fn new(started: Timestamp, sink: Option<Arc<dyn JournalSink>>) -> Self {
        let (past, usage, origin) = (VecDeque::new(), Usage::default(), (Instant::now(), 0));
        Self { past, sealed: false, recorded_end: None, sink, written: 0, usage, started, origin, latest: 0 }
    }

    /// With no sink, the run may not go beyond `entries`.
    pub fn with_past(
        started: Timestamp,
        entries: Vec<Entry<'static>>,
        sink: Option<Arc<dyn JournalSink>>,
    ) -> Self {
        let mut tape = Self { sealed: sink.is_none(), ..Self::new(started, sink) };
        let (mut turn, mut items, mut last_wake) = (Turn::default(), Vec::new(), 0);
        for entry in entries {
            match entry {
                Entry::Start { request, .. } => turn.starts.push_back(request),
                Entry::Clock(at) => turn.clocks.push_back(at),
                Entry::Event { .. } => turn.events += 1,
                Entry::Piece { call, text, .. } => items.push((call, Item::Piece(text.into_owned()))),
                Entry::Reply { call, reply, .. } => items.push((call, Item::Outcome(Ok(reply.into_owned())))),
                Entry::Error { call, error, .. } => {
                    items.push((call, Item::Outcome(Err(error.into_owned()))))
                }
                Entry::Wake { at, timed_out } => {
                    turn.wake = Some(Wake { items: std::mem::take(&mut items), timed_out, at });
                    tape.past.push_back(std::mem::take(&mut turn));
                    last_wake = at;
                }
                Entry::Usage(usage) => tape.usage = usage,
                Entry::End { outcome, .. } => tape.recorded_end = Some(Box::new(outcome.into_owned())),
                Entry::IsletJournal(_) | Entry::Cancel { .. } => {}
            }
        }
        if !items.is_empty() {
            // The journal broke off between a reply and its wake. The reply is paid for, so it is delivered,
            // and the wake is written so that the next reader splits the turns here too.
            turn.wake = Some(Wake { items, timed_out: false, at: last_wake });
            tape.past.push_back(std::mem::take(&mut turn));
            let _ = tape.write(|_| Entry::Wake { at: last_wake, timed_out: false });
        }
        tape.past.push_back(turn);
        let since_start =
            u64::try_from(Timestamp::now().as_microsecond() - started.as_microsecond()).unwrap_or(0);
        tape.origin.1 = since_start.max(last_wake);
        tape
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }

    pub fn recorded_usage(&self) -> Usage {
        self.usage
    }

    fn live_time(&self) -> u64 {
        self.origin.1.saturating_add(self.origin.0.elapsed().as_micros() as u64)
    }

    /// Whether what happens now has already happened in the journal.
    fn is_behind(&self) -> bool {
        self.sealed || self.past.len() > 1
    }

    /// Builds the entry only if it is wanted.
    fn write<'a>(&mut self, entry: impl FnOnce(u64) -> Entry<'a>) -> Result<(), Failure> {
        let Some(sink) = &self.sink else { return Ok(()) };
        self.written += 1;
        if self.written > MAX_ENTRIES {
            return Err(Failure::new(
                FailureKind::Limit,
                format!("the run's journal is over {MAX_ENTRIES} entries"),
            ));
        }
        sink.append(&entry(self.live_time()))
    }

    pub fn flush(&self) -> Option<BoxFuture<'static, Result<(), Failure>>> {
        self.sink.as_ref().map(|sink| sink.flush())
    }

    /// Microseconds since the run started. An edited agent may read the clock more or less often than
    /// its recording did; that asks nothing of anyone, so it is not a divergence.
    pub fn read_clock(&mut self) -> Result<u64, Failure> {
        if let Some(recorded) = self.past.front_mut().and_then(|turn| turn.clocks.pop_front()) {
            self.latest = self.latest.max(recorded);
        } else if !self.is_behind() {
            let now = self.latest.max(self.live_time());
            self.latest = now;
            self.write(|_| Entry::Clock(now))?;
        }
        Ok(self.latest)
    }

    /// The time `delay` from now. A wait that a crash interrupted counts from when it first began.
    pub fn after(&self, delay: Duration) -> u64 {
        let now = if self.past.is_empty() { self.live_time() } else { self.latest };
        now.saturating_add(delay.as_micros() as u64)
    }

    pub fn time_until(&self, at: u64) -> Duration {
        Duration::from_micros(at.saturating_sub(self.live_time()))
    }

    /// Notes a call, and says whether the journal already held it.
    pub fn start(&mut self, call: u32, request: &Request) -> Result<bool, Failure> {
        if self.sink.is_none() && self.past.is_empty() {
            return Ok(false);
        }
        let asked = journal_form(request)?;
        match self.past.front_mut().and_then(|turn| turn.starts.pop_front()) {
            Some(recorded) if is_same(&recorded, &asked) => Ok(true),
            Some(recorded) => Err(diverged(&format!("call {call} differs"), Some(&recorded), Some(&asked))),
            None if self.is_behind() => {
                Err(diverged(&format!("the recording has no call {call} at this point"), None, Some(&asked)))
            }
            None => self.write(|at| Entry::Start { at, call, request: asked }).map(|()| false),
        }
    }

    pub fn cancel(&mut self, call: u32) -> Result<(), Failure> {
        if self.is_behind() { Ok(()) } else { self.write(|at| Entry::Cancel { at, call }) }
    }

    /// Notes an event, and says whether to send it: a resumed run has sent the ones in its journal.
    pub fn event(&mut self, event: &Event) -> Result<bool, Failure> {
        match self.past.front_mut() {
            _ if self.sealed => Ok(true),
            Some(turn) if turn.events > 0 => {
                turn.events -= 1;
                Ok(false)
            }
            _ => self.write(|at| Entry::Event { at, event: Cow::Borrowed(event) }).map(|()| true),
        }
    }

    pub fn usage(&mut self, current: impl FnOnce() -> Usage) -> Result<(), Failure> {
        let Some(usage) = self.sink.as_ref().map(|_| current()).filter(|usage| *usage != self.usage) else {
            return Ok(());
        };
        self.usage = usage;
        self.write(|_| Entry::Usage(usage))
    }

    fn check_turn_is_done(&self, instead: &str) -> Result<(), Failure> {
        match self.past.iter().take(1).flat_map(|turn| &turn.starts).next() {
            Some(recorded) => Err(diverged(
                &format!("the agent {instead} without making a recorded call"),
                Some(recorded),
                None,
            )),
            None => Ok(()),
        }
    }

    /// Ends the turn from the journal, or gives `None` once the run is live.
    pub fn recorded_wake(&mut self) -> Result<Option<Wake>, Failure> {
        self.check_turn_is_done("waits")?;
        if let Some(wake) = self.past.pop_front().and_then(|turn| turn.wake) {
            self.latest = self.latest.max(wake.at);
            return Ok(Some(wake));
        }
        if !self.sealed {
            return Ok(None);
        }
        let ended = match self.recorded_end.take().map(|outcome| outcome.result) {
            Some(Err(failure)) if failure.kind.exit_status() == 3 => return Err(failure),
            Some(_) => "the agent waits, where the recorded run had finished",
            None => "the recording ends here: its run was killed",
        };
        Err(Failure::new(FailureKind::Diverged, format!("replay stopped: {ended}")))
    }

    pub fn deliver(&mut self, call: u32, item: &Item) -> Result<(), Failure> {
        self.write(|at| match item {
            Item::Piece(text) => Entry::Piece { at, call, text: Cow::Borrowed(text) },
            Item::Outcome(Ok(reply)) => Entry::Reply { at, call, reply: Cow::Borrowed(reply) },
            Item::Outcome(Err(error)) => Entry::Error { at, call, error: Cow::Borrowed(error) },
        })
    }

    pub fn wake(&mut self, timed_out: bool) -> Result<(), Failure> {
        self.write(|at| Entry::Wake { at, timed_out })
    }

    /// Notes that a deadline has passed, so that the guest's next reading agrees.
    pub fn reached(&mut self, deadline: u64) {
        self.latest = self.latest.max(deadline);
    }

    /// Closes the journal with `outcome`, or replaces it if the run stopped short of its past.
    pub async fn end(&mut self, mut outcome: Outcome) -> Outcome {
        let unmade = self.past.iter().flat_map(|turn| &turn.starts).next();
        let by_choice =
            outcome.result.as_ref().err().is_none_or(|failure| failure.kind == FailureKind::Agent);
        if let Some(recorded) = unmade.filter(|_| by_choice) {
            let how = outcome
                .result
                .as_ref()
                .err()
                .map_or_else(|| "finished".to_owned(), |failure| format!("failed ({failure})"));
            outcome.result = Err(diverged(
                &format!("the agent {how} without making a recorded call"),
                Some(recorded),
                None,
            ));
        }
        if let Some(recorded) = self.recorded_end.as_ref().filter(|_| self.sealed) {
            outcome.usage = recorded.usage;
        }
        // The limit on entries must not keep out the one that says so.
        self.written = 0;
        let mut stored = self.write(|at| Entry::End { at, outcome: Cow::Borrowed(&outcome) });
        if let (Ok(()), Some(flush)) = (&stored, self.flush()) {
            stored = flush.await;
        }
        match stored {
            Ok(()) => outcome,
            Err(failure) => Outcome { result: Err(failure), ..outcome },
        }
    }
}

/// The same text, unless an editor has laid the recording out anew.
fn is_same(recorded: &RawValue, asked: &RawValue) -> bool {
    recorded.get() == asked.get() || tree(recorded).is_some_and(|recorded| Some(recorded) == tree(asked))
}

fn tree(request: &RawValue) -> Option<serde_json::Value> {
    serde_json::from_str(request.get()).ok()
}

fn diverged(what: &str, recorded: Option<&RawValue>, asked: Option<&RawValue>) -> Failure {
    let pretty = |request: &RawValue| {
        tree(request).map_or_else(|| request.get().to_owned(), |tree| format!("{tree:#}")) + "\n"
    };
    let [recorded, asked] = [recorded, asked].map(|request| request.map(pretty).unwrap_or_default());
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&recorded, &asked);
    let diff = diff.unified_diff().header("recorded", "asked now").to_string();
    let lines: Vec<_> = diff.lines().take(200).map(|line| crate::text::cut(line, 2000)).collect();
    Failure::new(FailureKind::Diverged, format!("replay diverged: {what}\n{}", lines.join("\n")))
}
