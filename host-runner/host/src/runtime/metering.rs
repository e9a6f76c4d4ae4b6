//! Polling a guest: in its agent's turn, within its limits, and until someone stops it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::memory::TouchedPages;
use super::program::Program;
use super::state::RunState;
use crate::capacity::Account;
use crate::config::{Limits, Span};
use crate::cpu::CpuMeter;
use crate::{Failure, FailureKind, RunControl};

/// Why a guest did not return.
pub(super) enum Stop {
    /// It passed the host more at once than its store allows.
    TooMuchData,
    HandedBack,
    Failed(Failure),
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(failure) => failure,
            Stop::HandedBack => Self::suspended(),
            Stop::TooMuchData => {
                Self::new(FailureKind::Limit, "the agent passed the host over 64 MiB at once")
            }
        }
    }
}

pub(super) struct Meter {
    cpu: Arc<CpuMeter>,
    account: Arc<Account>,
    untouched: usize,
}

impl Meter {
    pub fn new(program: &Program, RunState { seam, .. }: &RunState) -> Self {
        Self { cpu: seam.cpu(), account: seam.account().clone(), untouched: program.linked.untouched }
    }

    pub async fn run<F: Future>(&self, limits: &Limits, guest: Pin<&mut F>) -> Result<F::Output, Stop> {
        let (account, timeout) = (&self.account, limits.timeout());
        let is_stopped = |control: &RunControl| {
            control.cancellation().is_some() || (account.is_job() && control.is_handed_back())
        };
        let stop = || account.control().cancellation().cloned().map_or(Stop::HandedBack, Stop::Failed);
        let late =
            || Failure::new(FailureKind::Timeout, format!("the run took over {timeout}; raise --timeout"));
        let polled = pin!(self.poll_in_turns(limits.max_cpu(), guest, is_stopped));
        tokio::select! {
            biased;
            ended = account.excused.timeout(timeout.0, polled) => match ended {
                Some(Some(ended)) => ended.map_err(Stop::Failed),
                Some(None) => Err(stop()),
                None => Err(Stop::Failed(late())),
            },
            () = account.control().until(is_stopped) => Err(stop()),
        }
    }

    /// A guest computes only while it is being polled, and the epoch ends each poll within a time slice.
    async fn poll_in_turns<F: Future>(
        &self,
        max_cpu: Span,
        mut guest: Pin<&mut F>,
        is_stopped: impl Fn(&RunControl) -> bool,
    ) -> Option<Result<F::Output, Failure>> {
        let mut touched = TouchedPages::new(self.untouched, &self.account);
        loop {
            let turn = self.account.turn().await;
            // A guest that has been stopped must not start one more call.
            if is_stopped(self.account.control()) {
                return None;
            }
            let (polled, took) =
                poll_fn(|cx| Poll::Ready(touched.during(|| self.cpu.measure(|| guest.as_mut().poll(cx)))))
                    .await;
            turn.into_iter().for_each(|turn| turn.end(took));
            if let Poll::Ready(returned) = polled {
                return Some(Ok(returned));
            }
            if self.cpu.spent() > max_cpu.0 {
                let message = format!("the agent computed for over {max_cpu}; raise --max-cpu");
                return Some(Err(Failure::new(FailureKind::Cpu, message)));
            }
            futures::pending!();
            if touched.has_grown() {
                self.account.until_within_bounds().await;
            }
        }
    }
}
