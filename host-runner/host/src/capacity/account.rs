//! What one run holds of its agent's share, and how it waits for more.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;

use super::Share;
use super::ledger::Holder;
use super::turns::Turn;
use crate::RunControl;
use crate::pauses::{Pause, Pauses};

pub(crate) struct Account {
    share: Arc<Share>,
    holder: Arc<Holder>,
    /// Time that the run has waited for memory, which no call's timeout counts.
    pub memory_waits: Pauses,
    /// For a job, all the time that is not the agent's work.
    pub excused: Pauses,
}

/// Bytes of an account, given back on drop.
pub(crate) struct Taken {
    account: Arc<Account>,
    bytes: u64,
}

impl Account {
    pub fn new(share: &Arc<Share>, control: RunControl, is_job: bool) -> Arc<Self> {
        share.ledger.lock().count_run(share.key, 1);
        let holder = Arc::new(Holder { bytes: AtomicU64::new(0), is_job, control });
        Arc::new(Self {
            share: share.clone(),
            holder,
            memory_waits: Pauses::default(),
            excused: Pauses::default(),
        })
    }

    /// Outside any host's total, and out of anyone's control.
    pub fn unbounded() -> Arc<Self> {
        Self::new(&Share::unbounded(), RunControl::default(), false)
    }

    pub fn control(&self) -> &RunControl {
        &self.holder.control
    }

    pub fn is_job(&self) -> bool {
        self.holder.is_job
    }

    /// Stops a job's `--timeout` for as long as this lives. A plain run's caller waits through everything.
    pub fn excuse(&self) -> Option<Pause<'_>> {
        self.is_job().then(|| self.excused.begin())
    }

    /// Nothing yet.
    pub fn nothing(self: &Arc<Self>) -> Taken {
        Taken { account: self.clone(), bytes: 0 }
    }

    /// Waits while the agent holds more memory than it may.
    pub async fn until_within_bounds(&self) {
        self.take(0).await;
    }

    async fn take(&self, bytes: u64) {
        let Share { ledger, key, .. } = &*self.share;
        let ticket = {
            let mut locked = ledger.lock();
            if locked.try_take(*key, bytes) {
                return;
            }
            locked.enqueue(ledger, *key, bytes, self.holder.clone())
        };
        let mut queued = Queued { share: &self.share, ticket, bytes };
        let _paused = (self.memory_waits.begin(), self.excuse());
        poll_fn(
            |cx| if ledger.lock().is_served(ticket, cx.waker()) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await;
        queued.bytes = 0;
    }

    /// Waits for the agent's turn at the processor.
    pub async fn turn(&self) -> Option<Turn<'_>> {
        let turns = self.share.turns.as_ref()?;
        if let Some(turn) = turns.try_take() {
            return Some(turn);
        }
        let _excused = self.excuse();
        Some(turns.take().await)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.share.ledger.lock().count_run(self.share.key, -1);
    }
}

/// A wait that is dropped leaves the queue, or returns what it was served.
struct Queued<'a> {
    share: &'a Share,
    ticket: u64,
    bytes: u64,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut ledger = self.share.ledger.lock();
        if !ledger.withdraw(self.ticket) {
            ledger.free(self.share.key, self.bytes);
        }
    }
}

impl Taken {
    /// For memory that is yet to be allocated. It waits for room.
    pub async fn grow(&mut self, bytes: usize) {
        self.account.take(bytes as u64).await;
        self.note(bytes);
    }

    /// For memory that is in use already. The run waits afterwards, if that was too much.
    pub fn overdraw(&mut self, bytes: usize) {
        if bytes > 0 {
            let share = &self.account.share;
            share.ledger.lock().memory.take(share.key, bytes as u64);
            self.note(bytes);
        }
    }

    fn note(&mut self, bytes: usize) {
        self.account.holder.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.bytes += bytes as u64;
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let Account { share, holder, .. } = &*self.account;
            holder.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
            share.ledger.lock().free(share.key, self.bytes);
        }
    }
}

