//! Calls that really happen: one task for each, all delivering to one inbox.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::capacity::{Charge, Gauge};
use crate::cpu::CpuMeter;
use crate::gateway::{Access, Admitted, Gateway};
use crate::journal::Item;
use crate::policy::Secrets;
use crate::protocol::{CallError, Reply, Request};
use crate::reporter::Reporter;
use crate::{Failure, Usage};

/// What a run needs in order to make calls.
pub(crate) struct Outlet {
    pub access: Arc<Access>,
    pub secrets: Arc<Secrets>,
    pub worker_memory: Arc<Gauge>,
}

pub(super) enum Attempt {
    /// Never sent before, or safe to send again. If `stored` is given, it is sent only once that resolves.
    First { stored: Option<BoxFuture<'static, Result<(), Failure>>> },
    /// An earlier attempt of the run may have sent it.
    AfterCrash,
    /// An earlier attempt of the run read part of its stream.
    HalfRead,
}

pub(super) struct Delivery {
    pub call: u32,
    pub item: Item,
    pub held: Option<Charge>,
}

/// Made with the first call, so that a run without calls pays for none of it.
struct Open {
    gateway: Option<Arc<Gateway>>,
    // Boxed, since a channel allocates room for 32 messages at a time.
    sender: UnboundedSender<Box<Delivery>>,
    inbox: UnboundedReceiver<Box<Delivery>>,
    /// Taken from the inbox by a sweep, and still wanted.
    #[expect(clippy::vec_box, reason = "they come and go in boxes")]
    kept: Vec<Box<Delivery>>,
}

pub(super) struct Live {
    pub cpu: Arc<CpuMeter>,
    outlet: Option<Outlet>,
    spent_before: Usage,
    open: Option<Open>,
    has_had_a_turn: bool,
}

impl Live {
    pub fn new(outlet: Option<Outlet>, spent_before: Usage) -> Self {
        Self { cpu: Arc::default(), outlet, spent_before, open: None, has_had_a_turn: false }
    }

    pub fn take_first_turn(&mut self) -> bool {
        !std::mem::replace(&mut self.has_had_a_turn, true)
    }

    pub fn usage(&self) -> Usage {
        self.open
            .as_ref()
            .and_then(|open| open.gateway.as_ref())
            .map_or(self.spent_before, |gateway| gateway.usage())
    }

    fn open(&mut self) -> &mut Open {
        self.open.get_or_insert_with(|| {
            let (sender, inbox) = unbounded_channel();
            let gateway = self.outlet.take().map(|it| {
                Arc::new(Gateway::new(
                    it.access,
                    it.secrets,
                    it.worker_memory,
                    self.cpu.clone(),
                    self.spent_before,
                ))
            });
            Open { gateway, sender, inbox, kept: Vec::new() }
        })
    }

    /// Starts the work, or delivers its refusal at once.
    pub fn launch(
        &mut self,
        call: u32,
        request: Request,
        attempt: Attempt,
        reporter: &mut Reporter,
    ) -> Option<AbortOnDropHandle<()>> {
        let Open { gateway, sender, .. } = self.open();
        let sender = sender.clone();
        // The inbox closes only with the run, which then wants nothing more.
        let deliver = move |item, held| drop(sender.send(Box::new(Delivery { call, item, held })));
        let (gateway, admitted) = match admit(gateway.as_ref(), request, &attempt) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                reporter.failed_call(&refusal);
                deliver(Item::Outcome(Err(refusal)), None);
                return None;
            }
        };
        let task = async move {
            // A panic in a library must reach the guest as an error, not leave it waiting.
            let work = pin!(perform(&gateway, admitted, attempt, &deliver));
            let outcome = AssertUnwindSafe(gateway.cpu.time_polls(work)).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Err(CallError::Other("the host failed while making the call".to_owned()))
            });
            match outcome.and_then(|reply| Ok((gateway.hold(reply.size())?, reply))) {
                Ok((held, reply)) => deliver(Item::Outcome(Ok(reply)), Some(held)),
                Err(error) => deliver(Item::Outcome(Err(error)), None),
            }
        };
        Some(AbortOnDropHandle::new(tokio::spawn(task.in_current_span())))
    }

    /// Frees what has piled up for calls that were dropped, since a guest need never wait.
    pub fn sweep(&mut self, is_wanted: impl Fn(u32) -> bool) {
        if let Some(Open { inbox, kept, .. }) = self.open.as_mut().filter(|open| open.inbox.len() > 1000) {
            kept.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            kept.retain(|delivery| is_wanted(delivery.call));
        }
    }

    /// All that has arrived, after waiting up to `timeout` for the first.
    pub async fn receive(&mut self, timeout: Option<Duration>) -> Vec<Box<Delivery>> {
        let Open { inbox, kept, .. } = self.open();
        let mut deliveries = std::mem::take(kept);
        match if deliveries.is_empty() { timeout } else { Some(Duration::ZERO) } {
            // A timer would round this up to a millisecond. Yielding lets the calls make progress.
            Some(Duration::ZERO) => {
                tokio::task::yield_now().await;
                deliveries.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
            }
            Some(timeout) => {
                drop(tokio::time::timeout(timeout, inbox.recv_many(&mut deliveries, usize::MAX)).await)
            }
            None => drop(inbox.recv_many(&mut deliveries, usize::MAX).await),
        }
        deliveries
    }
}

fn admit(
    gateway: Option<&Arc<Gateway>>,
    request: Request,
    attempt: &Attempt,
) -> Result<(Arc<Gateway>, Admitted), CallError> {
    let gateway = gateway.ok_or_else(|| {
        CallError::Denied("an agent has no capability while it gives its metadata".to_owned())
    })?;
    if matches!(attempt, Attempt::HalfRead) {
        return Err(CallError::Interrupted("the worker stopped in the middle of this stream".to_owned()));
    }
    let admitted = gateway.admit(request)?;
    if matches!(attempt, Attempt::First { .. }) {
        gateway.count(&admitted)?;
    }
    Ok((gateway.clone(), admitted))
}

async fn perform(
    gateway: &Gateway,
    admitted: Admitted,
    attempt: Attempt,
    deliver: &(impl Fn(Item, Option<Charge>) + Sync),
) -> Result<Reply, CallError> {
    match attempt {
        Attempt::First { stored: Some(stored) } => {
            stored.await.map_err(|failure| CallError::Other(failure.message))?
        }
        Attempt::AfterCrash if gateway.is_repeatable(&admitted).await => gateway.count(&admitted)?,
        Attempt::AfterCrash => {
            let message =
                "the worker stopped during this call, which is not safe to repeat; it may have taken effect";
            return Err(CallError::OutcomeUnknown(message.to_owned()));
        }
        _ => {}
    }
    let mut pieces = |text: &str| {
        if !text.is_empty() {
            deliver(Item::Piece(text.to_owned()), Some(gateway.hold(text.len() + size_of::<Delivery>())?));
        }
        Ok(())
    };
    gateway.perform(admitted, &mut pieces).await
}
