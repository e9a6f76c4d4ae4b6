//! A served run's subjects, headers, status and reply, for both ends.

use async_nats::service::{NATS_SERVICE_ERROR, NATS_SERVICE_ERROR_CODE};
use async_nats::{Client, HeaderMap, Message};
use bytes::Bytes;
use islet_host::{Event, Failure, FailureKind, Outcome, RunControl, Usage};
use serde::Serialize;
use serde_json::json;

pub const QUEUE_GROUP: &str = "islet";
pub const STREAM_HEADER: &str = "Islet-Stream";
pub const CANCEL_HEADER: &str = "Islet-Cancel";
pub const RUN_HEADER: &str = "Islet-Run";
const ERROR_HEADER: &str = "Islet-Error";
const USAGE_HEADER: &str = "Islet-Usage";
/// A broker closes the connection of a client that sends it a very long subject.
const MAX_INBOX_BYTES: usize = 256;

pub fn execute_subject(agent: &str) -> String {
    format!("islet.{agent}.execute")
}

/// Any message there cancels the run whose request gave `token` in [`CANCEL_HEADER`].
pub fn cancel_subject(token: &str) -> Option<String> {
    let is_plain = (16..=64).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_plain.then(|| format!("islet._cancel.{token}"))
}

pub async fn answer_yes_or_no(client: &Client, question: Message, is_so: bool) {
    if let Some(subject) = question.reply.filter(|subject| may_reply_to(subject)) {
        let _ = client.publish(subject, Bytes::from_static(if is_so { b"1" } else { b"0" })).await;
    }
}

pub fn header<'a>(headers: Option<&'a HeaderMap>, name: &str) -> Option<&'a str> {
    headers?.get(name).map(|value| value.as_str())
}

/// The worker publishes a guest's data there with its own rights, so a caller may name only an inbox.
pub fn is_inbox(subject: &str) -> bool {
    let is_plain = |token: &str| {
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic() && !b"*>".contains(&byte))
    };
    subject.len() <= MAX_INBOX_BYTES
        && (subject.starts_with("_INBOX.") || subject.starts_with("_INBOX_"))
        && subject.split('.').all(is_plain)
}

/// Replies may have any prefix, but must not make the worker write to JetStream or to other agents.
pub fn may_reply_to(subject: &str) -> bool {
    !subject.starts_with('$') && !subject.starts_with("islet.")
}

/// The HTTP status of a failure, which NATS services use as their error code too.
pub fn http_status(kind: FailureKind) -> u16 {
    match kind {
        FailureKind::Input => 400,
        FailureKind::NotFound => 404,
        FailureKind::Agent => 422,
        // Only this one, since proxies take 503 to mean that nothing ran.
        FailureKind::Busy => 503,
        FailureKind::Timeout => 504,
        _ => 500,
    }
}

pub fn encode_request(request: &impl Serialize) -> Result<Bytes, Failure> {
    let unwritable = |error| Failure::new(FailureKind::Input, format!("cannot write the request: {error}"));
    serde_json::to_vec(request).map(Bytes::from).map_err(unwritable)
}

/// The headers and body of a reply. A run that spent nothing and succeeded needs no headers.
pub fn encode_reply(outcome: &Outcome, run: &RunControl) -> (Option<HeaderMap>, Vec<u8>) {
    let mut headers = None::<HeaderMap>;
    if let Err(Failure { kind, .. }) = outcome.result {
        let headers = headers.get_or_insert_default();
        headers.insert(ERROR_HEADER, kind.name());
        headers.insert(RUN_HEADER, run.run_id());
        headers.insert(NATS_SERVICE_ERROR, kind.name());
        headers.insert(NATS_SERVICE_ERROR_CODE, http_status(kind).to_string());
    }
    if outcome.usage != Usage::default() {
        headers.get_or_insert_default().insert(USAGE_HEADER, json!(outcome.usage).to_string());
    }
    (headers, serde_json::to_vec(&outcome.to_envelope()).unwrap_or_default())
}

pub fn decode_reply(reply: &Message) -> Result<Outcome, Failure> {
    let header = |name| header(reply.headers.as_ref(), name);
    let kind = header(ERROR_HEADER).and_then(FailureKind::from_name).unwrap_or(FailureKind::Agent);
    let usage = header(USAGE_HEADER).and_then(|usage| serde_json::from_str(usage).ok()).unwrap_or_default();
    serde_json::from_slice(&reply.payload)
        .and_then(|envelope| Outcome::from_envelope(envelope, kind, usage))
        .map_err(|error| {
            let message = format!("the outcome is unknown: the reply is not a worker's ({error})");
            Failure::new(FailureKind::OutcomeUnknown, message)
        })
}

/// An event that the broker would not take leaves a notice in its place.
pub fn encode_event(event: &Event, client: &Client) -> Vec<u8> {
    let body = serde_json::to_vec(event).unwrap_or_default();
    if body.len() <= client.max_payload() {
        return body;
    }
    let data = json!({ "bytes": body.len(), "maxPayload": client.max_payload() });
    json!({ "type": "islet-event-too-large", "data": data }).to_string().into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::is_inbox;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_inbox_is_one_word_of_the_protocol(subject in "_INBOX[._](?s:[a-z.]{0,4}(.|[ *>\r\n])?[a-z.]{0,4})") {
            if is_inbox(&subject) {
                prop_assert!(async_nats::Subject::from(subject.as_str()).is_valid());
                prop_assert!(!subject.contains(|c: char| c.is_whitespace() || c.is_control() || "*>".contains(c)));
            }
        }
    }

    #[test]
    fn only_a_literal_inbox_takes_events() {
        assert!(is_inbox("_INBOX.abc.events") && is_inbox("_INBOX_team.abc"));
        let long = format!("_INBOX.{}", "a".repeat(300));
        for subject in ["", "orders", "_INBOX", "_INBOX.", "_INBOX..a", "_INBOX.*", "_INBOX.a b", &long] {
            assert!(!is_inbox(subject), "{subject}");
        }
    }
}
