//! The one place through which a guest observes anything: replies, refusals, the order of completions,
//! time and randomness. Each is either read from the journal or written to it.

mod live;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use live::Outlet;
use live::{Attempt, Live};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;
use tokio_util::task::AbortOnDropHandle;

use crate::capacity::Charge;
use crate::cpu::CpuMeter;
use crate::journal::{Item, Tape};
use crate::protocol::{CallError, CallKind, Reply, Request};
use crate::reporter::Reporter;
use crate::{Event, Failure, FailureKind, Outcome, Success};

const MAX_OPEN_CALLS: usize = 10_000;
/// Refused calls cost no budget, so only this ends a flood of them.
const MAX_CALLS: u32 = 100_000;

pub(crate) struct Seam {
    pub reporter: Reporter,
    tape: Tape,
    live: Live,
    calls: BTreeMap<u32, OpenCall>,
    next_id: u32,
    seed: [u8; 32],
    random: Option<Box<ChaCha20Rng>>,
}

struct OpenCall {
    kind: CallKind,
    pieces: VecDeque<(String, Option<Charge>)>,
    has_streamed: bool,
    state: State,
}

enum State {
    /// Started by an earlier attempt or a recording. The request is kept in case the journal has no outcome.
    Journalled(Box<Request>),
    /// Dropping the handle cancels the work. There is none if the outcome was known at once.
    Running {
        _task: Option<AbortOnDropHandle<()>>,
    },
    Done {
        outcome: Result<Reply, CallError>,
        _held: Option<Charge>,
    },
}

impl OpenCall {
    fn is_done(&self) -> bool {
        matches!(self.state, State::Done { .. })
    }

    fn is_ready(&self) -> bool {
        self.is_done() || !self.pieces.is_empty()
    }

    fn receive(&mut self, item: Item, held: Option<Charge>) {
        match item {
            Item::Piece(text) => {
                self.has_streamed = true;
                self.pieces.push_back((text, held));
            }
            Item::Outcome(outcome) => self.state = State::Done { outcome, _held: held },
        }
    }
}

pub(crate) fn misuse(what: &str) -> Failure {
    Failure::new(FailureKind::Trap, format!("the agent broke the contract: {what}"))
}

impl Seam {
    /// With no outlet, every call is denied.
    pub fn new(tape: Tape, seed: [u8; 32], outlet: Option<Outlet>, reporter: Reporter) -> Self {
        let live = Live::new(outlet, tape.recorded_usage());
        Self { reporter, tape, live, calls: BTreeMap::new(), next_id: 0, seed, random: None }
    }

    pub fn cpu(&self) -> Arc<CpuMeter> {
        self.live.cpu.clone()
    }

    pub fn has_made_calls(&self) -> bool {
        self.next_id > 0
    }

    pub fn start(&mut self, request: Request) -> Result<u32, Failure> {
        if self.calls.len() >= MAX_OPEN_CALLS {
            return Err(Failure::new(
                FailureKind::Limit,
                format!("the agent holds over {MAX_OPEN_CALLS} unfinished calls"),
            ));
        }
        if self.next_id >= MAX_CALLS {
            return Err(Failure::new(
                FailureKind::Limit,
                format!("the agent started over {MAX_CALLS} calls"),
            ));
        }
        let (id, kind) = (self.next_id, request.kind());
        self.next_id += 1;
        let state = if self.tape.start(id, &request)? {
            State::Journalled(Box::new(request))
        } else {
            // After a crash, a start that was not stored would be taken for a call that was never sent.
            let stored = if request.is_repeatable() { None } else { self.tape.flush() };
            let task = self.live.launch(id, request, Attempt::First { stored }, &mut self.reporter);
            self.tape.usage(|| self.live.usage())?;
            State::Running { _task: task }
        };
        self.calls.insert(id, OpenCall { kind, pieces: VecDeque::new(), has_streamed: false, state });
        Ok(id)
    }

    /// Whether `id` is the one open call, and is really being made.
    pub fn is_making_only(&self, id: u32) -> bool {
        self.calls.len() == 1
            && matches!(self.calls.get(&id), Some(OpenCall { state: State::Running { _task: Some(_) }, .. }))
    }

    pub fn cancel(&mut self, id: u32) -> Result<(), Failure> {
        let was_running = self.calls.remove(&id).is_some_and(|call| !call.is_done());
        self.live.sweep(|id| self.calls.contains_key(&id));
        if was_running { self.tape.cancel(id) } else { Ok(()) }
    }

    /// The positions in `ids` of the calls that are ready, or none once `timeout` has passed.
    pub async fn wait(&mut self, ids: &[u32], timeout: Option<Duration>) -> Result<Vec<u32>, Failure> {
        if ids.is_empty() && timeout.is_none() {
            return Err(misuse("it waits for no calls and with no timeout, so nothing could wake it"));
        }
        let deadline = timeout.map(|timeout| self.tape.after(timeout));
        let mut timed_out = false;
        loop {
            let is_ready = |id: &u32| self.calls.get(id).is_some_and(OpenCall::is_ready);
            let ready: Vec<u32> =
                (0..).zip(ids).filter(|(_, id)| is_ready(id)).map(|(position, _)| position).collect();
            if timed_out || !ready.is_empty() {
                return Ok(ready);
            }
            timed_out = self.advance(deadline).await?;
        }
    }

