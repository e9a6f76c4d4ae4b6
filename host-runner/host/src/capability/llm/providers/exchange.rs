//! One request to a provider and its reply, read within bounds.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::StreamExt;
use http::header::CONTENT_TYPE;
use reqwest::Response;
use sse_stream::SseStream;

use super::WireFormat;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::turn::Turn;
use crate::MAX_PAYLOAD;
use crate::net::BackendError;

const MAX_ERROR_BODY: usize = 64 << 10;

/// Each streamed token comes in an envelope of some hundred bytes, so a stream is far longer than its text.
const MAX_STREAM: usize = 8 * MAX_PAYLOAD;

/// Gives the response if its status is a success.
pub(super) async fn accepted(
    endpoint: &Endpoint,
    answer: reqwest::Result<Response>,
) -> Result<Response, BackendError> {
    let mut response = answer.map_err(|error| Fault::Transport(error).explain(endpoint))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status().as_u16(), Box::new(std::mem::take(response.headers_mut())));
    // Part of a body could end in part of a key, and the status says enough.
    let body = whole_body(response, MAX_ERROR_BODY).await.unwrap_or_default();
    Err(Fault::Refused { status, headers, body }.explain(endpoint))
}

pub(super) async fn read(
    response: Response,
    streaming: bool,
    wire: &mut impl WireFormat,
    turn: &mut Turn<'_>,
) -> Result<(), Fault> {
    // Some compatible servers answer a request for a stream in one piece.
    let is_json = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/json"));
    if streaming && !is_json {
        read_events(response, wire, turn).await
    } else {
        wire.read_whole(&whole_body(response, MAX_PAYLOAD).await?, turn)
    }
}

async fn whole_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Fault::Transport)? {
        if body.len() + chunk.len() > limit {
            return Err(Fault::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn read_events(
    response: Response,
    wire: &mut impl WireFormat,
    turn: &mut Turn<'_>,
) -> Result<(), Fault> {
    // The parser buffers an event until it ends, so its input is what has to be bounded.
    let (since_event, mut in_all) = (AtomicUsize::new(0), 0);
    let chunks = response.bytes_stream().map(|chunk| {
        let chunk = chunk.map_err(|_| Halt::Broken)?;
        in_all += chunk.len();
        match since_event.fetch_add(chunk.len(), Relaxed) {
            pending if pending > MAX_PAYLOAD => Err(Halt::Past(MAX_PAYLOAD)),
            _ if in_all > MAX_STREAM => Err(Halt::Past(MAX_STREAM)),
            _ => Ok(chunk),
        }
    });
    let mut events = pin!(SseStream::from_bytes_stream(chunks));
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| match error {
            sse_stream::Error::Body(cause) => match cause.downcast_ref() {
                Some(&Halt::Past(limit)) => Fault::TooLarge(limit),
                _ => Fault::Cut,
            },
            malformed => Fault::Garbled(format!("it is not an event stream ({malformed})")),
        })?;
        since_event.store(0, Relaxed);
        if let Some(data) = event.data.filter(|data| !data.is_empty())
            && wire.read_event(&data, turn)?
        {
            break;
        }
    }
    turn.finish_reason.map(drop).ok_or(Fault::Cut)
}

#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("the connection broke")]
    Broken,
    #[error("more than {0} bytes")]
    Past(usize),
}
