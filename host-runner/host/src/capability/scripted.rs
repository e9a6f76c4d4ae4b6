//! A capability for the tests of the seam and the journal, whose request says what it does.

use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::to_raw_value;
use tracing::Span;

use super::{
    Admission, Answer, CallContext, Capability, Ending, Import, RunContext, Wait, Weight, call_span,
};
use crate::budget::Counter;
use crate::grants::Ask;
use crate::world::CallError;

/// The world outside a run. A test sets it once the capability is bound.
pub(crate) trait Outside: Send + Sync {
    fn send(&self, request: &Request);
    /// Whether whoever is asked ever answers.
    fn answers(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Scripted(pub Mutex<Option<std::sync::Arc<dyn Outside>>>);

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Request {
    /// The reply is this, too.
    pub name: String,
    pub is_repeatable: bool,
    /// The answer that it waits for. Only `true` lets it be sent.
    pub approval: Option<bool>,
    pub pieces: Vec<Vec<u8>>,
    /// How often it yields before each piece and before its outcome.
    pub slowness: u8,
    pub fails: bool,
    pub hangs: bool,
    pub timeout_ms: Option<u32>,
}

impl Capability for Scripted {
    type Request = Request;
    type Call = Request;

    const LABEL: &str = "test";
    const ACTION: &str = "the scripted call";
    const OPERATION: &str = "scripted";
    const COUNTER: Counter = Counter::Unreported { did: "made scripted calls", limit: 1000 };

    fn link(_: &mut impl Import, _: &str, _: &str) -> Option<wasmtime::Result<()>> {
        None
    }

    fn asks(&self) -> Vec<Ask> {
        Vec::new()
    }

    fn idle_grants(&self) -> Vec<String> {
        Vec::new()
    }

    fn weigh(request: &Request) -> Weight {
        Weight { bytes: request.name.len(), parsed: 0 }
    }

    fn is_repeatable(request: &Request) -> bool {
        request.is_repeatable
    }

    fn admit(&self, request: Request, _: &RunContext) -> Result<Admission<Request>, CallError> {
        let answers = self.0.lock().as_ref().unwrap().answers();
        let wait = request.approval.map(|approved| Wait {
            on: to_raw_value(&request.name).unwrap(),
            answer: Box::pin(async move {
                if !answers {
                    std::future::pending::<()>().await;
                }
                Answer { value: to_raw_value(&approved).unwrap(), by: Some("the test".to_owned()), given: 0 }
            }),
        });
        let timeout_ms = request.timeout_ms;
        Ok(Admission { wait, ..Admission::new(request, timeout_ms, Duration::from_hours(1)) })
    }

    fn take_answer(_: &mut Request, answer: Answer) -> Result<(), CallError> {
        if answer.value.get() == "true" { Ok(()) } else { Err(CallError::Denied("not approved".to_owned())) }
    }

    fn span(_: &Request) -> Span {
        call_span!("scripted",)
    }

    async fn perform(&self, call: &mut Request, context: CallContext<'_>) -> Result<String, CallError> {
        self.0.lock().as_ref().unwrap().send(call);
        let dawdle = async || {
            for _ in 0..call.slowness {
                tokio::task::yield_now().await;
            }
        };
        for piece in &call.pieces {
            dawdle().await;
            (context.pieces)(piece)?;
        }
        dawdle().await;
        if call.hangs {
            std::future::pending::<()>().await;
        }
        if call.fails { Err(CallError::upstream(Some(500), &call.name)) } else { Ok(call.name.clone()) }
    }

    fn scrub(mut reply: String, run: &RunContext) -> Result<String, CallError> {
        run.scrub(&mut reply);
        Ok(reply)
    }

    fn record(_: &Span, _: &String) -> Option<String> {
        None
    }

    fn reply_size(reply: &String) -> usize {
        reply.len()
    }

    fn describe_request(json: &str) -> serde_json::Result<String> {
        Ok(json.to_owned())
    }

    fn describe_reply(reply: &String) -> Ending {
        Ending::Replied(reply.clone())
    }
}
