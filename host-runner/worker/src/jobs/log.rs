//! A chain of records on one subject: a job's log, or its request.

use std::sync::atomic::{AtomicU32, Ordering};

use async_nats::HeaderMap;
use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use islet_host::{Failure, FailureKind, Outcome};
use jiff::Timestamp;

use super::id::JobId;
use super::record::{FORMAT_VERSION, JobState, Part, RECORD_HEADER, RecordHeader, RecordKind};
use super::store::{BrokerError, Lookup, Store};
use super::subject::{self, INTAKE, LOGS};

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

/// Whole records, by kind.
#[derive(Default)]
pub struct Contents {
    pub job: Vec<u8>,
    pub journal: Vec<u8>,
    /// The last one.
    pub outcome: Vec<u8>,
}

#[derive(Clone)]
pub struct Log {
    pub store: Store,
    pub job: JobId,
    pub stream: &'static str,
    pub subject: String,
}

pub fn no_such_job(job: &JobId) -> Failure {
    let message =
        format!("there is no job {job}; it was never queued, or ended longer ago than the retention");
    Failure::new(FailureKind::NotFound, message)
}

impl Log {
    pub fn of(store: &Store, job: &JobId) -> Self {
        Self { store: store.clone(), job: job.clone(), stream: LOGS, subject: subject::log(job) }
    }

    pub fn request_of(store: &Store, job: &JobId) -> Self {
        Self { store: store.clone(), job: job.clone(), stream: INTAKE, subject: subject::request(job) }
    }

    fn part(&self, message: StreamMessage) -> Result<Option<Part>, Failure> {
        if *message.subject != self.subject {
            return Ok(None);
        }
        Part::read(message)
            .map_err(|fault| Failure::new(FailureKind::Host, format!("job {} {fault}", self.job)))
    }

    pub async fn last(&self) -> Result<Option<Part>, Failure> {
        let Some(message) = self.store.last(self.stream, &self.subject).await? else { return Ok(None) };
        match self.part(message)? {
            // It is a stray message.
            None => self.last_by_reading_forward().await,
            last => Ok(last),
        }
    }

    /// For whoever acts on there being none. When an account is full, nats-server 2.9 stores a message and then takes
    /// it out, after which it finds no last message on that subject until the next write.
    pub async fn last_for_certain(&self) -> Result<Option<Part>, Failure> {
        match self.last().await? {
            None => self.last_by_reading_forward().await,
            last => Ok(last),
        }
    }

    async fn last_by_reading_forward(&self) -> Result<Option<Part>, Failure> {
        let mut last: Option<Part> = None;
        while let Some(part) = self.first_after(last.as_ref().map_or(0, |last| last.sequence)).await? {
            last = Some(part);
        }
        Ok(last)
    }

    pub async fn first_after(&self, mut after: u64) -> Result<Option<Part>, Failure> {
        while let Some(message) = self.store.next(self.stream, &self.subject, after + 1).await? {
            after = message.sequence;
            if let Some(part) = self.part(message)? {
                return Ok(Some(part));
            }
        }
        Ok(None)
    }

    /// A message that is known to have been stored.
    pub async fn at(&self, seq: u64) -> Result<Part, Failure> {
        let get = || async {
            let found = self.store.get(self.stream, Lookup::At { seq }).await?;
            // A new leader may not show it at once.
            match found.is_none() && self.is_behind(seq).await? {
                true => Err(BrokerError::behind()),
                false => Ok(found),
            }
        };
        let found = self.store.retry("read a job", get).await?.map(|message| self.part(message));
        let message =
            format!("part of job {} was removed, as finished journals are from a full store", self.job);
        found.transpose()?.flatten().ok_or_else(|| Failure::new(FailureKind::NotFound, message))
    }

    /// Whether the broker shows some of the chain, but not as far as `sequence`.
    async fn is_behind(&self, sequence: u64) -> Result<bool, BrokerError> {
        let last = self.store.get(self.stream, Lookup::Last { last_by_subj: &self.subject }).await?;
        Ok(last.is_some_and(|last| last.sequence < sequence))
    }

    /// The whole records that follow the message `since`, up to and with `last`.
    pub async fn read_since(&self, since: u64, last: &Part) -> Result<Contents, Failure> {
        let (mut parts, mut place) = (vec![last.clone()], (last.header.after, last.sequence));
        // A link that does not lead back could only be a caller's, and would never end.
        while place.0 > since && place.0 < place.1 {
            let part = self.at(place.0).await?;
            place = (part.header.after, part.sequence);
            parts.push(part);
        }
        let (mut contents, mut record) = (Contents::default(), Vec::new());
        while let Some(Part { header, payload, .. }) = parts.pop().filter(|_| last.sequence > since) {
            if header.record_after == header.after {
                record.clear();
            }
            record.extend_from_slice(&payload);
            match header.kind {
                _ if header.more => {}
                RecordKind::Job => contents.job = std::mem::take(&mut record),
                RecordKind::Journal => contents.journal.append(&mut record),
                RecordKind::Outcome => {
                    contents.outcome = record.split_off(header.journal_bytes.min(record.len()));
                    contents.journal.append(&mut record);
                }
                RecordKind::Claim | RecordKind::Release | RecordKind::Decline | RecordKind::Retry => {}
            }
        }
        Ok(contents)
    }

