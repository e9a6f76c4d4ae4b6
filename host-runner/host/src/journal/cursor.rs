//! One run's place in its journal: reading the past while there is some, and writing the present.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::future::Ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, Either};
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::call_form::{CallForm, changed_result, diverged};
use super::turns::{Item, Past, Started, Turn, Wake};
use super::{Entry, JournalSink, rewind};
use crate::failure::Origin;
use crate::{Event, Failure, FailureKind, Outcome, Usage};

/// Stops a guest that spins on the clock from filling a disk or a broker.
const MAX_ENTRIES: u32 = 2_000_000;

/// The first of January 2026.
const SIMULATED_START: Timestamp = Timestamp::constant(1_767_225_600, 0);
const SIMULATED_MICROS_PER_READING: u64 = 100;

pub(crate) type Stored = Either<BoxFuture<'static, Result<(), Failure>>, Ready<Result<(), Failure>>>;

pub(crate) struct Cursor {
    past: VecDeque<Turn>,
    unseen: Vec<(u32, Item)>,
    /// Whether the past is all that there is, so that nothing is written or sent.
    is_replay: bool,
    recorded_end: Option<Box<Outcome>>,
    sink: Option<Arc<dyn JournalSink>>,
    written: u32,
    /// The last usage that was read or written.
    usage: Usage,
    started: Timestamp,
    /// When this attempt began, and how many microseconds into the run that was.
    origin: (Instant, u64),
    /// Whether time passes only as the guest reads the clock or waits.
    is_simulated: bool,
    /// The latest time that the guest knows to have passed, so that its clock never goes back.
    latest: u64,
}

impl Cursor {
    pub fn new(started: Timestamp, sink: Option<Arc<dyn JournalSink>>) -> Self {
        let (past, usage, origin) = (VecDeque::new(), Usage::default(), (Instant::now(), 0));
        Self {
            past,
            unseen: Vec::new(),
            is_replay: false,
            recorded_end: None,
            sink,
            written: 0,
            usage,
            started,
            origin,
            is_simulated: false,
            latest: 0,
        }
    }

    /// With no journal, and a clock that reads the same on any day and machine.
    pub fn simulated() -> Self {
        Self { is_simulated: true, ..Self::new(SIMULATED_START, None) }
    }

    /// With no sink, the run may not go beyond `entries`.
    pub fn with_past(
        started: Timestamp,
        entries: Vec<Entry<'static>>,
        sink: Option<Arc<dyn JournalSink>>,
    ) -> Self {
        let mut entries = rewind::resolve(entries);
        if let Some((sink, point)) = sink.as_ref().and_then(|sink| Some((sink, rewind::due(&entries)?))) {
            // A sink that fails will fail the next write as well.
            let _ = sink.append(&point);
            entries.push(point);
            entries = rewind::resolve(entries);
        }
        let Past { turns, usage, end, last_wake, unseen } = Past::of(entries);
        let since_start = u64::try_from(Timestamp::now().as_microsecond() - started.as_microsecond());
        Self {
            past: turns,
            unseen,
            is_replay: sink.is_none(),
            recorded_end: end,
            usage,
            origin: (Instant::now(), since_start.unwrap_or(0).max(last_wake)),
            ..Self::new(started, sink)
        }
    }

    /// What an earlier attempt stored, and its guest did not live to see.
    pub fn take_unseen(&mut self) -> Vec<(u32, Item)> {
        std::mem::take(&mut self.unseen)
    }

    /// Whether calls are read from a journal or written to one.
    pub fn has_journal(&self) -> bool {
        self.sink.is_some() || !self.past.is_empty()
    }

    pub fn started(&self) -> Timestamp {
        self.started
    }

    pub fn recorded_usage(&self) -> Usage {
        self.usage
    }

