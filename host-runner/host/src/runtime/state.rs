//! What an instance's imports work on.

use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::engine::TIME_SLICE;
use super::memory::MemoryCap;
use crate::capacity::{Permit, Taken};
use crate::config::Size;
use crate::env::EnvPolicy;
use crate::seam::{Seam, Waitable};
use crate::world::Extras;
use crate::{Failure, FailureKind, MAX_PAYLOAD};

/// All that the host keeps for one instance.
pub(crate) struct RunState {
    pub seam: Seam,
    pub(super) extras: (Extras, Option<Taken>),
    /// What each WASI pollable stands for.
    pub pollables: Slab<Waitable>,
    /// The rules that the run's variables came from, and the names that they withheld.
    env: Option<(Arc<EnvPolicy>, Vec<String>)>,
    pub(super) memory: MemoryCap,
    paused: Instant,
}

pub(super) fn check_result_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_PAYLOAD {
        return Err(Failure::new(FailureKind::Limit, "the agent's result is over the limit of 32 MiB"));
    }
    Ok(())
}

impl RunState {
    pub fn new(
        seam: Seam,
        env: Option<(Arc<EnvPolicy>, Vec<String>)>,
        limit: Size,
        permit: Option<Permit>,
    ) -> Self {
        let memory = MemoryCap::new(limit, seam.account(), permit);
        Self { seam, extras: Default::default(), pollables: Slab::new(), env, memory, paused: Instant::now() }
    }

    /// For imports whose cost grows with their arguments. The epoch interrupts only loops and the guest's own
    /// functions, so a long row of calls to one would keep the thread, past every limit.
    pub async fn pace(&mut self) {
        if self.paused.elapsed() > TIME_SLICE {
            self.pause().await;
        }
    }

    /// Gives the thread to other tasks, this run's calls among them.
    pub async fn pause(&mut self) {
        tokio::task::yield_now().await;
        self.paused = Instant::now();
    }

    pub fn set_extras(&mut self, extras: Extras) -> Result<(), Failure> {
        self.extras = Default::default();
        let (size, mut held) = (extras.size(), self.seam.account().nothing());
        check_result_size(size)?;
        held.overdraw(size);
        self.extras = (extras, Some(held));
        Ok(())
    }

    pub fn note_missing_variable(&mut self, name: &str) {
        if let Some(advice) =
            self.env.as_ref().and_then(|(policy, withheld)| policy.advice_for_missing(name, withheld))
        {
            self.seam.reporter.warn_once(&advice);
        }
    }
}
