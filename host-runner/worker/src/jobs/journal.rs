//! A run's journal on its way to the job's log.

use async_nats::Subject;
use futures::future::BoxFuture;
use islet_host::journal::{Entry, JournalSink};
use islet_host::{Event, Failure, FailureKind};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::log::{RecordKind, WriteError, Writer};
use super::subject;
use crate::wire;
use crate::worker::WorkerState;

/// Over all attempts. A successor holds the whole journal in memory.
const MAX_JOURNAL_BYTES: usize = 256 << 20;

/// Entries gather while one write is out, and go together in the next.
pub struct JournalBuffer {
    pending: Mutex<Pending>,
    changed: Notify,
    /// How much of the journal is stored, in bytes.
    stored: watch::Sender<usize>,
}

#[derive(Default)]
struct Pending {
    lines: Vec<u8>,
    events: Vec<Event>,
    /// The journal's length, with `lines`.
    length: usize,
    /// Whether to write even if there are no lines.
    must_verify_claim: bool,
    is_closed: bool,
}

impl JournalBuffer {
    /// `length` is what earlier attempts wrote.
    pub fn new(length: usize) -> Self {
        let pending = Mutex::new(Pending { length, ..Pending::default() });
        Self { pending, changed: Notify::new(), stored: watch::Sender::new(length) }
    }

    /// Finds out whether another worker has taken over, which only a write can show.
    pub fn verify_claim(&self) {
        self.pending.lock().must_verify_claim = true;
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.pending.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Resolves once the buffer is closed and all of it is stored.
    pub async fn write_to(&self, writer: &mut Writer, worker: &WorkerState) -> Result<(), WriteError> {
        let (client, watchers) =
            (writer.log.store.client.clone(), Subject::from(subject::events(&writer.log.job)));
        loop {
            self.changed.notified().await;
            let batch = {
                let mut pending = self.pending.lock();
                let emptied = Pending { length: pending.length, ..Pending::default() };
                std::mem::replace(&mut *pending, emptied)
            };
            if !batch.lines.is_empty() || batch.must_verify_claim {
                writer.append(RecordKind::Journal, worker.counted_buffer(batch.lines)).await?;
            }
            // Only now: a successor sends again whatever the journal lacks.
            for event in &batch.events {
                let _ = client
                    .publish(watchers.clone(), worker.counted_buffer(wire::encode_event(event, &client)))
                    .await;
            }
            self.stored.send_replace(batch.length);
            if batch.is_closed {
                return Ok(());
            }
        }
    }
}

impl JournalSink for JournalBuffer {
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure> {
        // The outcome is a record of its own, and an attempt may end without one.
        if matches!(entry, Entry::End { .. }) {
            return Ok(());
        }
        let (mut line, mut pending) = (entry.to_line()?, self.pending.lock());
        if pending.length + line.len() > MAX_JOURNAL_BYTES {
            return Err(Failure::new(FailureKind::Limit, "the job's journal is over the limit of 256 MiB"));
        }
        pending.length += line.len();
        pending.lines.append(&mut line);
        if let Entry::Event { event, .. } = entry {
            pending.events.push(event.clone().into_owned());
        }
        self.changed.notify_one();
        Ok(())
    }

    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>> {
        let (wanted, mut stored) = (self.pending.lock().length, self.stored.subscribe());
        Box::pin(async move {
            let closed = |_| Failure::new(FailureKind::Host, "the job's journal is closed");
            stored.wait_for(|&length| length >= wanted).await.map(drop).map_err(closed)
        })
    }
}
