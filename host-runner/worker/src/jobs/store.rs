//! Requests to JetStream, and riding out a broker that is restarting, choosing a leader or full.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::context::ContextBuilder;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::RawMessage;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use bytes::Bytes;
use islet_host::{Failure, FailureKind};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gauge::Gauge;
use super::stream_info::StreamInfo;
use super::subject::{self, STREAMS};
use crate::backoff::Backoff;

/// A request that a change of leader swallowed gets no answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than a cluster takes to choose a leader.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const ROOM_FOR_HEADERS: usize = 1280;
/// About what a stored message takes besides its payload.
const MESSAGE_OVERHEAD: usize = 512;
/// Larger messages would hold up the broker's other clients.
const MAX_PART_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    pub jetstream: jetstream::Context,
    retry_timeout: Duration,
    gauges: Arc<[Gauge; STREAMS.len()]>,
}

#[derive(Debug)]
pub enum BrokerError {
    Refused(jetstream::Error),
    /// No stream takes the subject, or it has no leader.
    NoStream,
    Unanswered(String),
    Full,
}

impl BrokerError {
    pub fn behind() -> Self {
        Self::Unanswered("its leader is behind".to_owned())
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Refused(error) if error.error_code() == code)
    }

    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full)
            || self.is(ErrorCode::ACCOUNT_RESOURCES_EXCEEDED)
            || self.is(ErrorCode::INSUFFICIENT_RESOURCES)
            || (self.is(ErrorCode::STREAM_STORE_FAILED) && self.to_string().contains("maximum"))
    }
}

impl std::fmt::Display for BrokerError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(error) => error.fmt(f),
            Self::NoStream => f.write_str("no stream answers"),
            Self::Full => f.write_str("the stream is full"),
            Self::Unanswered(why) => f.write_str(why),
        }
    }
}

pub fn store_is_full() -> Failure {
    let message = "busy: the broker's store is full; give it more room, or shorten the workers' --retention";
    Failure::new(FailureKind::Busy, message)
}

/// Which message of a stream.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Lookup<'a> {
    At {
        seq: u64,
    },
    Last {
        last_by_subj: &'a str,
    },
    /// The first at or after `seq`.
    Next {
        seq: u64,
        next_by_subj: &'a str,
    },
}

#[derive(Deserialize)]
pub struct Stored {
    #[serde(default, rename = "seq")]
    pub sequence: u64,
    #[serde(default)]
    pub duplicate: bool,
    error: Option<jetstream::Error>,
}

pub fn stored_at(message: &StreamMessage) -> Timestamp {
    Timestamp::from_nanosecond(message.time.unix_timestamp_nanos()).unwrap_or_default()
}

pub fn age(since: Timestamp) -> Duration {
    Timestamp::now().duration_since(since).try_into().unwrap_or_default()
}

fn unanswered(error: impl std::fmt::Display) -> BrokerError {
    BrokerError::Unanswered(error.to_string())
}

impl Store {
    pub fn new(client: Client, domain: Option<&str>) -> Self {
        let broker = client.server_info();
        // A lone broker without JetStream will not gain it by waiting.
        let may_have_it = broker.jetstream || broker.cluster.is_some() || domain.is_some();
        let builder = ContextBuilder::new().timeout(REQUEST_TIMEOUT);
        let jetstream = match domain {
            Some(domain) => builder.domain(domain).build(client.clone()),
            None => builder.build(client.clone()),
        };
        let retry_timeout = if may_have_it { RETRY_TIMEOUT } else { Duration::ZERO };
        Self { client, jetstream, retry_timeout, gauges: Arc::default() }
    }

    /// For a worker, which loses nothing by waiting: while JetStream is down, no other can take its jobs.
    pub fn retrying_forever(self) -> Self {
        Self { retry_timeout: Duration::MAX, ..self }
    }

    /// The most that one message may hold besides its headers.
    pub fn max_part(&self) -> usize {
        self.client.max_payload().saturating_sub(ROOM_FOR_HEADERS).clamp(1, MAX_PART_BYTES)
    }

    pub async fn api<T: DeserializeOwned>(&self, action: String, body: &Value) -> Result<T, BrokerError> {
        match self.jetstream.request(action, body).await.map_err(unanswered)? {
            jetstream::response::Response::Ok(answer) => Ok(answer),
            jetstream::response::Response::Err { error } => Err(BrokerError::Refused(error)),
        }
    }

    /// A stream that does not exist holds nothing.
    pub async fn get(&self, stream: &str, lookup: Lookup<'_>) -> Result<Option<StreamMessage>, BrokerError> {
        #[derive(Deserialize)]
        struct Answer {
            message: Option<RawMessage>,
            error: Option<jetstream::Error>,
        }
        let answer = self.jetstream.request(format!("STREAM.MSG.GET.{stream}"), &lookup).await;
        let Answer { message, error } = answer.map_err(unanswered)?;
        match error.map(BrokerError::Refused) {
            Some(error) if error.is(ErrorCode::NO_MESSAGE_FOUND) || error.is(ErrorCode::STREAM_NOT_FOUND) => {
                Ok(None)
            }
            Some(error) => Err(error),
            None => message.map(StreamMessage::try_from).transpose().map_err(unanswered),
        }
    }

