//! The way from a guest's request to a backend: validation, policy, budget, then the call with its
//! retries and deadline. No call goes around it.

mod http;
mod llm;
mod retry;
mod schema;
mod tools;
mod trace;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) use retry::SharedBackoff;
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::backend::{HttpBackend, LlmBackend, PieceSink, ToolBackend};
use crate::budget::Budget;
use crate::capacity::{Charge, Full, Gauge};
use crate::config::{Config, Size};
use crate::cpu::CpuMeter;
use crate::policy::{Policy, Scrubber, Secrets};
use crate::protocol::{CallError, CallKind, Metadata, Reply, Request};
use crate::{MAX_PAYLOAD, Usage};

/// Enough for a wide fan-out, and few enough that one run cannot take all of the host's sockets.
const MAX_IN_FLIGHT: usize = 64;

/// What all the runs of one agent share.
pub(crate) struct Access {
    pub metadata: Metadata,
    pub config: Config,
    pub policy: Policy,
    pub llm: Arc<dyn LlmBackend>,
    pub http: Arc<dyn HttpBackend>,
    pub tools: Arc<dyn ToolBackend>,
    pub foreign_tools: bool,
    pub provider_keys: Scrubber,
    pub backoff: Arc<SharedBackoff>,
    pub tool_grants_checked: AtomicBool,
}

/// One run's way out.
pub(crate) struct Gateway {
    pub cpu: Arc<CpuMeter>,
    access: Arc<Access>,
    secrets: Arc<Secrets>,
    budget: Budget,
    buffered: Arc<Gauge>,
    in_flight: Semaphore,
}

/// A call that policy has let through.
pub(crate) struct Admitted {
    /// Boxed, since it moves through several futures.
    call: Box<Call>,
    timeout: Duration,
    _held: Charge,
}

enum Call {
    Llm(llm::Call),
    Http(http::Call),
    Tool(tools::Call),
    ToolList,
}

fn invalid(message: impl Into<String>) -> CallError {
    CallError::InvalidRequest(message.into())
}

fn too_large(what: &str) -> CallError {
    CallError::upstream(None, format!("{what} is over the limit of 32 MiB"))
}

impl Gateway {
    pub fn new(
        access: Arc<Access>,
        secrets: Arc<Secrets>,
        worker_memory: Arc<Gauge>,
        cpu: Arc<CpuMeter>,
        spent: Usage,
    ) -> Self {
        let limits = access.config.limits;
        Self {
            cpu,
            access,
            secrets,
            budget: Budget::new(limits, spent),
            buffered: Gauge::new(limits.max_buffered().0, Some(worker_memory)),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        }
    }

    pub fn usage(&self) -> Usage {
        self.budget.usage()
    }

    /// Counts bytes that the host keeps for the run until the charge is dropped.
    pub fn hold(&self, bytes: usize) -> Result<Charge, CallError> {
        let mut charge = self.buffered.charge();
        hold_more(&mut charge, bytes)?;
        Ok(charge)
    }

    /// Applies every check that needs no waiting.
    pub fn admit(&self, request: Request) -> Result<Admitted, CallError> {
        let kind = request.kind();
        self.check(request).inspect_err(|refusal| trace::refused(kind, refusal))
    }

    fn check(&self, request: Request) -> Result<Admitted, CallError> {
        let size = request.size();
        if size > MAX_PAYLOAD {
            return Err(invalid("the request is over the limit of 32 MiB"));
        }
        let held = self.hold(size + request.size_of_trees())?;
        let (timeout_ms, call) = match request {
            Request::Llm(request) => (request.timeout_ms, Call::Llm(self.admit_llm(request)?)),
            Request::Http(request) => (request.timeout_ms, Call::Http(self.admit_http(request)?)),
            Request::Tool(request) => (request.timeout_ms, Call::Tool(self.admit_tool(request)?)),
            Request::ToolList {} => (None, Call::ToolList),
        };
        let timeout = match timeout_ms {
            Some(0) => return Err(invalid("the timeout must be above 0 ms")),
            Some(millis) => Duration::from_millis(millis.into()),
            None => call.default_timeout(),
        };
        Ok(Admitted { call: Box::new(call), timeout, _held: held })
    }

