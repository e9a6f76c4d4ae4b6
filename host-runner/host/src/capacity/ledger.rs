//! Who holds what, who waits for memory, and whom to stop when all do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::pool::{NO_AGENT, Pool};
use crate::{Failure, FailureKind, RunControl};

/// Long enough for a run that was just stopped to have let go of its memory.
const DEADLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Ledger {
    pub slots: Pool,
    pub memory: Pool,
    /// For each share, the runs that have begun.
    runs: BTreeMap<usize, usize>,
    /// Bytes on their way out, which will be freed without any run going on.
    outgoing: u64,
    /// In order of arrival.
    waiters: BTreeMap<u64, Waiter>,
    next_ticket: u64,
    is_watched: bool,
    /// Whether no waiter has been served, or could have been, since the last check.
    was_deadlocked: bool,
}

/// What the ledger needs to know of a run.
pub(super) struct Holder {
    pub bytes: AtomicU64,
    pub is_job: bool,
    pub control: RunControl,
}

struct Waiter {
    key: usize,
    bytes: u64,
    holder: Arc<Holder>,
    waker: Option<Waker>,
}

fn busy(limit: &str, is_full: bool) -> Failure {
    let whose = if is_full { "the worker is at its" } else { "this agent has its share of the worker's" };
    Failure::new(FailureKind::Busy, format!("busy: {whose} {limit}"))
}

impl Ledger {
    pub fn new(slots: u64, memory: u64) -> Self {
        Self {
            slots: Pool::new(slots),
            memory: Pool::new(memory),
            runs: [(NO_AGENT, 0)].into(),
            outgoing: 0,
            waiters: BTreeMap::new(),
            next_ticket: 0,
            is_watched: false,
            was_deadlocked: false,
        }
    }

    pub fn join(&mut self) -> usize {
        let key = self.runs.keys().next_back().map_or(NO_AGENT, |last| last + 1);
        self.runs.insert(key, 0);
        self.slots.join(key);
        self.memory.join(key);
        key
    }

    pub fn leave(&mut self, key: usize) {
        self.runs.remove(&key);
        self.slots.leave(key);
        self.memory.leave(key);
        self.serve_waiters();
    }

    /// The last quarter is for admitted runs to grow into: a refusal costs a retry, and a wait costs more.
    fn has_memory_for_a_run(&self, key: usize) -> bool {
        self.memory.total() <= self.memory.ceiling(key) / 4 * 3 || self.memory.unused_reserve(key) > 0
    }

    /// The pool has no more, even for an agent that was loaded after others had taken its reserve.
    fn free_slots(&self, key: usize) -> u64 {
        self.slots.room(key).min(self.slots.limit.saturating_sub(self.slots.total()))
    }

    pub fn room_for_runs(&self, key: usize) -> u64 {
        if self.has_memory_for_a_run(key) { self.free_slots(key) } else { 0 }
    }

    fn out_of_memory(&self, key: usize) -> Failure {
        busy("--max-memory-total", self.memory.ceiling(key) == self.memory.limit)
    }

    pub fn admit(&mut self, key: usize) -> Result<(), Failure> {
        if !self.has_memory_for_a_run(key) {
            return Err(self.out_of_memory(key));
        }
        self.take_another_slot(key, 0)
    }

    /// A run that has `held` slots and is alone gets one in any case, or it could never run.
    pub fn take_another_slot(&mut self, key: usize, held: u64) -> Result<(), Failure> {
        if self.free_slots(key) == 0 && (held == 0 || self.slots.total() > held) {
            let limit = self.slots.limit;
            return Err(busy(&format!("--max-runs of {limit}"), self.slots.total() >= limit));
        }
        self.slots.take(key, 1);
        Ok(())
    }

    pub fn hold_input(&mut self, key: usize, bytes: u64) -> Result<(), Failure> {
        if self.try_take(key, bytes) { Ok(()) } else { Err(self.out_of_memory(key)) }
    }

    pub fn hold_outgoing(&mut self, bytes: u64) -> bool {
        let is_held = self.try_take(NO_AGENT, bytes);
        self.outgoing += if is_held { bytes } else { 0 };
        is_held
    }

