//! Every way in which a guest waits, and what ends a wait: an arrival, a deadline or a suspension.

use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;

use super::Seam;
use super::inbox::Delivery;
use super::open_calls::OpenCall;
use crate::journal::Item;
use crate::{Failure, Suspension};

/// Something that a guest can wait for.
#[derive(Clone, Copy)]
pub(crate) enum Waitable {
    /// A piece or the outcome of a call.
    Call(u32),
    /// The guest's clock reading this, in nanoseconds since 1970. 0 is always ready.
    Time(u64),
}

impl Seam {
    /// The positions in `waits` of those that are ready, or none once `timeout` has passed.
    pub async fn wait(&mut self, waits: &[Waitable], timeout: Option<Duration>) -> Result<Vec<u32>, Failure> {
        if waits.is_empty() && timeout.is_none() {
            return Err(super::misuse("it waits for no calls and with no timeout, so nothing could wake it"));
        }
        let timeout = timeout.map(|timeout| self.journal.after(timeout));
        let deadline = waits.iter().filter_map(|&wait| self.deadline_of(wait)).chain(timeout).min();
        let (mut now, mut timed_out) = (self.clock_for(waits)?, false);
        loop {
            let ready = (0..).zip(waits).filter(|&(_, &wait)| self.is_ready_at(wait, now));
            let ready: Vec<u32> = ready.map(|(position, _)| position).collect();
            if timed_out || !ready.is_empty() {
                return Ok(ready);
            }
            if self.end_turn(deadline).await? {
                (now, timed_out) = (self.clock_for(waits)?, deadline == timeout);
            }
        }
    }

    pub fn is_ready(&mut self, wait: Waitable) -> Result<bool, Failure> {
        let now = self.clock_for(&[wait])?;
        Ok(self.is_ready_at(wait, now))
    }

    fn is_ready_at(&self, wait: Waitable, now: u64) -> bool {
        match wait {
            Waitable::Call(id) => self.calls.is_ready(id),
            Waitable::Time(time) => time <= now,
        }
    }

    /// Each reading is a line of the journal, so the clock is read only if it matters.
    fn clock_for(&mut self, waits: &[Waitable]) -> Result<u64, Failure> {
        if waits.iter().any(|wait| matches!(wait, Waitable::Time(1..))) { self.now() } else { Ok(0) }
    }

    /// In microseconds since the run started.
    fn deadline_of(&self, wait: Waitable) -> Option<u64> {
        let Waitable::Time(time) = wait else { return None };
        Some(time.saturating_sub(self.start_nanos()).div_ceil(1000))
    }

    pub(super) async fn wait_for_call(
        &mut self,
        id: u32,
        capability: &str,
        reached: fn(&OpenCall) -> bool,
    ) -> Result<&mut OpenCall, Failure> {
        while !reached(self.calls.of_capability(id, capability)?) {
            self.end_turn(None).await?;
        }
        self.calls.of_capability(id, capability)
    }

    /// Blocks until something arrives or the deadline passes, and says whether it passed.
    async fn end_turn(&mut self, deadline: Option<u64>) -> Result<bool, Failure> {
        let timed_out = match self.journal.recorded_wake()? {
            Some(wake) => {
                for (id, item) in wake.items {
                    if let Some(call) = self.calls.get_mut(id) {
                        call.receive(item, None);
                    }
                }
                wake.timed_out
            }
            None => self.end_live_turn(deadline).await?,
        };
        let passed = deadline.filter(|_| timed_out);
        if let Some(deadline) = passed {
            self.journal.reached(deadline);
        }
        Ok(passed.is_some())
    }

    async fn end_live_turn(&mut self, deadline: Option<u64>) -> Result<bool, Failure> {
        let mut timeout = deadline.map(|deadline| self.journal.time_until(deadline));
        if !std::mem::replace(&mut self.is_live, true) {
            for (id, item) in self.journal.take_unseen() {
                timeout = Some(Duration::ZERO);
                if let Some(call) = self.calls.get_mut(id) {
                    call.receive(item, None);
                }
            }
            self.calls.relaunch(&mut self.launcher, &mut self.reporter);
            self.journal.usage(|| self.launcher.usage())?;
        }
        let account = self.launcher.account.clone();
        let is_idle = account.is_job() && !self.calls.has_any_in_flight();
        let idling = is_idle.then(|| account.excuse());
        let is_long = timeout.unwrap_or(Duration::MAX) > self.longest_wait;
        let deliveries = match is_long.then(|| self.calls.only_waits()).flatten() {
            None => self.launcher.inbox().receive(timeout).await,
            Some(waits) => self.receive_or_suspend(waits, deadline).await?,
        };
        drop(idling);
        self.deliver(deliveries)?;
        // A steady stream of deliveries must not put off the deadline.
        let timed_out = deadline.is_some_and(|deadline| self.journal.time_until(deadline).is_zero());
        self.journal.usage(|| self.launcher.usage())?;
        self.journal.wake(timed_out)?;
        let _storing = account.excuse();
        self.journal.stored().await?;
        Ok(timed_out)
    }

    async fn receive_or_suspend(
        &mut self,
        waits: Vec<(u32, Box<RawValue>)>,
        deadline: Option<u64>,
    ) -> Result<Vec<Box<Delivery>>, Failure> {
        // An answer may be moments away, or may have come while the run was suspended.
        let grace = if waits.is_empty() { Duration::ZERO } else { self.longest_wait };
        let deliveries = self.launcher.inbox().receive(Some(grace)).await;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
        self.journal.usage(|| self.launcher.usage())?;
        self.journal.suspend(deadline).await?;
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.start_nanos());
        let until = deadline.and_then(|at| started.checked_add(Duration::from_micros(at)));
        self.suspension = Some(Box::new(Suspension { until, waits, usage: self.launcher.usage() }));
        Err(Failure::suspended())
    }

    /// Writes what has arrived to the journal, and leaves it with its calls.
    pub(super) fn deliver(
        &mut self,
        deliveries: impl IntoIterator<Item = Box<Delivery>>,
    ) -> Result<(), Failure> {
        for delivery in deliveries {
            let Some(call) = self.calls.get_mut(delivery.call) else { continue };
            if let Item::Outcome(Err(error)) = &delivery.item {
                self.reporter.failed_call(error);
            }
            self.journal.deliver(delivery.call, &delivery.item)?;
            if let Some(receipt) = delivery.receipt {
                let _ = receipt.send(self.journal.stored());
            }
            call.receive(delivery.item, delivery.held);
        }
        Ok(())
    }
}
