//! A run's journal on its way to the job's log.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use islet_host::journal::{Entry, JournalSink};
use islet_host::{Event, Failure, FailureKind, Usage};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::jobs::log::{WriteError, Writer};
use crate::jobs::record::RecordKind;
use crate::jobs::subject;
use crate::wire;
use crate::worker::WorkerState;

/// Over all attempts. A successor holds the whole journal in memory.
const MAX_JOURNAL_BYTES: usize = 256 << 20;
/// How long lines that nobody waits for are kept back, so that a quick call's start and reply take one write.
const LINGER: Duration = Duration::from_millis(20);

/// Entries gather while one write is out, and go together in the next.
pub struct JournalBuffer {
    pending: Mutex<Batch>,
    has_lines: Notify,
    is_wanted: Notify,
    /// How much of the journal is stored, in bytes.
    stored: watch::Sender<usize>,
}

#[derive(Default)]
pub struct Batch {
    pub lines: Vec<u8>,
    pub events: Vec<Event>,
    /// The journal's length, with `lines`.
    length: usize,
    usage: Option<Usage>,
    /// Whether to write even if there are no lines.
    must_verify_claim: bool,
    /// Whether the run has ended, so that these lines can go with its outcome.
    is_last: bool,
}

impl Batch {
    pub async fn write(self, writer: &mut Writer, worker: &WorkerState) -> Result<(), WriteError> {
        writer.state.usage = self.usage.or(writer.state.usage);
        if !self.lines.is_empty() || self.must_verify_claim {
            writer.append(RecordKind::Journal, worker.counted_buffer(self.lines)).await?;
        }
        publish_events(writer, worker, &self.events).await;
        Ok(())
    }
}

/// Only once they are stored: a successor sends again whatever the journal lacks.
pub async fn publish_events(writer: &Writer, worker: &WorkerState, events: &[Event]) {
    let client = &writer.log.store.client;
    for event in events {
        let body = worker.counted_buffer(wire::encode_event(event, client));
        let _ = client.publish(subject::events(&writer.log.job), body).await;
    }
}

impl JournalBuffer {
    /// `length` is what earlier attempts wrote.
    pub fn new(length: usize) -> Self {
        let pending = Mutex::new(Batch { length, ..Batch::default() });
        Self {
            pending,
            has_lines: Notify::new(),
            is_wanted: Notify::new(),
            stored: watch::Sender::new(length),
        }
    }

    /// Finds out whether another worker has taken over, which only a write can show.
    pub fn verify_claim(&self) {
        self.pending.lock().must_verify_claim = true;
        self.is_wanted.notify_one();
    }

    pub fn close(&self) {
        self.pending.lock().is_last = true;
        self.is_wanted.notify_one();
    }

    /// Resolves once the run has ended, with what is not stored yet.
    pub async fn write_to(&self, writer: &mut Writer, worker: &WorkerState) -> Result<Batch, WriteError> {
        loop {
            tokio::select! {
                biased;
                () = self.is_wanted.notified() => {}
                () = self.has_lines.notified().then(|()| tokio::time::sleep(LINGER)) => {}
            }
            let batch = {
                let mut pending = self.pending.lock();
                let emptied = Batch { length: pending.length, is_last: pending.is_last, ..Batch::default() };
                std::mem::replace(&mut *pending, emptied)
            };
            if batch.is_last {
                return Ok(batch);
            }
            let length = batch.length;
            batch.write(writer, worker).await?;
            self.stored.send_replace(length);
        }
    }
}

impl JournalSink for JournalBuffer {
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure> {
        // The outcome is a record of its own, and an attempt may end without one.
        if let Entry::End { outcome, .. } = entry {
            let mut pending = self.pending.lock();
            (pending.is_last, pending.usage) = (true, Some(outcome.usage));
            return Ok(());
        }
        let (mut line, mut pending) = (entry.to_line()?, self.pending.lock());
        if pending.length + line.len() > MAX_JOURNAL_BYTES {
            return Err(Failure::new(FailureKind::Limit, "the job's journal is over the limit of 256 MiB"));
        }
        if pending.lines.is_empty() {
            self.has_lines.notify_one();
        }
        pending.length += line.len();
        pending.lines.append(&mut line);
        if let Entry::Usage(usage) = entry {
            pending.usage = Some(*usage);
        }
        if let Some(event) = entry.event() {
            pending.events.push(event);
            self.is_wanted.notify_one();
        }
        Ok(())
    }

    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>> {
        let pending = self.pending.lock();
        // Nobody sees the outcome before it is stored, and the last lines with it.
        let (wanted, mut stored) =
            (if pending.is_last { 0 } else { pending.length }, self.stored.subscribe());
        self.is_wanted.notify_one();
        Box::pin(async move {
            let closed = |_| Failure::new(FailureKind::Host, "the job's journal is closed");
            stored.wait_for(|&length| length >= wanted).await.map(drop).map_err(closed)
        })
    }
}
