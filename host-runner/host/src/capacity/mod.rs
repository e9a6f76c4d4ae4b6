//! Sharing a host's slots, memory and processor time between its agents, so that none can shut out another.
//!
//! An agent may use all that there is, except a reserve for each other loaded agent. A run is admitted only while
//! there is room. After that it waits for memory, and is stopped only if nothing else could free any.

mod account;
mod ledger;
mod pool;
mod turns;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) use self::account::{Account, Charge, Full, Gauge, Taken};
use self::ledger::Ledger;
use self::pool::NO_AGENT;
use self::turns::Turns;
use crate::Failure;
use crate::config::Size;

/// How much a long-lived host takes on at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// Runs in progress. Each has a slot in the instance pool.
    pub max_runs: u32,
    /// What the guests' memories and tables hold, and the bytes that the host holds for them.
    pub max_memory_total: Size,
}

/// What all the runs of a host hold.
pub(crate) struct Load {
    /// The share of what belongs to no agent. It has no reserve.
    pub common: Arc<Share>,
    agents: Mutex<HashMap<String, Weak<Share>>>,
    is_bounded: bool,
}

/// One agent's part of a [`Load`], over all of its versions.
pub(crate) struct Share {
    ledger: Arc<Mutex<Ledger>>,
    key: usize,
    /// Absent where runs need not take turns.
    turns: Option<Arc<Turns>>,
}

impl Load {
    pub fn new(capacity: Option<Capacity>) -> Self {
        let limits = capacity.map(|capacity| (capacity.max_runs.into(), capacity.max_memory_total.0));
        let (slots, memory) = limits.unwrap_or((u64::MAX / 8, u64::MAX / 8));
        let ledger = Arc::new(Mutex::new(Ledger::new(slots, memory.min(u64::MAX / 8))));
        let common = Arc::new(Share { ledger, key: NO_AGENT, turns: None });
        Self { common, agents: Mutex::default(), is_bounded: capacity.is_some() }
    }

    /// The agent has its reserve for as long as this lives.
    pub fn share_of(&self, agent: &str) -> Arc<Share> {
        let mut agents = self.agents.lock();
        agents.retain(|_, share| share.strong_count() > 0);
        let share = agents.get(agent).and_then(Weak::upgrade).unwrap_or_else(|| {
            let ledger = self.common.ledger.clone();
            let key = ledger.lock().join();
            Arc::new(Share { ledger, key, turns: self.is_bounded.then(Turns::new) })
        });
        agents.insert(agent.to_owned(), Arc::downgrade(&share));
        let others = agents.values().filter_map(Weak::upgrade).filter(|_| agents.len() > 1);
        others.for_each(|share| share.turns.iter().for_each(|turns| turns.note_neighbours()));
        share
    }

    pub fn active_runs(&self) -> u64 {
        self.common.ledger.lock().slots.total()
    }

    pub fn memory_in_use(&self) -> u64 {
        self.common.ledger.lock().memory.total()
    }

    pub fn hold(&self, bytes: usize) -> Option<Held> {
        let is_held = self.common.ledger.lock().hold_outgoing(bytes as u64);
        is_held.then(|| Held { share: self.common.clone(), bytes: bytes as u64 })
    }
}

impl Share {
    /// Outside any host's total.
    pub fn unbounded() -> Arc<Self> {
        Load::new(None).common
    }

    pub fn admit(self: &Arc<Self>) -> Result<Permit, Failure> {
        self.ledger.lock().admit(self.key)?;
        Ok(Permit { share: self.clone(), slots: 1, bytes: 0 })
    }

    /// How many more runs would be admitted now.
    pub fn room(&self) -> u64 {
        self.ledger.lock().room_for_runs(self.key)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.key != NO_AGENT {
            self.ledger.lock().leave(self.key);
        }
    }
}

/// The right to one run, from [`Agent::admit`](crate::Agent::admit).
pub struct Permit {
    share: Arc<Share>,
    slots: u64,
    bytes: u64,
}

impl Permit {
    /// Counts bytes that a front holds for this run, such as the request, toward the host's total.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        self.share.ledger.lock().hold_input(self.share.key, bytes as u64)?;
        self.bytes += bytes as u64;
        Ok(())
    }

    /// For an instance that takes more of the pool than most.
    pub(crate) fn widen_to(&mut self, slots: u64) -> Result<(), Failure> {
        while self.slots < slots {
            self.share.ledger.lock().take_another_slot(self.share.key, self.slots)?;
            self.slots += 1;
        }
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut ledger = self.share.ledger.lock();
        ledger.slots.give_back(self.share.key, self.slots);
        ledger.free(self.share.key, self.bytes);
    }
}

/// Bytes that count toward a host's total until this is dropped, from [`Host::hold`](crate::Host::hold).
pub struct Held {
    share: Arc<Share>,
    bytes: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.share.ledger.lock().free_outgoing(self.bytes);
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Permit").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Held").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}