    fn live_time(&self) -> u64 {
        if self.is_simulated {
            return self.latest.saturating_add(SIMULATED_MICROS_PER_READING);
        }
        self.origin.1.saturating_add(self.origin.0.elapsed().as_micros() as u64)
    }

    /// Whether what happens now has already happened in the journal.
    fn is_behind(&self) -> bool {
        self.is_replay || self.past.len() > 1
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

    /// Resolves once all that has been written so far is stored.
    pub fn stored(&self) -> Stored {
        match &self.sink {
            Some(sink) => Either::Left(sink.flush()),
            None => Either::Right(std::future::ready(Ok(()))),
        }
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
        Duration::from_micros(if self.is_simulated { 0 } else { at.saturating_sub(self.live_time()) })
    }

    /// Takes the journal's next call, which must be the one that is asked for. Gives `None` if the call is new.
    pub fn recorded_start(&mut self, call: u32, asked: &CallForm) -> Result<Option<Started>, Failure> {
        match self.past.front_mut().and_then(|turn| turn.starts.pop_front()) {
            Some(recorded) if recorded.form.is_met_by(asked) => Ok(Some(recorded)),
            Some(recorded) => {
                Err(diverged(&format!("call {call} differs"), Some(&recorded.form), Some(asked)))
            }
            None if self.is_behind() => {
                Err(diverged(&format!("the recording has no call {call} at this point"), None, Some(asked)))
            }
            None => Ok(None),
        }
    }

    pub fn start(
        &mut self,
        call: u32,
        form: CallForm,
        wait: Option<&RawValue>,
        repeatable: bool,
    ) -> Result<(), Failure> {
        let (CallForm { request, settings }, wait) = (form, wait.map(ToOwned::to_owned));
        self.write(|at| Entry::Start { at, call, request, settings, wait, repeatable })
    }

    pub fn cancel(&mut self, call: u32) -> Result<(), Failure> {
        if self.is_behind() { Ok(()) } else { self.write(|at| Entry::Cancel { at, call }) }
    }

    /// Notes an event, and says whether to send it: a resumed run has sent the ones in its journal.
    pub fn event(&mut self, event: &Event) -> Result<bool, Failure> {
        match self.past.front_mut() {
            _ if self.is_replay => Ok(true),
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
                Some(&recorded.form),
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
        if !self.is_replay {
            return Ok(None);
        }
        let ended = match self.recorded_end.take().map(|outcome| outcome.result) {
            Some(Err(failure)) if failure.kind.origin() == Origin::Host => return Err(failure),
            Some(_) => "the agent waits, where the recorded run had finished",
            None => "the recording ends here: its run was killed",
        };
        Err(Failure::new(FailureKind::Diverged, format!("replay stopped: {ended}")))
    }

    pub fn deliver(&mut self, call: u32, item: &Item) -> Result<(), Failure> {
        self.write(|at| match item {
            Item::Answer(answer) => Entry::Answer { at, call, answer: Cow::Borrowed(answer) },
            Item::Piece(data) => Entry::Piece { at, call, data: Cow::Borrowed(data) },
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

    /// Leaves the journal open for a later attempt.
    pub async fn suspend(&mut self, until: Option<u64>) -> Result<(), Failure> {
        self.write(|at| Entry::Suspend { at, until })?;
        self.stored().await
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
                Some(&recorded.form),
                None,
            ));
        }
        if let Some(recorded) = self.recorded_end.as_ref().filter(|_| self.is_replay) {
            outcome.usage = recorded.usage;
            if let Some(difference) = changed_result(recorded, &outcome) {
                tracing::warn!("{difference}");
            }
        }
        // The limit on entries must not keep out the one that says so.
        self.written = 0;
        let written = self.write(|at| Entry::End { at, outcome: Cow::Borrowed(&outcome) });
        match if written.is_ok() { self.stored().await } else { written } {
            Ok(()) => outcome,
            Err(failure) => Outcome { result: Err(failure), ..outcome },
        }
    }
}
