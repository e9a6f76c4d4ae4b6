//! One run's scripted world: it answers calls as the case says, and notes all that the guest does.

use std::sync::Arc;

use anyhow::{Context, Result};
use islet_host::backend::PieceSink;
use islet_host::protocol::CallError;
use islet_host::{Envelope, FailureKind};
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::case::{Beat, Call, Capability, Case};
use super::{exact, pattern};

#[derive(Clone, Default)]
pub struct Script {
    calls: Arc<[Call]>,
    seen: watch::Sender<Seen>,
}

#[derive(Default)]
struct Seen {
    /// What arrived for each of the case's calls.
    arrivals: Vec<Option<Arrival>>,
    unexpected: Vec<Value>,
    events: Vec<Value>,
    in_flight: usize,
    cancelled: usize,
}

#[derive(Clone)]
struct Arrival {
    request: Value,
    /// The gate that holds back its answer.
    held_by: Option<Beat>,
}

/// Counts a call as cancelled if it is dropped before its answer.
struct InFlight<'a> {
    seen: &'a watch::Sender<Seen>,
    is_answered: bool,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.seen.send_modify(|seen| {
            seen.in_flight -= 1;
            seen.cancelled += usize::from(!self.is_answered);
        });
    }
}

impl Seen {
    fn has_passed(&self, beat: &Beat) -> bool {
        match beat {
            Beat::Piece(_) => true,
            Beat::AwaitCalls(count) => self.arrivals.iter().flatten().count() >= *count,
            Beat::AwaitCancelled(count) => self.cancelled >= *count,
            Beat::AwaitEvent(content) => self.events.iter().any(|event| event == content),
        }
    }

    fn hold(&mut self, index: usize, beat: Option<&Beat>) {
        if let Some(Some(arrival)) = self.arrivals.get_mut(index) {
            arrival.held_by = beat.cloned();
        }
    }
}

impl Call {
    /// The fields of `request` that this call compares.
    fn compared(&self, request: &Value) -> Value {
        self.request.keys().map(|key| (key, request.get(key).cloned().unwrap_or_default())).collect()
    }
}

impl Script {
    pub fn new(case: &Case) -> Self {
        let seen = Seen { arrivals: vec![None; case.calls.len()], ..Seen::default() };
        Self { calls: case.calls.as_slice().into(), seen: watch::Sender::new(seen) }
    }

    /// Takes a stream event as Friday's JSON. Plain progress is kept as just its text.
    pub fn note_event(&self, json: &str) {
        let event = exact::parse(json).unwrap_or_else(|_| json!({"not JSON": json}));
        let is_plain = |content: &&Value| {
            content.is_string()
                && event
                    == json!({"type": "data-tool-progress", "data": {"toolName": "agent", "content": content}})
        };
        let event = event.pointer("/data/content").filter(is_plain).unwrap_or(&event).clone();
        self.seen.send_modify(|seen| seen.events.push(event));
    }

    /// The case's reply to a request, once its gates have opened.
    pub async fn answer(
        &self,
        to: Capability,
        request: Value,
        mut pieces: Option<PieceSink<'_>>,
    ) -> Result<Value, CallError> {
        let (index, call) = self
            .claim(to, request)
            .ok_or_else(|| CallError::Other("the case has no such call".to_owned()))?;
        self.seen.send_modify(|seen| seen.in_flight += 1);
        let mut in_flight = InFlight { seen: &self.seen, is_answered: false };
        for beat in &call.first {
            if let (Beat::Piece(text), Some(sink)) = (beat, &mut pieces) {
                sink(text)?;
            }
            self.seen.send_modify(|seen| seen.hold(index, Some(beat)));
            drop(self.seen.subscribe().wait_for(|seen| seen.has_passed(beat)).await);
            self.seen.send_modify(|seen| seen.hold(index, None));
        }
        let Some(answer) = call.error.clone().map(Err).or(call.reply.clone().map(Ok)) else {
            return std::future::pending().await;
        };
        in_flight.is_answered = true;
        answer
    }

    /// The first open call that the request matches or else, so that the diff shows why not, the first of its kind.
    fn claim(&self, to: Capability, request: Value) -> Option<(usize, &Call)> {
        let mut claimed = None;
        self.seen.send_modify(|seen| {
            let open = seen.arrivals.iter_mut().zip(self.calls.iter().enumerate());
            let open = open.filter(|(arrival, (_, call))| arrival.is_none() && call.to == to);
            let misses =
                |call: &Call| !pattern::matches(&call.request.clone().into(), &call.compared(&request));
            match open.min_by_key(|(_, (_, call))| misses(call)) {
                Some((arrival, call)) => {
                    *arrival = Some(Arrival { request, held_by: None });
                    claimed = Some(call);
                }
                None => seen.unexpected.push(json!({"to": to, "request": request})),
            }
        });
        claimed
    }

    /// Resolves once no call is waiting for its answer.
    pub async fn idle(&self) {
        drop(self.seen.subscribe().wait_for(|seen| seen.in_flight == 0).await);
    }

    /// A line for each call whose gate never opened, which explains a run that got stuck.
    pub fn closed_gates(&self) -> String {
        let seen = self.seen.borrow();
        let gates = seen
            .arrivals
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, it.as_ref()?.held_by.as_ref()?)));
        gates.map(|(index, gate)| format!("call {index} was still held by {}\n", json!(gate))).collect()
    }

    /// All that the run did, in the form of [`expectation`].
    pub fn observation(&self, reply: Envelope, kind: Option<FailureKind>) -> Result<Map<String, Value>> {
        let mut observed = match reply {
            Envelope::Ok(json) => {
                let result = exact::parse(&json).context("the result is not JSON")?;
                result.as_object().cloned().context("the result is not an object")?
            }
            Envelope::Err(message) => Map::from_iter([("error".to_owned(), message.into())]),
        };
        observed.extend(kind.map(|kind| ("kind".to_owned(), kind.name().into())));
        let seen = self.seen.borrow();
        let made = self.calls.iter().zip(&seen.arrivals).map(|(call, arrival)| match arrival {
            Some(Arrival { request, .. }) => json!({"to": call.to, "request": call.compared(request)}),
            None => "never made".into(),
        });
        observed.insert("events".to_owned(), seen.events.clone().into());
        observed.insert("calls".to_owned(), made.chain(seen.unexpected.iter().cloned()).collect());
        Ok(observed)
    }
}

/// All that a run of the case should do.
pub fn expectation(case: &Case) -> Map<String, Value> {
    let mut expected = case.expect.clone();
    if case.request().is_some() {
        expected.entry("events").or_insert_with(|| json!([]));
        let calls = case.calls.iter().map(|call| json!({"to": call.to, "request": call.request}));
        expected.insert("calls".to_owned(), calls.collect());
    }
    expected
}
