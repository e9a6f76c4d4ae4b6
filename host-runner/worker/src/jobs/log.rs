//! A job's log: a chain of records on one subject. This is a stored format, so a change needs a new version.
//!
//! A record is one message or, when it is larger than the broker takes, several. A record whose writer died
//! before its last part counts for nothing.

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::RawMessageErrorKind;
use bytes::Bytes;
use islet_host::{Failure, FailureKind, RunRequest};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::store::{LOGS, Store};
use super::subject;
use crate::wire;

const FORMAT_VERSION: u32 = 1;
const RECORD_HEADER: &str = "Islet-Record";
const ROOM_FOR_HEADERS: usize = 768;
/// Larger messages would hold up the broker's other clients.
const MAX_PART_BYTES: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordKind {
    /// The agent and the request, as JSON.
    Job,
    /// A worker begins an attempt.
    Claim,
    /// Lines of the journal.
    Journal,
    /// The worker gives the job back.
    Release,
    /// Workers with another component have begun to turn the job away.
    Decline,
    /// The `--json` object. Nothing follows it.
    Outcome,
}

/// What a caller asked for: the first record of a log.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub agent: String,
    pub request: RunRequest,
}

/// Each message repeats this, so that the last one alone tells a worker what to do.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobState {
    /// Attempts that were begun and not given back.
    pub attempts: u32,
    /// The SHA-256 of the component that began the job.
    pub component: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordHeader {
    version: u32,
    pub kind: RecordKind,
    pub writer: String,
    /// The sequence number of the message before this one, or 0.
    after: u64,
    /// The same for the record's first part.
    record_after: u64,
    /// Whether another part follows.
    pub more: bool,
    #[serde(flatten)]
    pub state: JobState,
}

pub struct Part {
    pub header: RecordHeader,
    pub stored_at: Timestamp,
    sequence: u64,
    payload: Bytes,
}

impl Part {
    pub fn completes(&self, kind: RecordKind) -> bool {
        self.header.kind == kind && !self.header.more
    }
}

#[derive(Debug)]
pub enum WriteError {
    /// Someone else has written to the log since this writer last did.
    Fenced,
    Failed(Failure),
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The records so far, by kind.
#[derive(Default)]
pub struct Contents {
    pub job: Vec<u8>,
    pub journal: Vec<u8>,
    pub outcome: Vec<u8>,
}

#[derive(Clone)]
pub struct Log {
    pub store: Store,
    pub job: JobId,
}

impl Log {
    pub async fn last(&self) -> Result<Option<Part>, Failure> {
        self.store.retry("read the job", || self.get(None)).await?.transpose()
    }

    /// Everything up to and with `last`.
    pub async fn read_all(&self, last: &Part) -> Result<Contents, Failure> {
        self.read(0, last, |_| false).await
    }

    pub async fn read_job(&self, last: &Part) -> Result<Vec<u8>, Failure> {
        Ok(self.read(0, last, |part| part.completes(RecordKind::Job)).await?.job)
    }

    pub async fn read_outcome(&self, last: &Part) -> Result<Vec<u8>, Failure> {
        Ok(self.read(last.header.record_after, last, |_| false).await?.outcome)
    }

    async fn read(
        &self,
        mut after: u64,
        last: &Part,
        is_enough: fn(&Part) -> bool,
    ) -> Result<Contents, Failure> {
        let (mut contents, mut record) = (Contents::default(), Vec::new());
        while after < last.sequence {
            let fetched = if after == last.header.after { None } else { Some(self.next(after).await?) };
            let part = fetched.as_ref().unwrap_or(last);
            if part.header.after != after {
                let message =
                    format!("part of job {} is past the stream's retention, or was deleted", self.job);
                return Err(Failure::new(FailureKind::NotFound, message));
            }
            if part.header.record_after == after {
                record.clear();
            }
            record.extend_from_slice(&part.payload);
            match part.header.kind {
                _ if part.header.more => {}
                RecordKind::Job => contents.job.append(&mut record),
                RecordKind::Journal => contents.journal.append(&mut record),
                RecordKind::Outcome => contents.outcome.append(&mut record),
                RecordKind::Claim | RecordKind::Release | RecordKind::Decline => {}
            }
            if is_enough(part) {
                break;
            }
            after = part.sequence;
        }
        Ok(contents)
    }

    /// For when a later message is known to exist, which a new leader may not show at once.
    async fn next(&self, after: u64) -> Result<Part, Failure> {
        let get = || async {
            match self.get(Some(after)).await? {
                Some(part) => Ok(part),
                None if self.get(None).await?.is_none() => Ok(Err(self.not_found())),
                None => Err("its leader is behind".into()),
            }
        };
        self.store.retry("read the job", get).await?
    }

