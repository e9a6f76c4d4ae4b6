//! Tickets: the messages of the work queue.

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use bytes::Bytes;
use islet_host::Failure;

use super::id::JobId;
use super::store::Store;
use super::subject;
use crate::trace_context;

/// Whether to issue a ticket for a job that has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Issue {
    UnlessQueued,
    /// For when the one that is there may be about to be used up.
    Another,
}

/// `queue` is an agent's id, or [`subject::COMMANDS`].
pub async fn issue(store: &Store, queue: &str, job: &JobId, when: Issue) -> Result<(), Failure> {
    let publish = || async {
        let mut headers = HeaderMap::new();
        trace_context::add_trace_headers(&mut headers);
        if when == Issue::UnlessQueued {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, "0");
        }
        match store.publish(subject::ticket(queue, job), headers, Bytes::new()).await {
            Err(error) if !error.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE) => Err(error),
            _ => Ok(()),
        }
    };
    store.retry("queue the job", publish).await
}

/// The queue that a ticket's subject names.
pub fn queue_of(subject: &str) -> &str {
    subject.split('.').nth(2).unwrap_or_default()
}
