//! A hold on one run from outside it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Failure, Usage};

/// Stops a run without losing count of what it spent. Pass a clone in [`RunOptions`](crate::RunOptions).
#[derive(Clone, Default)]
pub struct RunControl(Arc<Shared>);

#[derive(Default)]
struct Shared {
    id: OnceLock<u64>,
    job: Option<String>,
    cancelled: OnceLock<Failure>,
    handed_back: OnceLock<()>,
    changed: Notify,
    usage: Mutex<Usage>,
}

impl RunControl {
    /// For an attempt of a job, whose id then appears in the run's span and log lines.
    pub fn for_job(job: impl Into<String>) -> Self {
        Self(Arc::new(Shared { job: Some(job.into()), ..Shared::default() }))
    }

    /// The run's id in logs and traces.
    pub fn run_id(&self) -> String {
        format!("{:016x}", self.0.id.get_or_init(rand::random))
    }

    pub(crate) fn job(&self) -> Option<&str> {
        self.0.job.as_deref()
    }

    /// Ends the run with `why`, and drops its calls in flight.
    pub fn cancel(&self, why: Failure) {
        let _ = self.0.cancelled.set(why);
        self.0.changed.notify_waiters();
    }

    /// Suspends a durable run at no cost to it: the guest stops at once, and the replies to its calls in flight
    /// still go to the journal. A later [`cancel`](Self::cancel) ends the wait for those. Other runs ignore this.
    pub fn hand_back(&self) {
        let _ = self.0.handed_back.set(());
        self.0.changed.notify_waiters();
    }

    /// What the run spent, once it has ended or its future has been dropped.
    pub fn usage(&self) -> Usage {
        *self.0.usage.lock()
    }

    pub(crate) fn set_usage(&self, usage: Usage) {
        *self.0.usage.lock() = usage;
    }

    pub(crate) fn is_handed_back(&self) -> bool {
        self.0.handed_back.get().is_some()
    }

    pub(crate) fn cancellation(&self) -> Option<&Failure> {
        self.0.cancelled.get()
    }

    pub(crate) async fn until(&self, reached: impl Fn(&Self) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if reached(self) {
                return;
            }
            changed.await;
        }
    }
}