    /// Counts an admitted call, in the order that the guest started it.
    pub fn count(&self, admitted: &Admitted) -> Result<(), CallError> {
        let kind = admitted.call.kind();
        self.budget.count(kind).inspect_err(|refusal| trace::refused(kind, refusal))
    }

    /// Whether a call that may already have been sent can be sent again.
    pub async fn is_repeatable(&self, admitted: &Admitted) -> bool {
        match &*admitted.call {
            Call::Llm(_) | Call::ToolList => true,
            Call::Http(call) => call.repeatable,
            Call::Tool(call) => self.is_tool_repeatable(call).await,
        }
    }

    fn scrub(&self, text: &mut String) {
        self.secrets.scrubber.clean(text);
        self.access.provider_keys.clean(text);
    }

    /// Makes the call, and scrubs whatever comes back.
    pub async fn perform(&self, admitted: Admitted, pieces: PieceSink<'_>) -> Result<Reply, CallError> {
        let Admitted { mut call, timeout, _held } = admitted;
        let _turn = self.in_flight.acquire().await;
        let (span, kind) = (trace::start(&call), call.kind());
        // Boxed one by one, so that a waiting call takes only the memory that its kind needs.
        let work = async {
            match &mut *call {
                Call::Llm(call) => Box::pin(self.perform_llm(call, timeout, pieces)).await.map(Reply::Llm),
                Call::Http(call) => Box::pin(self.perform_http(call, timeout)).await.map(Reply::Http),
                Call::Tool(call) => self.perform_tool(call).await.map(Reply::Tool),
                Call::ToolList => self.list_tools().await.map(Reply::ToolList),
            }
        };
        let timed = tokio::time::timeout(timeout, pin!(work).instrument(span.clone())).await;
        let mut outcome = timed.unwrap_or_else(|_| Err(timed_out(kind, timeout)));
        if let Err(error) = &mut outcome {
            self.scrub(error.message_mut());
            *error.message_mut() = crate::text::cut(error.message(), 4096);
        }
        trace::finish(&span, &outcome);
        outcome
    }
}

fn hold_more(charge: &mut Charge, bytes: usize) -> Result<(), CallError> {
    charge.grow(bytes).map_err(|full| {
        CallError::OverBudget(match full {
            Full::Own => format!(
                "the run's requests in flight and unread replies are over {}; overlap fewer, or raise --max-buffered",
                Size(charge.limit())
            ),
            Full::Parent => "the worker is at its --max-memory-total".to_owned(),
        })
    })
}

fn timed_out(kind: CallKind, timeout: Duration) -> CallError {
    let what = match kind {
        CallKind::Llm => "the LLM call",
        CallKind::Http => "the HTTP request",
        CallKind::Tool => "the tool call",
        CallKind::ToolList => "listing tools",
    };
    CallError::TimedOut(format!("{what} timed out after {}", crate::config::Span(timeout)))
}

impl Call {
    fn kind(&self) -> CallKind {
        match self {
            Self::Llm(_) => CallKind::Llm,
            Self::Http(_) => CallKind::Http,
            Self::Tool(_) => CallKind::Tool,
            Self::ToolList => CallKind::ToolList,
        }
    }

    fn default_timeout(&self) -> Duration {
        match self {
            Self::Llm(call) if call.generation.model.provider == crate::protocol::Provider::ClaudeCode => {
                Duration::from_hours(1)
            }
            Self::Llm(_) => Duration::from_mins(10),
            Self::Http(_) => Duration::from_secs(30),
            Self::Tool(_) => Duration::from_hours(1),
            // A server's first start may download it.
            Self::ToolList => Duration::from_mins(2),
        }
    }
}