    pub async fn next_piece(&mut self, id: u32) -> Result<Option<String>, Failure> {
        let call = self.advance_until(id, CallKind::Llm, OpenCall::is_ready).await?;
        Ok(call.pieces.pop_front().map(|(text, _)| text))
    }

    pub fn arrived_pieces(&mut self, id: u32) -> Result<Vec<String>, Failure> {
        Ok(self.call_of(id, CallKind::Llm)?.pieces.drain(..).map(|(text, _)| text).collect())
    }

    pub async fn finish(&mut self, id: u32, kind: CallKind) -> Result<Result<Reply, CallError>, Failure> {
        self.advance_until(id, kind, OpenCall::is_done).await?;
        match self.calls.remove(&id).map(|call| call.state) {
            Some(State::Done { outcome, .. }) => Ok(outcome),
            _ => Err(misuse("it finished a call twice")),
        }
    }

    async fn advance_until(
        &mut self,
        id: u32,
        kind: CallKind,
        reached: fn(&OpenCall) -> bool,
    ) -> Result<&mut OpenCall, Failure> {
        while !reached(self.call_of(id, kind)?) {
            self.advance(None).await?;
        }
        self.call_of(id, kind)
    }

    fn call_of(&mut self, id: u32, kind: CallKind) -> Result<&mut OpenCall, Failure> {
        let call = self.calls.get_mut(&id).filter(|call| call.kind == kind);
        call.ok_or_else(|| misuse("it passed a call to a capability that did not start it"))
    }

    /// Sleeps until the guest's clock reads `deadline`, in nanoseconds since 1970.
    pub async fn sleep_until(&mut self, deadline: u64) -> Result<(), Failure> {
        let deadline = deadline.saturating_sub(self.start_nanos()).div_ceil(1000);
        while !self.advance(Some(deadline)).await? {}
        Ok(())
    }

    /// Ends a turn: blocks until something arrives or the deadline passes, and says whether it passed.
    async fn advance(&mut self, deadline: Option<u64>) -> Result<bool, Failure> {
        let timed_out = match self.tape.recorded_wake()? {
            Some(wake) => {
                for (id, item) in wake.items {
                    self.calls.entry(id).and_modify(|call| call.receive(item, None));
                }
                wake.timed_out
            }
            None => self.advance_live(deadline).await?,
        };
        if let Some(deadline) = deadline.filter(|_| timed_out) {
            self.tape.reached(deadline);
        }
        Ok(timed_out && deadline.is_some())
    }

    async fn advance_live(&mut self, deadline: Option<u64>) -> Result<bool, Failure> {
        if self.live.take_first_turn() {
            self.resume_calls_in_flight();
            self.tape.usage(|| self.live.usage())?;
        }
        let deliveries = self.live.receive(deadline.map(|deadline| self.tape.time_until(deadline))).await;
        for delivery in deliveries {
            let Some(call) = self.calls.get_mut(&delivery.call) else { continue };
            if let Item::Outcome(Err(error)) = &delivery.item {
                self.reporter.failed_call(error);
            }
            self.tape.deliver(delivery.call, &delivery.item)?;
            call.receive(delivery.item, delivery.held);
        }
        // A steady stream of deliveries must not put off the deadline.
        let timed_out = deadline.is_some_and(|deadline| self.tape.time_until(deadline).is_zero());
        self.tape.usage(|| self.live.usage())?;
        self.tape.wake(timed_out)?;
        if let Some(stored) = self.tape.flush() {
            stored.await?;
        }
        Ok(timed_out)
    }

    fn resume_calls_in_flight(&mut self) {
        let unanswered = self.calls.iter_mut().filter(|(_, call)| matches!(call.state, State::Journalled(_)));
        for (&id, call) in unanswered {
            if let State::Journalled(request) =
                std::mem::replace(&mut call.state, State::Running { _task: None })
            {
                let attempt = match (call.has_streamed, request.is_repeatable()) {
                    (true, _) => Attempt::HalfRead,
                    // Counted at once, so that the count is in the journal before the next crash.
                    (false, true) => Attempt::First { stored: None },
                    (false, false) => Attempt::AfterCrash,
                };
                call.state =
                    State::Running { _task: self.live.launch(id, *request, attempt, &mut self.reporter) };
            }
        }
    }

    fn start_nanos(&self) -> u64 {
        u64::try_from(self.tape.started().as_nanosecond()).unwrap_or(0)
    }

    /// Nanoseconds since 1970. It never goes back, so it serves as the monotonic clock too.
    pub fn now(&mut self) -> Result<u64, Failure> {
        Ok(self.tape.read_clock()?.saturating_mul(1000).saturating_add(self.start_nanos()))
    }

    pub fn fill_random(&mut self, bytes: &mut [u8]) {
        self.random.get_or_insert_with(|| Box::new(ChaCha20Rng::from_seed(self.seed))).fill_bytes(bytes);
    }

    pub fn emit(&mut self, event: Event) -> Result<(), Failure> {
        self.reporter.count_event(&event)?;
        if self.tape.event(&event)? {
            self.reporter.send(event);
        }
        Ok(())
    }

    /// Cancels what is still in flight, and closes the journal.
    pub async fn end(mut self, result: Result<Success, Failure>) -> Outcome {
        self.calls.clear();
        self.reporter.flush_output();
        self.tape.end(Outcome { result, usage: self.live.usage() }).await
    }
}
