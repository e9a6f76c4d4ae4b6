//! One request to whichever worker serves an agent, with its events and its reply.

use std::time::Duration;

use async_nats::{Client, HeaderMap, PublishErrorKind, StatusCode};
use bytes::Bytes;
use futures::StreamExt;
use islet_host::{EventSink, Failure, FailureKind, Outcome, RunRequest};
use parking_lot::Mutex;

use crate::backoff::Backoff;
use crate::{trace_context, wire};

/// How long the worker gets to answer a cancel.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);
/// The first may come before the worker listens for it.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// Why a caller waits no longer.
pub enum GiveUp {
    /// The run goes on. The text is the reason, such as "the deadline passed".
    Leave(String),
    /// The worker is asked to cancel the run.
    Cancel,
}

/// Runs `agent` on whichever worker serves it on NATS, and passes its events to `events` as they come. With a
/// failure it gives the id of the run in the worker's log, if one answered.
///
/// While every worker is busy, it tries again, until `give_up` resolves. If no answer has come by then, the failure
/// is `busy` where nothing ran, and otherwise `outcome-unknown`.
pub async fn call(
    client: &Client,
    agent: &str,
    request: &RunRequest,
    events: EventSink,
    give_up: impl Future<Output = GiveUp>,
) -> (Outcome, Option<String>) {
    let token = format!("{:032x}", rand::random::<u128>());
    let call = Call { client, agent, events, token, refusal: Mutex::default(), run: Mutex::default() };
    let stop = async {
        match give_up.await {
            GiveUp::Leave(why) => why,
            GiveUp::Cancel => {
                let _ = tokio::time::timeout(CANCEL_TIMEOUT, call.cancel()).await;
                "the wait was interrupted".to_owned()
            }
        }
    };
    let why = tokio::select! {
        biased;
        why = stop => why,
        outcome = call.until_admitted(request) => return (outcome.unwrap_or_else(Outcome::from), call.run.lock().take()),
    };
    let failure = match call.refusal.lock().take() {
        Some(busy) => Failure::new(FailureKind::Busy, format!("{busy}, and {why}; nothing ran")),
        None => Failure::new(
            FailureKind::OutcomeUnknown,
            format!(
                "the outcome is unknown: {why} with no answer, so the run may have happened or still be going"
            ),
        ),
    };
    (failure.into(), None)
}

struct Call<'a> {
    client: &'a Client,
    agent: &'a str,
    events: EventSink,
    /// Whoever knows it can cancel the run.
    token: String,
    /// The last "busy", while no request is out.
    refusal: Mutex<Option<Failure>>,
    run: Mutex<Option<String>>,
}

impl Call<'_> {
    /// Resolves once no request is out. The worker's answer ends the call first.
    async fn cancel(&self) {
        while let Some(subject) = wire::cancel_subject(&self.token).filter(|_| self.refusal.lock().is_none())
        {
            let _ = self.client.publish(subject, Bytes::new()).await;
            tokio::time::sleep(CANCEL_INTERVAL).await;
        }
    }

    /// Only "busy" is tried again: after anything else, the agent may have acted.
    async fn until_admitted(&self, request: &RunRequest) -> Result<Outcome, Failure> {
        let body = wire::encode_request(request)?;
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
        loop {
            *self.refusal.lock() = None;
            match self.attempt(body.clone()).await? {
                Outcome { result: Err(busy), .. } if busy.kind == FailureKind::Busy => {
                    *self.refusal.lock() = Some(busy)
                }
                outcome => return Ok(outcome),
            }
            backoff.pause().await;
        }
    }

    async fn attempt(&self, body: Bytes) -> Result<Outcome, Failure> {
        let unsent = |error: &dyn std::fmt::Display| {
            Failure::new(FailureKind::Host, format!("cannot send the request: {error}"))
        };
        // One subscription takes the events and the reply, which keeps their order.
        let inbox = self.client.new_inbox();
        let (events, reply) = (format!("{inbox}.events"), format!("{inbox}.reply"));
        let mut messages =
            self.client.subscribe(format!("{inbox}.*")).await.map_err(|error| unsent(&error))?;
        let mut headers = HeaderMap::new();
        headers.insert(wire::STREAM_HEADER, events.as_str());
        headers.insert(wire::CANCEL_HEADER, self.token.as_str());
        trace_context::add_trace_headers(&mut headers);
        let subject = wire::execute_subject(self.agent);
        let sent = self.client.publish_with_reply_and_headers(subject, reply, headers, body).await;
        sent.map_err(|error| match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => Failure::new(
                FailureKind::Input,
                format!("{}; raise the broker's max_payload, or use --durable", unsent(&error)),
            ),
            _ => unsent(&error),
        })?;
        while let Some(message) = messages.next().await {
            if message.status == Some(StatusCode::NO_RESPONDERS) {
                let message = format!("no worker serves {}; start one with `islet serve --nats`", self.agent);
                return Err(Failure::new(FailureKind::NotFound, message));
            }
            if *message.subject != events {
                *self.run.lock() =
                    wire::header(message.headers.as_ref(), wire::RUN_HEADER).map(str::to_owned);
                return wire::decode_reply(&message);
            }
            serde_json::from_slice(&message.payload).into_iter().for_each(&*self.events);
        }
        Err(Failure::new(
            FailureKind::OutcomeUnknown,
            "the outcome is unknown: the connection to NATS closed",
        ))
    }
}
