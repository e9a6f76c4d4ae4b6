//! The processor time that a run causes: in its guest, and in the host on its behalf.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// What this thread has computed. Unlike the wall clock, it does not charge a run for a busy machine.
pub(crate) fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[derive(Default)]
pub(crate) struct CpuMeter {
    nanos: AtomicU64,
}

impl CpuMeter {
    pub fn spent(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Ordering::Relaxed))
    }

    /// The thread's clock takes a system call, so brief work is charged by the wall clock. Longer work may
    /// have been preempted, and is charged at most what the thread has computed since a recent reading.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.measure(work).0
    }

    /// As [`time`](Self::time), and also gives what it charged.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        const BRIEF: Duration = Duration::from_micros(500);
        thread_local!(static READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) });
        let started = Instant::now();
        let recent = READING.get().filter(|&(taken, _)| started - taken < BRIEF);
        let reading = recent.unwrap_or_else(|| (started, thread_time()));
        READING.set(Some(reading));

        let done = work();
        let mut spent = started.elapsed();
        if spent > BRIEF {
            spent = spent.min(thread_time().saturating_sub(reading.1));
        }
        self.nanos.fetch_add(spent.as_nanos() as u64, Ordering::Relaxed);
        (done, spent)
    }

    pub async fn time_polls<F: Future>(&self, mut work: Pin<&mut F>) -> F::Output {
        poll_fn(|context| self.time(|| work.as_mut().poll(context))).await
    }
}
