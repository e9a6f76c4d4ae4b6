//! The steps that every call takes, whatever its capability: admit, count, queue, deadline, perform and scrub.
//! No call goes around them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span};

use crate::budget::Budget;
use crate::capability::{
    Admission, Answer, CallContext, Caller, Capabilities, Capability, RunContext, Wait, Weight, call_span,
};
use crate::capacity::{Account, Charge, Full, Gauge};
use crate::config::{self, Limits};
use crate::cpu::CpuMeter;
use crate::secrets::{Scrubber, Secrets};
use crate::world::CallError;
use crate::{MAX_PAYLOAD, Usage, text};

/// Enough for a wide fan-out, and few enough that one run cannot take all of the host's sockets.
const MAX_IN_FLIGHT: usize = 64;
const MAX_MESSAGE_BYTES: usize = 4096;
/// About what a piece takes besides its bytes, while it waits for the guest.
const PIECE_OVERHEAD: usize = 192;

/// What all the runs of one agent may reach.
pub(crate) struct Access {
    pub capabilities: Capabilities,
    limits: Limits,
    backend_keys: Arc<Scrubber>,
}

/// What one run may reach, and for whom.
pub(crate) struct RunAccess {
    pub agent: Arc<Access>,
    pub secrets: Arc<Secrets>,
    pub caller: Caller,
}

impl Access {
    pub fn new(capabilities: Capabilities, limits: Limits) -> Self {
        let backend_keys = Arc::new(Scrubber::new(capabilities.credentials()));
        Self { capabilities, limits, backend_keys }
    }
}

/// One run's way out.
pub(crate) struct Pipeline {
    pub run: RunContext,
    access: Arc<Access>,
    in_flight: Semaphore,
}

/// A call that the grants have let through.
pub(crate) struct Admitted<C: Capability> {
    /// Boxed, since it moves through several futures.
    call: Box<C::Call>,
    pub wait: Option<Wait>,
    is_repeatable: bool,
    timeout: Duration,
    /// A timeout that the guest set covers the queue. A default one does not, or it would cut a wide fan-out short.
    timeout_covers_queue: bool,
    _held: Charge,
}

impl<C: Capability> Admitted<C> {
    pub fn take_answer(&mut self, answer: Answer) -> Result<(), CallError> {
        C::take_answer(&mut self.call, answer).inspect_err(trace_refusal::<C>)
    }
}

/// Takes a scrubbed piece of a streamed reply, and the charge for it.
pub(crate) type PieceSink<'a> = &'a (dyn Fn(Vec<u8>, Charge) + Sync);

impl Pipeline {
    /// `spent` is what earlier attempts of the run have used of its budget.
    pub fn new(access: RunAccess, cpu: Arc<CpuMeter>, account: Arc<Account>, spent: Usage) -> Self {
        let RunAccess { agent: access, secrets, caller } = access;
        let run = RunContext {
            cpu,
            secrets,
            caller: Arc::new(caller),
            budget: Budget::new(access.limits, spent),
            backend_keys: access.backend_keys.clone(),
            buffered: Gauge::new(access.limits.max_buffered().0, account),
        };
        Self { run, access, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    fn capability<C: Capability>(&self) -> &C {
        C::among(&self.access.capabilities)
    }

    /// Applies every check that needs no waiting.
    pub fn admit<C: Capability>(&self, request: C::Request) -> Result<Admitted<C>, CallError> {
        self.check(request).inspect_err(trace_refusal::<C>)
    }

    fn check<C: Capability>(&self, request: C::Request) -> Result<Admitted<C>, CallError> {
        let Weight { bytes, parsed } = C::weigh(&request);
        if bytes > MAX_PAYLOAD {
            return Err(CallError::invalid("the request is over the limit of 32 MiB"));
        }
        let (held, is_repeatable) =
            (self.run.hold(bytes + parsed).map_err(Full::refusal)?, C::is_repeatable(&request));
        let Admission { call, timeout_ms, default_timeout, wait } =
            self.capability::<C>().admit(request, &self.run)?;
        let timeout = match timeout_ms {
            Some(0) => return Err(CallError::invalid("the timeout must be above 0 ms")),
            Some(millis) => Duration::from_millis(millis.into()),
            None => default_timeout,
        };
        let timeout_covers_queue = timeout_ms.is_some();
        Ok(Admitted { call: Box::new(call), wait, is_repeatable, timeout, timeout_covers_queue, _held: held })
    }

    /// Counts an admitted call against the run's budget.
    pub fn count<C: Capability>(&self) -> Result<(), CallError> {
        self.run.budget.count(C::COUNTER).inspect_err(trace_refusal::<C>)
    }

    /// After a crash, whether the call's service says that it is safe to send again.
    pub fn may_repeat<'a, C: Capability>(
        &'a self,
        admitted: &'a Admitted<C>,
    ) -> impl Future<Output = bool> + Send + use<'a, C> {
        self.capability::<C>().may_repeat(&admitted.call)
    }

