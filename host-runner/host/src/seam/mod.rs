//! The one place through which a guest observes anything: replies, refusals, the order of completions,
//! time and randomness. Each is either read from the journal or written to it.

mod inbox;
mod launch;
mod open_calls;
#[cfg(test)]
mod tests;
mod wait;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha20Rng;

use self::launch::{History, Launcher};
use self::open_calls::{OpenCall, OpenCalls, State};
pub(crate) use self::wait::Waitable;
use crate::capability::Capability;
use crate::capacity::Account;
use crate::cpu::CpuMeter;
use crate::journal::{CallForm, Cursor};
use crate::pipeline::RunAccess;
use crate::reporter::Reporter;
use crate::world::{CallError, Metadata};
use crate::{Attempt, Event, Failure, FailureKind, Outcome, Success, Suspension};

/// What a run makes its calls with. The default is for an agent that has yet to give its metadata.
#[derive(Default)]
pub(crate) struct Calling {
    pub metadata: Option<Arc<Metadata>>,
    /// Without it, every call that the journal does not answer is denied.
    pub access: Option<RunAccess>,
}

pub(crate) struct Seam {
    pub reporter: Reporter,
    journal: Cursor,
    metadata: Option<Arc<Metadata>>,
    calls: OpenCalls,
    launcher: Launcher,
    /// Whether the calls that the journal left in flight have been launched again.
    is_live: bool,
    longest_wait: Duration,
    suspension: Option<Box<Suspension>>,
    /// Set while the clock stands still, to its one reading if there has been one.
    held_clock: Option<Option<u64>>,
    seed: [u8; 32],
    random: Option<Box<ChaCha20Rng>>,
}

pub(crate) fn misuse(what: &str) -> Failure {
    Failure::new(FailureKind::Trap, format!("the agent broke the contract: {what}"))
}

impl Seam {
    pub fn new(
        journal: Cursor,
        seed: [u8; 32],
        calling: Calling,
        reporter: Reporter,
        account: Arc<Account>,
    ) -> Self {
        Self {
            launcher: Launcher::new(calling.access, account, journal.recorded_usage()),
            metadata: calling.metadata,
            calls: OpenCalls::default(),
            is_live: false,
            longest_wait: Duration::MAX,
            suspension: None,
            held_clock: None,
            random: None,
            reporter,
            journal,
            seed,
        }
    }

    /// Lets the run end as suspended, once it would do nothing but wait for longer than this.
    pub fn suspend_after(&mut self, longest_wait: Duration) {
        self.longest_wait = longest_wait;
    }

    pub fn cpu(&self) -> Arc<CpuMeter> {
        self.launcher.cpu.clone()
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.launcher.account
    }

    pub fn has_made_calls(&self) -> bool {
        self.calls.has_had_any()
    }

    /// Whether `id` is the one open call, and is really being made.
    pub fn is_making_only(&self, id: u32) -> bool {
        self.calls.is_making_only(id)
    }

    pub fn start<C: Capability>(&mut self, request: C::Request) -> Result<u32, Failure> {
        let id = self.calls.next_id()?;
        let form = self.journal.has_journal().then(|| CallForm::of::<C>(&request, self.metadata.as_deref()));
        let form = form.transpose()?;
        let recorded = form.as_ref().map(|form| self.journal.recorded_start(id, form)).transpose()?.flatten();
        let state = match recorded {
            Some(started) => {
                let history = if started.waits { History::Waiting } else { History::MaybeSent(None) };
                State::journalled::<C>(history, request)
            }
            None => self.start_live::<C>(id, request, form)?,
        };
        self.calls.insert(id, OpenCall::new(C::KEY, state));
        Ok(id)
    }

    fn start_live<C: Capability>(
        &mut self,
        id: u32,
        request: C::Request,
        form: Option<CallForm>,
    ) -> Result<State, Failure> {
        let is_repeatable = C::is_repeatable(&request);
        let admitted = self.launcher.admit::<C>(request, History::New);
        if let Some(form) = form {
            let wait = admitted.as_ref().ok().and_then(|call| call.waits_for());
            self.journal.start(id, form, wait, is_repeatable || admitted.is_err())?;
        }
        self.journal.usage(|| self.launcher.usage())?;
        // After a crash, a start that was not stored would be taken for a call that was never sent.
        let stored = (!is_repeatable).then(|| self.journal.stored());
        Ok(State::Running(self.launcher.launch(id, admitted, stored, &mut self.reporter)))
    }

