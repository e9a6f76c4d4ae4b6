//! Counting what runs hold, so that neither one run nor all of them together can exhaust the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::config::Size;
use crate::{Failure, FailureKind};

/// How much a long-lived host takes on at once.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// Runs in progress. Each has a slot in the instance pool.
    pub max_runs: u32,
    /// The guests' memories and tables, and the bytes that the host holds for them.
    pub max_memory_total: Size,
}

/// A quantity with a ceiling.
#[derive(Debug)]
pub(crate) struct Gauge {
    used: AtomicU64,
    limit: u64,
    /// A wider gauge that counts the same units too.
    parent: Option<Arc<Gauge>>,
}

/// Which ceiling was in the way.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Full {
    Own,
    Parent,
}

impl Gauge {
    pub fn new(limit: u64, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit, parent })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// Nothing yet.
    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { gauge: self.clone(), amount: 0 }
    }

    fn add(&self, amount: u64) -> Result<(), Full> {
        let within_limit = |used: u64| used.checked_add(amount).filter(|&total| total <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_limit).map_err(|_| Full::Own)?;
        if self.parent.as_ref().is_some_and(|parent| parent.add(amount).is_err()) {
            self.used.fetch_sub(amount, Ordering::Relaxed);
            return Err(Full::Parent);
        }
        Ok(())
    }

    fn subtract(&self, amount: u64) {
        self.used.fetch_sub(amount, Ordering::Relaxed);
        self.parent.iter().for_each(|parent| parent.subtract(amount));
    }
}

/// A share of a gauge, given back on drop.
#[derive(Debug)]
pub(crate) struct Charge {
    gauge: Arc<Gauge>,
    amount: u64,
}

impl Charge {
    pub fn grow(&mut self, amount: usize) -> Result<(), Full> {
        self.gauge.add(amount as u64)?;
        self.amount += amount as u64;
        Ok(())
    }

    /// A separate share of the same gauge.
    pub fn sibling(&self) -> Self {
        self.gauge.charge()
    }

    pub fn limit(&self) -> u64 {
        self.gauge.limit
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gauge.subtract(self.amount);
    }
}

/// The right to one run on a host, from [`Host::admit`](crate::Host::admit).
#[derive(Debug)]
pub struct Permit {
    _run: Charge,
    input: Charge,
}

impl Permit {
    /// Counts bytes that a front holds for this run, such as the request, toward the host's total.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        self.input.grow(bytes).map_err(|_| out_of_memory())
    }
}

/// Bytes that count toward a host's total until this is dropped, from [`Host::hold`](crate::Host::hold).
#[derive(Debug)]
pub struct Held {
    _bytes: Charge,
}

pub(crate) fn out_of_memory() -> Failure {
    Failure::new(FailureKind::Busy, "busy: the worker is at its --max-memory-total")
}

/// What all the runs of a host hold.
pub(crate) struct Load {
    pub runs: Arc<Gauge>,
    pub memory: Arc<Gauge>,
}

impl Load {
    pub fn new(capacity: Option<Capacity>) -> Self {
        Self {
            runs: Gauge::new(capacity.map_or(u64::MAX, |capacity| capacity.max_runs.into()), None),
            memory: Gauge::new(capacity.map_or(u64::MAX, |capacity| capacity.max_memory_total.0), None),
        }
    }

    pub fn hold(&self, bytes: usize) -> Option<Held> {
        let mut charge = self.memory.charge();
        charge.grow(bytes).ok().map(|()| Held { _bytes: charge })
    }

    pub fn admit(&self) -> Result<Permit, Failure> {
        // The last quarter is for admitted runs to grow into: a refusal costs a retry, and a stop costs a run.
        if self.memory.used() > self.memory.limit / 4 * 3 {
            return Err(out_of_memory());
        }
        let mut run = self.runs.charge();
        let busy = |_| {
            Failure::new(
                FailureKind::Busy,
                format!("busy: the worker is at its --max-runs of {}", self.runs.limit),
            )
        };
        run.grow(1).map_err(busy)?;
        Ok(Permit { _run: run, input: self.memory.charge() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_or_dropped_charge_leaves_nothing_behind() {
        let total = Gauge::new(10, None);
        let (first, second) = (Gauge::new(8, Some(total.clone())), Gauge::new(8, Some(total.clone())));
        let mut held = first.charge();
        assert_eq!(
            [held.grow(9), held.grow(8), second.charge().grow(3)],
            [Err(Full::Own), Ok(()), Err(Full::Parent)]
        );
        drop(held);
        assert_eq!([first.used(), second.used(), total.used()], [0; 3]);
    }
}
