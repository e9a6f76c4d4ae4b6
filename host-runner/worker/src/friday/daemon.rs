//! Requests to the daemon's capabilities, and what its failures mean.

use async_nats::{Client, RequestErrorKind};
use bytes::Bytes;
use islet_host::protocol::CallError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::surrogates;

/// One session's capabilities. The default has no session, for an agent that is only to be described.
#[derive(Default)]
pub struct Daemon {
    session: Option<(Client, String)>,
}

/// A request that failed.
pub(super) enum DaemonError {
    /// The daemon tried to fetch a URL, and got no answer.
    FetchFailed(CallError),
    Other(CallError),
}

impl From<CallError> for DaemonError {
    fn from(error: CallError) -> Self {
        Self::Other(error)
    }
}

impl From<DaemonError> for CallError {
    fn from(error: DaemonError) -> Self {
        let (DaemonError::FetchFailed(error) | DaemonError::Other(error)) = error;
        error
    }
}

/// Finishes a sentence about a message that the broker would refuse.
pub(super) fn over_max_payload(bytes: usize, max_payload: usize) -> Option<String> {
    (bytes > max_payload)
        .then(|| format!("takes {bytes} bytes, and the max_payload of Friday's broker is {max_payload}"))
}

impl Daemon {
    pub(super) fn new(client: Client, session: &str) -> Self {
        Self { session: Some((client, session.to_owned())) }
    }

    /// Gives the reply's JSON. It has no deadline of its own, since a tool may wait for a person.
    pub(super) async fn request(
        &self,
        capability: &str,
        body: &impl Serialize,
    ) -> Result<Bytes, DaemonError> {
        let absent = || CallError::upstream(None, format!("no Friday daemon is answering {capability}"));
        let (client, session) = self.session.as_ref().ok_or_else(absent)?;
        let body = serde_json::to_vec(body).map_err(|error| CallError::InvalidRequest(error.to_string()))?;
        if let Some(excess) = over_max_payload(body.len(), client.max_payload()) {
            return Err(CallError::InvalidRequest(format!("the {capability} request {excess}")).into());
        }
        let reply = client.request(format!("caps.{session}.{capability}"), body.into()).await;
        let reply = reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => absent(),
            _ => CallError::OutcomeUnknown(format!("Friday's reply to {capability} was lost: {error}")),
        })?;
        let reply = surrogates::replace_unpaired(reply.payload);
        match failure_in(&reply) {
            Some(text) => Err(classify(text, capability, client.max_payload())),
            None => Ok(reply),
        }
    }

    pub(super) async fn request_as<T: DeserializeOwned>(
        &self,
        capability: &str,
        body: &impl Serialize,
    ) -> Result<T, DaemonError> {
        serde_json::from_slice(&self.request(capability, body).await?).map_err(|error| {
            CallError::upstream(None, format!("cannot read Friday's reply to {capability}: {error}")).into()
        })
    }
}

/// Only an object whose sole key is a string `error` is a failure: a tool's data may have that key too.
fn failure_in(reply: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Failed {
        error: String,
    }
    // Serde would also fill a struct from an array.
    let object = Some(reply).filter(|reply| reply.trim_ascii_start().starts_with(b"{"))?;
    serde_json::from_slice(object).ok().map(|Failed { error }| error)
}

/// The daemon's failures have no code, so this is the one place that reads their text.
fn classify(text: String, capability: &str, max_payload: usize) -> DaemonError {
    const INVALID: [&str; 7] = [
        "Invalid JSON in ",
        "Invalid LLM request",
        "Invalid HTTP request",
        "No model specified",
        "invalid tool call payload",
        "Unknown tool: ",
        "MCP error -32602",
    ];
    const TIMED_OUT: [&str; 2] = ["HTTP fetch failed: The signal has been aborted", "MCP error -32001"];
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let is_failed_fetch = text.starts_with("HTTP fetch failed");
    let error = match text.as_str() {
        "unknown session" => CallError::Other("Friday has ended this run: unknown session".to_owned()),
        "MAX_PAYLOAD_EXCEEDED" => CallError::upstream(
            None,
            format!(
                "the reply to {capability} is over the max_payload of Friday's broker, {max_payload} bytes"
            ),
        ),
        _ if starts_with_any(&INVALID) => CallError::InvalidRequest(text),
        _ if starts_with_any(&TIMED_OUT) => CallError::TimedOut(text),
        _ if text.starts_with("MCP error -32000: Connection closed") => CallError::OutcomeUnknown(text),
        _ => CallError::upstream(None, text),
    };
    if is_failed_fetch { DaemonError::FetchFailed(error) } else { DaemonError::Other(error) }
}