/// A part of an account that has a limit of its own.
pub(crate) struct Gauge {
    used: AtomicU64,
    limit: u64,
    pub account: Arc<Account>,
}

/// The limit that was in the way.
pub(crate) struct Full(pub u64);

/// Bytes of a gauge, given back on drop.
pub(crate) struct Charge {
    gauge: Arc<Gauge>,
    amount: u64,
    taken: Taken,
}

impl Gauge {
    pub fn new(limit: u64, account: Arc<Account>) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit, account })
    }

    /// Nothing yet.
    pub fn charge(self: &Arc<Self>) -> Charge {
        Charge { gauge: self.clone(), amount: 0, taken: self.account.nothing() }
    }
}

impl Charge {
    fn count(&mut self, bytes: usize) -> Result<(), Full> {
        let Gauge { used, limit, .. } = &*self.gauge;
        let within_limit = |used: u64| used.checked_add(bytes as u64).filter(|total| total <= limit);
        used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_limit).map_err(|_| Full(*limit))?;
        self.amount += bytes as u64;
        Ok(())
    }

    /// See [`Taken::grow`].
    pub async fn grow(&mut self, bytes: usize) -> Result<(), Full> {
        self.count(bytes)?;
        self.taken.grow(bytes).await;
        Ok(())
    }

    /// See [`Taken::overdraw`].
    pub fn overdraw(&mut self, bytes: usize) -> Result<(), Full> {
        self.count(bytes).map(|()| self.taken.overdraw(bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gauge.used.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use tokio::time::timeout;

    use super::*;
    use crate::Capacity;
    use crate::capacity::Load;
    use crate::config::Size;

    const SEVERAL_CHECKS: Duration = Duration::from_millis(300);

    async fn holding(share: &Arc<Share>, bytes: usize, is_job: bool) -> (Taken, RunControl) {
        let control = RunControl::default();
        let mut taken = Account::new(share, control.clone(), is_job).nothing();
        taken.grow(bytes).await;
        (taken, control)
    }

    fn load() -> Load {
        Load::new(Some(Capacity { max_runs: 10, max_memory_total: Size(800) }))
    }

    #[tokio::test]
    async fn a_run_waits_while_another_could_free_memory_and_a_neighbour_has_its_reserve() {
        let load = load();
        let (hog, quiet) = (load.share_of("hog"), load.share_of("quiet"));
        let ((first, _), (mut second, control)) =
            (holding(&hog, 600, false).await, holding(&hog, 100, false).await);
        let mut growing = Box::pin(second.grow(1));

        assert!(timeout(SEVERAL_CHECKS, &mut growing).await.is_err() && control.cancellation().is_none());
        assert!(hog.admit().is_err() && quiet.admit().is_ok());
        assert!(holding(&quiet, 100, false).now_or_never().is_some());
        drop(first);
        growing.await;
        drop(second);
        assert_eq!(load.memory_in_use(), 0);
    }

    #[tokio::test]
    async fn when_all_wait_a_job_goes_first_and_then_the_largest_run() {
        let share = load().share_of("agent");
        let (mut job, mut large, mut small) = (
            holding(&share, 50, true).await,
            holding(&share, 500, false).await,
            holding(&share, 200, false).await,
        );
        let mut others = Box::pin(futures::future::join(large.0.grow(200), small.0.grow(200)));

        tokio::select! {
            () = job.1.until(RunControl::is_handed_back) => {}
            _ = futures::future::join(job.0.grow(200), &mut others) => unreachable!(),
        }
        assert!(large.1.cancellation().is_none());
        drop(job);
        tokio::select! {
            () = large.1.until(|control| control.cancellation().is_some()) => {}
            _ = &mut others => unreachable!(),
        }
        assert!(small.1.cancellation().is_none());
    }
}
