//! The trait that each capability implements.

use std::borrow::Cow;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tracing::Span;
use wasmtime::component::{ComponentNamedList, Lift, Lower};

use super::{CallContext, Listed, RunContext};
use crate::budget::Counter;
use crate::grants::Ask;
use crate::world::{CallError, Metadata};

/// One kind of call, bound to one agent's grants. The [`pipeline`](crate::pipeline) takes each call through
/// these steps in order, and does the rest: counting, queueing, the deadline, the span and the memory held.
pub(crate) trait Capability: Listed + Send + Sync + Sized + 'static {
    /// What the guest passes. Its serde form is the journal's.
    type Request: Clone + Serialize + Send + 'static;
    /// A request that has been checked against the grants, with its defaults filled in.
    type Call: Send + Sync;

    /// Its word in `islet trace`.
    const LABEL: &str;
    /// As in "the HTTP request timed out".
    const ACTION: &str;
    /// The name of the span of a call that is refused.
    const OPERATION: &str;
    const COUNTER: Counter;

    /// Defines a function of the WIT world, or gives `None` if it is not this capability's.
    fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>>;

    /// What the agent's metadata asks of this capability.
    fn asks(&self) -> Vec<Ask>;

    /// A warning for each grant that can match nothing.
    fn idle_grants(&self) -> Vec<String>;

    /// The keys that it sends, by name, to be scrubbed from every reply.
    fn credentials(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    async fn shutdown(&self) {}

    /// The request without what a journal must not hold.
    fn journal_form(request: &Self::Request) -> Cow<'_, Self::Request> {
        Cow::Borrowed(request)
    }

    /// What the agent's metadata adds to a request. A replay compares it too.
    fn settings(_request: &Self::Request, _metadata: &Metadata) -> Option<serde_json::Value> {
        None
    }

    fn weigh(request: &Self::Request) -> Weight;

    /// Whether the request is known to be safe to send twice.
    fn is_repeatable(request: &Self::Request) -> bool;

    /// Applies every check that needs no waiting.
    fn admit(&self, request: Self::Request, run: &RunContext) -> Result<Admission<Self::Call>, CallError>;

    /// After a crash, for a request that is not known to be repeatable: whether its service says that it is.
    fn may_repeat(&self, _call: &Self::Call) -> impl Future<Output = bool> + Send {
        std::future::ready(false)
    }

    /// Takes the answer to the [`Wait`] of a call's admission. An error ends the call unsent.
    fn take_answer(_call: &mut Self::Call, _answer: Answer) -> Result<(), CallError> {
        Ok(())
    }

    /// Made with [`call_span!`](super::call_span). No prompt, argument, path or message belongs in it.
    fn span(call: &Self::Call) -> Span;

    /// Dropping the future cancels the work.
    fn perform(
        &self,
        call: &mut Self::Call,
        context: CallContext<'_>,
    ) -> impl Future<Output = Result<Self::Reply, CallError>> + Send;

    /// Takes the secrets out of every part of a reply, and checks what that could have broken.
    fn scrub(reply: Self::Reply, run: &RunContext) -> Result<Self::Reply, CallError>;

    /// Records a reply in its span, and gives the `error.type` of one that reports a failure.
    fn record(span: &Span, reply: &Self::Reply) -> Option<String>;

    /// The bytes that the host holds until the guest takes the reply.
    fn reply_size(reply: &Self::Reply) -> usize;

    /// A journal's request, as one line of a trace.
    fn describe_request(json: &str) -> serde_json::Result<String>;

    fn describe_reply(reply: &Self::Reply) -> Ending;
}

/// The shapes that a capability's functions can have. The runtime defines each as a step onto the seam.
pub(crate) trait Import {
    /// `func(P) -> call`
    fn start<C: Capability, P: ComponentNamedList + Lift + 'static>(
        &mut self,
        request: fn(P) -> C::Request,
    ) -> wasmtime::Result<()>;

    /// `func(call) -> result<T, call-error>`
    fn finish<C: Capability, T: Lower + 'static>(&mut self, reply: fn(C::Reply) -> T)
    -> wasmtime::Result<()>;

    /// `func(borrow<call>) -> option<T>`, which blocks for the next piece.
    fn next_piece<C: Capability, T: Lower + 'static>(
        &mut self,
        piece: fn(Vec<u8>) -> T,
    ) -> wasmtime::Result<()>;

    /// `func(borrow<call>) -> list<T>`, which gives the pieces that have arrived.
    fn arrived_pieces<C: Capability, T: Lower + 'static>(
        &mut self,
        piece: fn(Vec<u8>) -> T,
    ) -> wasmtime::Result<()>;
}

/// The memory that a request takes.
#[derive(Default)]
pub(crate) struct Weight {
    /// As the guest passed it, which is what [`MAX_PAYLOAD`](crate::MAX_PAYLOAD) limits.
    pub bytes: usize,
    /// The JSON that the host keeps parsed, which can take a hundred times the memory of its text.
    pub parsed: usize,
}

/// A call that may go ahead.
pub(crate) struct Admission<Call> {
    pub call: Call,
    /// As the guest set it.
    pub timeout_ms: Option<u32>,
    pub default_timeout: Duration,
    pub wait: Option<Wait>,
}

impl<Call> Admission<Call> {
    pub fn new(call: Call, timeout_ms: Option<u32>, default_timeout: Duration) -> Self {
        Self { call, timeout_ms, default_timeout, wait: None }
    }
}

/// Something outside the run that a call waits for before it is performed, such as a person or another job.
/// It takes no place in the queue and none of the call's timeout, and a durable run may be suspended meanwhile.
pub(crate) struct Wait {
    /// What it is, for the journal and for whoever has to answer.
    pub on: Box<RawValue>,
    /// A resumed run admits the call again, so this must also find an answer that was given earlier.
    pub answer: BoxFuture<'static, Answer>,
}

/// What ended a call's wait.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    /// Any JSON.
    pub value: Box<RawValue>,
    /// Who gave it, if anyone did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When, in microseconds since 1970.
    pub given: i64,
}

/// How a call ended, in a trace. Notes and kinds are the host's words and numbers; a message may be anyone's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    /// The journal ends while it is in flight.
    Unfinished,
    /// The journal ends while it waits for an answer.
    Waiting,
    /// The guest dropped it, or returned.
    Cancelled,
    /// With a note on the reply.
    Replied(String),
    /// With a note on a reply that reports a failure or is cut short.
    Doubtful(String),
    /// The guest got an error.
    Failed {
        /// Such as `denied`.
        kind: String,
        /// What the guest was told.
        message: String,
    },
}