    pub async fn last(&self, stream: &str, subject: &str) -> Result<Option<StreamMessage>, Failure> {
        self.retry("read a job", || self.get(stream, Lookup::Last { last_by_subj: subject })).await
    }

    /// The first message on `subject` whose sequence number is at least `seq`.
    pub async fn next(
        &self,
        stream: &str,
        subject: &str,
        seq: u64,
    ) -> Result<Option<StreamMessage>, Failure> {
        self.retry("read a job", || self.get(stream, Lookup::Next { seq: seq.max(1), next_by_subj: subject }))
            .await
    }

    pub async fn stream_info(&self, name: &str) -> Result<Option<StreamInfo>, BrokerError> {
        match self.api(format!("STREAM.INFO.{name}"), &json!({})).await {
            Err(error) if error.is(ErrorCode::STREAM_NOT_FOUND) => Ok(None),
            info => info.map(Some),
        }
    }

    async fn room_in(&self, stream: &str) -> Result<u64, BrokerError> {
        Ok(self.stream_info(stream).await?.ok_or(BrokerError::NoStream)?.room())
    }

    pub async fn publish(
        &self,
        subject: String,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Stored, BrokerError> {
        let (bytes, mut gauges) = ((body.len() + MESSAGE_OVERHEAD) as u64, STREAMS.iter().zip(&*self.gauges));
        if let Some((stream, gauge)) = gauges.find(|(stream, _)| stream.holds(&subject))
            && !gauge.take_known(bytes)
            && !Box::pin(gauge.take(bytes, self.room_in(stream.name))).await?
        {
            return Err(BrokerError::Full);
        }
        let request = Request::new().headers(headers).payload(body).timeout(Some(REQUEST_TIMEOUT));
        let answer =
            self.client.send_request(subject, request).await.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => BrokerError::NoStream,
                _ => unanswered(error),
            })?;
        match serde_json::from_slice(&answer.payload).map_err(unanswered)? {
            Stored { error: Some(error), .. } => Err(BrokerError::Refused(error)),
            stored => Ok(stored),
        }
    }

    /// For a message that may be stored twice.
    pub async fn put(&self, what: &str, subject: &str, body: impl Into<Bytes>) -> Result<(), Failure> {
        let body = body.into();
        self.retry(what, || self.publish(subject.to_owned(), HeaderMap::new(), body.clone())).await.map(drop)
    }

    /// Removes the messages on `subject`, oldest first, up to and with `last`, and says how many bytes they held.
    ///
    /// It does not purge. After a purge by subject, nats-server 2.9 still counts the bytes toward its limits, and a
    /// node of a cluster that restarts replays it as a purge of the whole stream.
    pub async fn remove_up_to(&self, stream: &str, subject: &str, last: u64) -> Result<usize, Failure> {
        let next = async |after: u64| match after < last {
            true => Ok(self.next(stream, subject, after + 1).await?.filter(|it| it.sequence <= last)),
            false => Ok(None),
        };
        let (mut message, mut bytes) = (next(0).await?, 0);
        while let Some(StreamMessage { sequence, payload, .. }) = message {
            ((), message) = tokio::try_join!(self.delete(stream, sequence, false), next(sequence))?;
            bytes += payload.len() + MESSAGE_OVERHEAD;
        }
        Ok(bytes)
    }

    /// With `erase`, the broker writes over the message on its disk.
    pub async fn delete(&self, stream: &str, sequence: u64, erase: bool) -> Result<(), Failure> {
        let body = json!({ "seq": sequence, "no_erase": !erase });
        let delete = || async {
            match self.api::<Value>(format!("STREAM.MSG.DELETE.{stream}"), &body).await {
                // Brokers differ in how they say that it is gone already.
                Err(error @ BrokerError::Refused(_)) => {
                    self.get(stream, Lookup::At { seq: sequence }).await?.map_or(Ok(()), |_| Err(error))
                }
                deleted => deleted.map(drop),
            }
        };
        self.retry("remove a message", delete).await
    }

    /// Asks a worker to drop what finished jobs no longer need, and says whether it did.
    pub async fn ask_for_room(&self) -> bool {
        let answer = self.client.send_request(subject::ROOM, Request::new().timeout(Some(REQUEST_TIMEOUT)));
        answer.await.is_ok_and(|answer| *answer.payload == *b"1")
    }

    /// `operation` must be safe to repeat. A store that stays full fails a caller at once, and holds a worker up.
    pub async fn retry<T, F>(&self, what: &str, operation: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let (started, mut has_warned) = (Instant::now(), false);
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let error = match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            // Boxed, so that every request does not carry room for it.
            if error.is_full() && Box::pin(self.ask_for_room()).await {
                continue;
            }
            if error.is_full() && self.retry_timeout != Duration::MAX {
                return Err(store_is_full());
            }
            let fault = format!("JetStream cannot {what}: {error}");
            if started.elapsed() >= self.retry_timeout {
                let hint =
                    if self.retry_timeout.is_zero() { "; start nats-server with --jetstream" } else { "" };
                return Err(Failure::new(FailureKind::Host, fault + hint));
            }
            if started.elapsed() > RETRY_TIMEOUT && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{fault}; still trying");
            }
            backoff.pause().await;
        }
    }
}