    /// Queues the call, makes it within its deadline, and scrubs whatever comes back. The charge is the reply's.
    pub async fn perform<C: Capability>(
        &self,
        admitted: &mut Admitted<C>,
        pieces: PieceSink<'_>,
    ) -> Result<(C::Reply, Charge), CallError> {
        // Its request, and earlier replies, were counted whether or not there was room.
        self.run.account().until_within_bounds().await;
        let (_turn, deadline) = match self.in_flight.try_acquire() {
            Ok(turn) => (Some(turn), Instant::now() + admitted.timeout),
            Err(_) if admitted.timeout_covers_queue => {
                let deadline = Instant::now() + admitted.timeout;
                let turn = timeout_at(deadline, self.in_flight.acquire()).await;
                let turn = turn.inspect_err(|_| self.run.budget.uncount(C::COUNTER));
                (turn.map_err(|_| never_sent::<C>(admitted.timeout))?.ok(), deadline)
            }
            Err(_) => (self.in_flight.acquire().await.ok(), Instant::now() + admitted.timeout),
        };

        let (run, span, mut held_back) = (&self.run, C::span(&admitted.call), Vec::new());
        let is_repeatable = admitted.is_repeatable;
        let hold = |bytes| run.hold(bytes).map_err(|full| full.lost_reply(is_repeatable));
        let pass = |piece: Vec<u8>| {
            if piece.is_empty() {
                Ok(())
            } else {
                hold(piece.len() + PIECE_OVERHEAD).map(|held| pieces(piece, held))
            }
        };
        let mut scrub_and_pass = |piece: &[u8]| {
            held_back.extend_from_slice(piece);
            run.scrub_bytes(&mut held_back);
            let undecided = held_back.split_off(held_back.len() - run.undecided_tail(&held_back));
            pass(std::mem::replace(&mut held_back, undecided))
        };
        let performed = {
            let context = CallContext { run, is_repeatable, deadline, pieces: &mut scrub_and_pass };
            let work = pin!(self.capability::<C>().perform(&mut admitted.call, context));
            let left = deadline.duration_since(Instant::now());
            run.account().memory_waits.timeout(left, pin!(work.instrument(span.clone()))).await
        };

        let mut outcome =
            performed.unwrap_or_else(|| Err(timed_out::<C>(admitted.timeout))).and_then(|reply| {
                pass(held_back)?;
                let reply = C::scrub(reply, run)?;
                let held = hold(C::reply_size(&reply))?;
                Ok((reply, held))
            });
        match &mut outcome {
            Ok(_) if span.is_disabled() => {}
            Ok((reply, _)) => C::record(&span, reply).iter().for_each(|kind| mark_failed(&span, kind)),
            Err(error) => {
                run.scrub(error.message_mut());
                *error.message_mut() = text::cut(error.message(), MAX_MESSAGE_BYTES);
                mark_failed(&span, error.kind());
            }
        }
        outcome
    }
}

fn timed_out<C: Capability>(timeout: Duration) -> CallError {
    CallError::TimedOut(format!("{} timed out after {}", C::ACTION, config::Span(timeout)))
}

fn never_sent<C: Capability>(timeout: Duration) -> CallError {
    let mut error = timed_out::<C>(timeout);
    *error.message_mut() += &format!(", unsent, behind the run's {MAX_IN_FLIGHT} calls in flight");
    trace_refusal::<C>(&error);
    error
}

/// The span of a call that was never sent. It has no target, since nothing has vouched for the guest's text.
fn trace_refusal<C: Capability>(error: &CallError) {
    mark_failed(&call_span!("refused", otel.name = C::OPERATION), error.kind());
}

fn mark_failed(span: &Span, kind: &str) {
    span.record("error.type", kind).record("otel.status_code", "error");
}
