//! The processor time that a run causes: in its guest, and in the host on its behalf.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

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

    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = thread_time();
        let done = work();
        self.nanos.fetch_add(thread_time().saturating_sub(before).as_nanos() as u64, Ordering::Relaxed);
        done
    }

    pub async fn time_polls<F: Future>(&self, mut work: Pin<&mut F>) -> F::Output {
        poll_fn(|context| self.time(|| work.as_mut().poll(context))).await
    }
}