    pub fn cancel(&mut self, id: u32) -> Result<(), Failure> {
        let was_running = self.calls.remove(id).is_some_and(|call| !call.is_done());
        self.launcher.sweep(|id| self.calls.contains(id));
        if was_running { self.journal.cancel(id) } else { Ok(()) }
    }

    /// Gives `None` once the stream is over.
    pub async fn next_piece<C: Capability>(&mut self, id: u32) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.wait_for_call(id, C::KEY, OpenCall::is_ready).await?.take_pieces().next())
    }

    pub fn arrived_pieces<C: Capability>(
        &mut self,
        id: u32,
    ) -> Result<impl Iterator<Item = Vec<u8>>, Failure> {
        Ok(self.calls.of_capability(id, C::KEY)?.take_pieces())
    }

    pub async fn finish<C: Capability>(&mut self, id: u32) -> Result<Result<C::Reply, CallError>, Failure> {
        self.wait_for_call(id, C::KEY, OpenCall::is_done).await?;
        let outcome = self.calls.remove(id).and_then(OpenCall::into_outcome);
        let mismatched =
            || Failure::new(FailureKind::Diverged, "the journal holds a reply of another kind than its call");
        match outcome.ok_or_else(|| misuse("it finished a call twice"))? {
            Ok(reply) => C::unwrap(reply).map(Ok).ok_or_else(mismatched),
            Err(error) => Ok(Err(error)),
        }
    }

    fn start_nanos(&self) -> u64 {
        u64::try_from(self.journal.started().as_nanosecond()).unwrap_or(0)
    }

    /// Nanoseconds since 1970. It never goes back, so it serves as the monotonic clock too.
    pub fn now(&mut self) -> Result<u64, Failure> {
        let reading = self.held_clock.flatten().map_or_else(|| self.journal.read_clock(), Ok)?;
        self.held_clock = self.held_clock.map(|_| Some(reading));
        Ok(reading.saturating_mul(1000).saturating_add(self.start_nanos()))
    }

    /// While the clock is held, all readings of it are one.
    pub fn hold_clock(&mut self, is_held: bool) {
        self.held_clock = is_held.then_some(None);
    }

    pub fn fill_random(&mut self, bytes: &mut [u8]) {
        self.random.get_or_insert_with(|| Box::new(ChaCha20Rng::from_seed(self.seed))).fill_bytes(bytes);
    }

    pub fn emit(&mut self, event: Event) -> Result<(), Failure> {
        self.reporter.count_event(&event)?;
        if self.journal.event(&event)? {
            self.reporter.send(event);
        }
        Ok(())
    }

    /// Ends an attempt whose guest was stopped wherever it stood. Its calls in flight get until the run is cancelled
    /// to reach the journal, so that the next attempt need not repeat them or doubt them.
    pub async fn hand_back(mut self) -> Attempt {
        let control = self.account().control().clone();
        let settled = async {
            while self.calls.has_any_in_flight() {
                tokio::select! {
                    deliveries = self.launcher.inbox().receive(None) => self.deliver(deliveries)?,
                    () = control.until(|control| control.cancellation().is_some()) => break,
                }
            }
            self.calls = OpenCalls::default();
            self.journal.usage(|| self.launcher.usage())?;
            self.journal.suspend(None).await
        };
        let settled = settled.await;
        let until = Some(SystemTime::now());
        self.suspension = settled
            .is_ok()
            .then(|| Box::new(Suspension { until, waits: Vec::new(), usage: self.launcher.usage() }));
        self.end(Err(settled.err().unwrap_or_else(Failure::suspended))).await
    }

    /// Cancels what is still in flight and, unless the run is suspended, closes the journal.
    pub async fn end(mut self, result: Result<Success, Failure>) -> Attempt {
        self.calls = OpenCalls::default();
        self.reporter.flush_output();
        match self.suspension {
            Some(suspension) => Attempt::Suspended(*suspension),
            None => {
                Attempt::Finished(self.journal.end(Outcome { result, usage: self.launcher.usage() }).await)
            }
        }
    }
}