    pub fn not_found(&self) -> Failure {
        let message =
            format!("there is no job {}; it was never queued, or is past the stream's retention", self.job);
        Failure::new(FailureKind::NotFound, message)
    }

    /// The message that follows `after`, or else the last. The outer error is worth another try.
    async fn get(&self, after: Option<u64>) -> Result<Option<Result<Part, Failure>>, async_nats::Error> {
        let (stream, subject) =
            (self.store.jetstream.get_stream_no_info(LOGS).await?, subject::log(&self.job));
        let found = match after {
            Some(after) => stream.get_first_raw_message_by_subject(subject, after + 1).await,
            None => stream.get_last_raw_message_by_subject(&subject).await,
        };
        let message = match found.map_err(|error| (error.kind(), error)) {
            Ok(message) => message,
            Err((RawMessageErrorKind::NoMessageFound, _)) => return Ok(None),
            Err((RawMessageErrorKind::JetStream(cause), _))
                if cause.error_code() == ErrorCode::STREAM_NOT_FOUND =>
            {
                return Ok(None);
            }
            Err((_, error)) => return Err(error.into()),
        };
        let stored_at = Timestamp::from_nanosecond(message.time.unix_timestamp_nanos())?;
        let header = parse_header(wire::header(Some(&message.headers), RECORD_HEADER).unwrap_or_default());
        let part = header.map(|header| Part {
            header,
            stored_at,
            sequence: message.sequence,
            payload: message.payload,
        });
        Ok(Some(part.map_err(|fault| Failure::new(FailureKind::Host, format!("job {} {fault}", self.job)))))
    }

    /// A writer that succeeds only while `last` is still the last message.
    pub fn writer_after(&self, last: Option<&Part>) -> Writer {
        Writer {
            log: self.clone(),
            id: uuid::Uuid::new_v4().simple().to_string(),
            state: last.map(|last| last.header.state.clone()).unwrap_or_default(),
            after: last.map_or(0, |last| last.sequence),
        }
    }
}

fn parse_header(text: &str) -> Result<RecordHeader, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| format!("has a damaged {RECORD_HEADER} header: {error}");
    match serde_json::from_str::<Versioned>(text).map_err(damaged)?.version {
        FORMAT_VERSION => serde_json::from_str(text).map_err(damaged),
        other => Err(format!("has format {other}, and this release reads {FORMAT_VERSION}; upgrade Islet")),
    }
}

pub struct Writer {
    pub log: Log,
    pub id: String,
    pub state: JobState,
    after: u64,
}

impl Writer {
    pub async fn append(&mut self, kind: RecordKind, payload: impl Into<Bytes>) -> Result<(), WriteError> {
        let (mut rest, record_after): (Bytes, _) = (payload.into(), self.after);
        loop {
            let room = self.log.store.client.max_payload().saturating_sub(ROOM_FOR_HEADERS);
            let part = rest.split_to(room.clamp(1, MAX_PART_BYTES).min(rest.len()));
            let header = RecordHeader {
                version: FORMAT_VERSION,
                kind,
                writer: self.id.clone(),
                after: self.after,
                record_after,
                more: !rest.is_empty(),
                state: self.state.clone(),
            };
            self.after = self.put(&header, part).await?;
            if !header.more {
                return Ok(());
            }
        }
    }

    async fn put(&self, header: &RecordHeader, payload: Bytes) -> Result<u64, WriteError> {
        let Log { store, job } = &self.log;
        let message = PublishMessage::build()
            .payload(payload)
            .header(RECORD_HEADER, serde_json::json!(header).to_string())
            .expected_last_subject_sequence(self.after)
            // Some releases of the broker let two racing writes both pass the check above. They share this id.
            .message_id(format!("{job}.{}", self.after));
        let write = || async {
            match store.jetstream.send_publish(subject::log(job), message.clone()).await?.await {
                Ok(stored) if !stored.duplicate => return Ok(Some(stored.sequence)),
                Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => return Err(error.into()),
                _ => {}
            }
            // The refusal may be of a retry whose first try was stored, or come from a leader that is behind.
            match self.log.get(Some(self.after)).await? {
                Some(next) => {
                    Ok(next.ok().filter(|next| next.header.writer == self.id).map(|next| next.sequence))
                }
                None if self.after > 0 && self.log.get(None).await?.is_none() => Ok(None),
                None => Err("its leader is behind".into()),
            }
        };
        store.retry("write to the job's log", write).await?.ok_or(WriteError::Fenced)
    }
}