    pub fn free_outgoing(&mut self, bytes: u64) {
        self.outgoing -= bytes;
        self.free(NO_AGENT, bytes);
    }

    pub fn count_run(&mut self, key: usize, change: isize) {
        self.runs.entry(key).and_modify(|runs| *runs = runs.saturating_add_signed(change));
    }

    /// With 0 bytes, it says whether the share is within its bounds.
    pub fn try_take(&mut self, key: usize, bytes: u64) -> bool {
        let fits = fits(&self.memory, key, bytes);
        self.memory.take(key, if fits { bytes } else { 0 });
        fits
    }

    pub fn free(&mut self, key: usize, bytes: u64) {
        if bytes > 0 {
            self.memory.give_back(key, bytes);
            self.serve_waiters();
        }
    }

    fn serve_waiters(&mut self) {
        let Self { waiters, memory, was_deadlocked, .. } = self;
        waiters.retain(|_, waiter| {
            let fits = fits(memory, waiter.key, waiter.bytes);
            if fits {
                memory.take(waiter.key, waiter.bytes);
                waiter.waker.take().into_iter().for_each(Waker::wake);
                *was_deadlocked = false;
            }
            !fits
        });
    }

    /// Gives a ticket, which is served once the bytes have been taken for it.
    pub fn enqueue(&mut self, shared: &Arc<Mutex<Self>>, key: usize, bytes: u64, holder: Arc<Holder>) -> u64 {
        self.next_ticket += 1;
        self.waiters.insert(self.next_ticket, Waiter { key, bytes, holder, waker: None });
        if !std::mem::replace(&mut self.is_watched, true) {
            tokio::spawn(break_deadlocks(shared.clone()));
        }
        self.next_ticket
    }

    pub fn is_served(&mut self, ticket: u64, waker: &Waker) -> bool {
        self.waiters.get_mut(&ticket).map(|waiter| waiter.waker = Some(waker.clone())).is_none()
    }

    /// Says whether the ticket was still waiting.
    pub fn withdraw(&mut self, ticket: u64) -> bool {
        self.waiters.remove(&ticket).is_some()
    }

    /// Whether all the runs wait whose end could free memory for a waiter.
    fn is_deadlocked(&self) -> bool {
        let mut waiting = BTreeMap::<usize, BTreeSet<_>>::new();
        for waiter in self.waiters.values() {
            waiting.entry(waiter.key).or_default().insert(Arc::as_ptr(&waiter.holder));
        }
        self.outgoing == 0
            && self.runs.iter().all(|(key, &runs)| match waiting.get(key) {
                Some(waiting) => waiting.len() >= runs,
                None => runs == 0 || !self.memory.is_past_reserve(*key),
            })
    }

    /// A job loses nothing by going back to its queue, so jobs go first.
    fn stop_the_largest(&self) {
        let holders = self.waiters.values().map(|waiter| &waiter.holder);
        let rank = |holder: &&Arc<Holder>| (holder.is_job, holder.bytes.load(Ordering::Relaxed));
        let Some(holder) = holders.filter(|it| it.control.cancellation().is_none()).max_by_key(rank) else {
            return;
        };
        if holder.is_job && !holder.control.is_handed_back() {
            holder.control.hand_back();
        } else {
            holder.control.cancel(busy("--max-memory-total", true));
        }
    }
}

fn fits(memory: &Pool, key: usize, bytes: u64) -> bool {
    memory.room(key) >= bytes && (memory.total() <= memory.ceiling(key) || !memory.is_past_reserve(key))
}

async fn break_deadlocks(ledger: Arc<Mutex<Ledger>>) {
    loop {
        tokio::time::sleep(DEADLOCK_CHECK_INTERVAL).await;
        let mut ledger = ledger.lock();
        if ledger.waiters.is_empty() {
            (ledger.is_watched, ledger.was_deadlocked) = (false, false);
            return;
        }
        let is_deadlocked = ledger.is_deadlocked();
        if std::mem::replace(&mut ledger.was_deadlocked, is_deadlocked) && is_deadlocked {
            ledger.stop_the_largest();
        }
    }
}
