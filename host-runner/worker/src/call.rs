//! One request to whichever worker serves an agent, with its events and its reply.

use std::time::Duration;

use async_nats::{Client, HeaderMap, PublishErrorKind, StatusCode};
use bytes::Bytes;
use futures::StreamExt;
use islet_host::{EventSink, Failure, FailureKind, Outcome, RunRequest};

use crate::backoff::Backoff;
use crate::{trace_context, wire};

/// Runs `agent` on whichever worker serves it on NATS, and passes its events to `events` as they come.
///
/// While every worker is busy, it tries again. It waits until `give_up` resolves with the reason, such as
/// "the deadline passed". The failure is then `busy` if nothing ran, and otherwise `outcome-unknown`.
pub async fn call(
    client: &Client,
    agent: &str,
    request: &RunRequest,
    events: EventSink,
    give_up: impl Future<Output = String>,
) -> Outcome {
    let mut call = Call { client, agent, events, refusal: None };
    let why = tokio::select! {
        outcome = call.until_admitted(request) => return outcome.unwrap_or_else(Outcome::from),
        why = give_up => why,
    };
    match call.refusal {
        Some(busy) => Failure::new(FailureKind::Busy, format!("{busy}, and {why}; nothing ran")),
        None => Failure::new(
            FailureKind::OutcomeUnknown,
            format!(
                "the outcome is unknown: {why} with no answer, so the run may have happened or still be going"
            ),
        ),
    }
    .into()
}

struct Call<'a> {
    client: &'a Client,
    agent: &'a str,
    events: EventSink,
    /// The last "busy", while no request is out.
    refusal: Option<Failure>,
}

impl Call<'_> {
    /// Only "busy" is tried again: after anything else, the agent may have acted.
    async fn until_admitted(&mut self, request: &RunRequest) -> Result<Outcome, Failure> {
        let body = wire::encode_request(request)?;
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
        loop {
            self.refusal = None;
            match self.attempt(body.clone()).await? {
                Outcome { result: Err(busy), .. } if busy.kind == FailureKind::Busy => {
                    self.refusal = Some(busy)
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