    /// The record that `last` ends.
    pub async fn read_record(&self, last: &Part) -> Result<Contents, Failure> {
        self.read_since(last.header.record_after, last).await
    }

    pub async fn read_outcome(&self, last: &Part) -> Result<Outcome, Failure> {
        let damaged =
            |error| Failure::new(FailureKind::Host, format!("the stored outcome is damaged: {error}"));
        serde_json::from_slice(&self.read_record(last).await?.outcome).map_err(damaged)
    }

    /// A writer that succeeds only while `last` is still the last message. No other may have its `id`.
    pub fn writer_after(&self, last: Option<&Part>, id: String) -> Writer {
        let after = last.map_or(0, |last| last.sequence);
        let state = last.map(|last| last.header.state.clone()).unwrap_or_default();
        Writer { log: self.clone(), id, state, after, times_full: AtomicU32::new(0) }
    }
}

pub struct Writer {
    pub log: Log,
    pub id: String,
    pub state: JobState,
    after: u64,
    times_full: AtomicU32,
}

impl Writer {
    /// Gives the record's last part.
    pub async fn append(&mut self, kind: RecordKind, payload: impl Into<Bytes>) -> Result<Part, WriteError> {
        self.append_after_lines(kind, payload.into(), 0).await
    }

    /// For a payload that starts with `journal_bytes` of the journal.
    pub async fn append_after_lines(
        &mut self,
        kind: RecordKind,
        mut rest: Bytes,
        journal_bytes: usize,
    ) -> Result<Part, WriteError> {
        let record_after = self.after;
        loop {
            let payload = rest.split_to(self.log.store.max_part().min(rest.len()));
            let header = RecordHeader {
                version: FORMAT_VERSION,
                kind,
                writer: self.id.clone(),
                after: self.after,
                record_after,
                more: !rest.is_empty(),
                journal_bytes,
                state: self.state.clone(),
            };
            let text = serde_json::to_string(&header).unwrap_or_default();
            let stored = self.log.store.retry("write a job", || self.put(&text, &payload)).await?;
            self.after = stored.ok_or(WriteError::Fenced)?;
            if !header.more {
                return Ok(Part { header, stored_at: Timestamp::now(), sequence: self.after, payload });
            }
        }
    }

    /// Gives the message's sequence number, or `None` if another writer came first.
    async fn put(&self, header: &str, payload: &Bytes) -> Result<Option<u64>, BrokerError> {
        let (Log { store, job, stream, subject }, mut expected) = (&self.log, self.after);
        // See `Log::last_for_certain`. Of the writers that then expect no message, still only one succeeds.
        let mut has_lost_last = false;
        loop {
            let mut headers = HeaderMap::new();
            headers.insert(RECORD_HEADER, header);
            let known_last = if has_lost_last { 0 } else { expected };
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, known_last.to_string());
            // Some releases of the broker let two racing writes both pass the check above. They share this id.
            // A full broker may remember the id of a message that it did not keep.
            headers.insert(
                NATS_MESSAGE_ID,
                format!("{job}.{expected}.{}", self.times_full.load(Ordering::Relaxed)),
            );
            match store.publish(subject.clone(), headers, payload.clone()).await {
                Ok(stored) if !stored.duplicate => return Ok(Some(stored.sequence)),
                Err(error) if !error.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE) => {
                    self.times_full.fetch_add(error.is_full().into(), Ordering::Relaxed);
                    return Err(error);
                }
                _ => {}
            }
            // The refusal may be of a retry whose first try was stored, or come from a leader that is behind.
            let Some(next) =
                store.get(stream, Lookup::Next { seq: expected + 1, next_by_subj: subject }).await?
            else {
                let last = Lookup::Last { last_by_subj: subject };
                if known_last == 0 || store.get(stream, last).await?.is_some() {
                    return Err(BrokerError::behind());
                }
                has_lost_last = store.get(stream, Lookup::At { seq: expected }).await?.is_some();
                if has_lost_last {
                    continue;
                }
                return Ok(None);
            };
            (expected, has_lost_last) = (next.sequence, false);
            match Part::read(next) {
                Ok(None) => {}
                part => {
                    return Ok(part
                        .ok()
                        .flatten()
                        .filter(|part| part.header.writer == self.id)
                        .map(|_| expected));
                }
            }
        }
    }
}
