//! Whether a worker can take work, and how its queues stand.

use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, HeaderMap};
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::jobs::Jobs;
use crate::jobs::store::{BrokerError, Store, age, stored_at};
use crate::jobs::subject::{self, INTAKE, LOGS, PROBE, QUEUE};

/// A probe needs no token, so it must not be able to make the worker write more often than this.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A writer that is held up by a full store asks for room more often than this.
const FULL_FOR: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(2);
const FULL: &str = "the broker's store is full";

#[derive(Default)]
pub struct Health {
    last_full: Mutex<Option<Instant>>,
    last_probe: tokio::sync::Mutex<Option<(Instant, Result<(), &'static str>)>>,
}

/// One agent's jobs that have not ended, over the whole fleet.
pub struct QueueDepth {
    pub agent: String,
    pub queued: u64,
    pub taken: u64,
    pub oldest_queued: Duration,
}

impl Health {
    /// Says whether this is news.
    pub fn note_full_store(&self) -> bool {
        let was_full = self.is_store_full();
        *self.last_full.lock() = Some(Instant::now());
        !was_full
    }

    pub fn is_store_full(&self) -> bool {
        self.last_full.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
    }

    /// The error is in fixed words, since anyone may read it.
    pub async fn check_brokers(&self, brokers: &[Client], jobs: Option<&Jobs>) -> Result<(), &'static str> {
        if brokers.iter().any(|client| client.connection_state() != State::Connected) {
            return Err("the broker cannot be reached");
        }
        let Some(jobs) = jobs else { return Ok(()) };
        let mut last_probe = self.last_probe.lock().await;
        let probed = match last_probe.filter(|(at, _)| at.elapsed() < PROBE_INTERVAL) {
            Some((_, probed)) => probed,
            None => {
                let probed =
                    timeout(PATIENCE, probe(&jobs.store)).await.unwrap_or(Err("JetStream does not answer"));
                last_probe.insert((Instant::now(), probed)).1
            }
        };
        if self.is_store_full() { Err(FULL) } else { probed }
    }
}

async fn probe(store: &Store) -> Result<(), &'static str> {
    let write = || store.publish(PROBE.to_owned(), HeaderMap::new(), Bytes::new());
    let mut written = write().await;
    if written.as_ref().is_err_and(BrokerError::is_full) && store.ask_for_room().await {
        written = write().await;
    }
    let found = try_join_all([INTAKE, QUEUE, LOGS].map(|name| store.stream_info(name))).await;
    match (written, found) {
        (Err(error), _) if error.is_full() => Err(FULL),
        (Ok(_), Ok(streams)) if streams.iter().all(|it| it.as_ref().is_some_and(|it| it.has_leader())) => {
            Ok(())
        }
        _ => Err("JetStream cannot take jobs"),
    }
}

/// It gives nothing while the broker does not answer.
pub async fn queue_depths(jobs: &Jobs, is_served: impl Fn(&str) -> bool) -> Vec<QueueDepth> {
    let measure = async {
        let queues =
            jobs.queues().await.unwrap_or_default().into_iter().filter(|queue| is_served(&queue.name));
        join_all(queues.map(async |queue| {
            let (filter, next) = (subject::ticket(&queue.name, "*"), queue.delivered.stream_sequence + 1);
            let oldest = match queue.num_pending {
                0 => None,
                _ => jobs.store.next(QUEUE, &filter, next).await.ok().flatten(),
            };
            let oldest_queued = oldest.map(|ticket| age(stored_at(&ticket))).unwrap_or_default();
            QueueDepth {
                agent: queue.name,
                queued: queue.num_pending,
                taken: queue.num_ack_pending as u64,
                oldest_queued,
            }
        }))
        .await
    };
    timeout(PATIENCE, measure).await.unwrap_or_default()
}
