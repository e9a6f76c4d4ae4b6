//! Calls that really happen: one task for each, which first settles whether the call may be sent.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::inbox::{Inbox, Sender};
use crate::capability::{Answer, Capability};
use crate::capacity::{Account, Charge};
use crate::cpu::CpuMeter;
use crate::journal::{Item, Stored};
use crate::pipeline::{Admitted, Pipeline, RunAccess};
use crate::reporter::Reporter;
use crate::world::CallError;
use crate::{Failure, Usage};

/// What earlier attempts of the run did with a call.
pub(super) enum History {
    New,
    /// It waited for an answer, so it was not sent.
    Waiting,
    /// With the answer, if it had waited for one.
    MaybeSent(Option<Answer>),
    /// The guest has been given part of its stream.
    HalfRead,
}

/// A call that has been admitted, and has no task yet.
pub(super) struct Ready<C: Capability> {
    pipeline: Arc<Pipeline>,
    admitted: Admitted<C>,
    /// Whether it may have been sent already, and is not known to be safe to repeat.
    in_doubt: bool,
}

impl<C: Capability> Ready<C> {
    pub fn waits_for(&self) -> Option<&RawValue> {
        self.admitted.wait.as_ref().filter(|_| !self.in_doubt).map(|wait| &*wait.on)
    }
}

/// Dropping it cancels the work.
#[derive(Default)]
pub(super) struct Running {
    /// There is none if the call was refused.
    task: Option<AbortOnDropHandle<()>>,
    pub waits_for: Option<Box<RawValue>>,
}

impl Running {
    pub fn has_task(&self) -> bool {
        self.task.is_some()
    }
}

/// Its parts are made on first use, so that a run without calls pays for none of them.
pub(super) struct Launcher {
    pub cpu: Arc<CpuMeter>,
    pub account: Arc<Account>,
    access: Option<RunAccess>,
    spent_before: Usage,
    pipeline: Option<Arc<Pipeline>>,
    inbox: Option<Inbox>,
}

impl Launcher {
    pub fn new(access: Option<RunAccess>, account: Arc<Account>, spent_before: Usage) -> Self {
        Self { cpu: Arc::default(), account, access, spent_before, pipeline: None, inbox: None }
    }

    pub fn usage(&self) -> Usage {
        self.pipeline.as_ref().map_or(self.spent_before, |pipeline| pipeline.run.budget.usage())
    }

    pub fn inbox(&mut self) -> &mut Inbox {
        self.inbox.get_or_insert_with(Inbox::new)
    }

    pub fn sweep(&mut self, is_wanted: impl Fn(u32) -> bool) {
        self.inbox.iter_mut().for_each(|inbox| inbox.sweep(&is_wanted));
    }

    fn pipeline(&mut self) -> Result<Arc<Pipeline>, CallError> {
        if let Some(access) = self.access.take() {
            let pipeline = Pipeline::new(access, self.cpu.clone(), self.account.clone(), self.spent_before);
            self.pipeline = Some(Arc::new(pipeline));
        }
        let denied =
            || CallError::Denied("an agent has no capability while it gives its metadata".to_owned());
        self.pipeline.clone().ok_or_else(denied)
    }

    /// Counts the call at once where it can, so that the count is in the journal before the next crash.
    pub fn admit<C: Capability>(
        &mut self,
        request: C::Request,
        history: History,
    ) -> Result<Ready<C>, CallError> {
        let pipeline = self.pipeline()?;
        if matches!(history, History::HalfRead) {
            return Err(CallError::Interrupted("the worker stopped in the middle of this stream".to_owned()));
        }
        let is_repeatable = C::is_repeatable(&request);
        let mut admitted = pipeline.admit::<C>(request).map_err(|refusal| match history {
            // A refusal would say that nothing was done, and an earlier worker may have had other grants.
            History::MaybeSent(_) if !is_repeatable => may_have_taken_effect(),
            _ => refusal,
        })?;
        let (is_counted_now, in_doubt) = match &history {
            History::New => (true, false),
            History::Waiting if admitted.wait.is_some() => (false, false),
            _ => (is_repeatable, !is_repeatable),
        };
        if let History::MaybeSent(Some(answer)) = history {
            admitted.wait = None;
            admitted.take_answer(answer)?;
        }
        if is_counted_now {
            pipeline.count::<C>()?;
        }
        Ok(Ready { pipeline, admitted, in_doubt })
    }

    /// Starts the work, or delivers its refusal at once. If `stored` is given, nothing is sent before it resolves.
    pub fn launch<C: Capability>(
        &mut self,
        id: u32,
        admitted: Result<Ready<C>, CallError>,
        stored: Option<Stored>,
        reporter: &mut Reporter,
    ) -> Running {
        let sender = self.inbox().sender(id);
        let mut call = match admitted {
            Ok(call) => call,
            Err(refusal) => {
                reporter.failed_call(&refusal);
                sender.send(Item::Outcome(Err(refusal)), None);
                return Running::default();
            }
        };
        let (waits_for, cpu) = (call.waits_for().map(ToOwned::to_owned), self.cpu.clone());
        let task = async move {
            // A panic in a library must reach the guest as an error, not leave it waiting.
            let work = pin!(send(&mut call, stored, &sender));
            let panicked = |_| Err(CallError::Other("the host failed while making the call".to_owned()));
            match AssertUnwindSafe(cpu.time_polls(work)).catch_unwind().await.unwrap_or_else(panicked) {
                Ok((reply, held)) => sender.send(Item::Outcome(Ok(C::wrap(reply))), Some(held)),
                Err(error) => sender.send(Item::Outcome(Err(error)), None),
            }
        };
        Running { task: Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span()))), waits_for }
    }
}

/// However the run ends, even by being dropped, what it spent is known.
impl Drop for Launcher {
    fn drop(&mut self) {
        self.account.control().set_usage(self.usage());
    }
}

fn may_have_taken_effect() -> CallError {
    let message =
        "the worker stopped during this call, which is not safe to repeat; it may have taken effect";
    CallError::OutcomeUnknown(message.to_owned())
}

async fn send<C: Capability>(
    Ready { pipeline, admitted, in_doubt }: &mut Ready<C>,
    stored: Option<Stored>,
    sender: &Sender,
) -> Result<(C::Reply, Charge), CallError> {
    let unstored = |failure: Failure| CallError::Other(failure.message);
    if let Some(stored) = stored {
        let _excused = pipeline.run.account().excuse();
        stored.await.map_err(unstored)?;
    }
    if *in_doubt {
        if !pipeline.may_repeat(admitted).await {
            return Err(may_have_taken_effect());
        }
        pipeline.count::<C>()?;
    }
    if let Some(wait) = admitted.wait.take() {
        let answer = wait.answer.await;
        // After a crash, a call whose answer was not stored would be taken for one that was never sent.
        let written = sender.send_with_receipt(Item::Answer(answer.clone())).await;
        written.map_err(|_| CallError::Other("the call was dropped".to_owned()))?.await.map_err(unstored)?;
        admitted.take_answer(answer)?;
    }
    pipeline.perform(admitted, &|piece, held| sender.send(Item::Piece(piece), Some(held))).await
}
