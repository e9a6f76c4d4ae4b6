//! The versions of one agent that a worker runs jobs on: the one that it serves, and any that began a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use islet_host::{Agent, Failure};
use parking_lot::Mutex;

use super::code::{LEASE, StoredCode};
use crate::jobs::store::Store;
use crate::worker::ServedAgent;

/// How long an earlier version stays loaded after its last job began.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a failure to fetch a version stands. It is less than the time until a ticket comes round again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Versions {
    store: Store,
    served: Arc<ServedAgent>,
    by_digest: Mutex<HashMap<String, Entry>>,
}

struct Entry {
    /// Locked while it is fetched or stored, so that its other jobs wait for that.
    version: Arc<tokio::sync::Mutex<Version>>,
    last_used: Instant,
}

#[derive(Default)]
struct Version {
    /// Absent for the one that the worker serves.
    fetched: Option<Agent>,
    leased: Option<Instant>,
    /// So that a queue of jobs does not try the same thing once for each.
    failed: Option<(Instant, Failure)>,
}

impl Versions {
    pub fn new(store: Store, served: Arc<ServedAgent>) -> Self {
        Self { store, served, by_digest: Mutex::default() }
    }

    /// The version with the digest `bound` or, for a new job, the one that is served. It is stored on the broker.
    pub async fn for_job(&self, bound: Option<&str>) -> Result<Agent, Failure> {
        let current = self.served.agent();
        let digest = bound.unwrap_or(current.digest());
        let version = {
            let mut by_digest = self.by_digest.lock();
            let new = || Entry { version: Arc::default(), last_used: Instant::now() };
            let entry = by_digest.entry(digest.to_owned()).or_insert_with(new);
            entry.last_used = Instant::now();
            entry.version.clone()
        };
        let mut version = version.lock().await;
        let loaded = if digest == current.digest() { Some(current.clone()) } else { version.fetched.clone() };
        if let Some(agent) = loaded.as_ref().filter(|_| version.leased.is_some_and(|at| at.elapsed() < LEASE))
        {
            return Ok(agent.clone());
        }
        let prepared = match version.failed.as_ref().filter(|(at, _)| at.elapsed() < RETRY_INTERVAL) {
            Some((_, failure)) => Err(failure.clone()),
            None => {
                let prepared = Box::pin(self.prepare(&mut version, &current, loaded.clone(), digest)).await;
                version.failed = prepared.as_ref().err().map(|failure| (Instant::now(), failure.clone()));
                prepared
            }
        };
        // A job that is bound already loses nothing by going on without a stored copy.
        prepared.or_else(|failure| loaded.filter(|_| bound.is_some()).ok_or(failure))
    }

    async fn prepare(
        &self,
        version: &mut Version,
        current: &Agent,
        loaded: Option<Agent>,
        digest: &str,
    ) -> Result<Agent, Failure> {
        let code = StoredCode { store: &self.store, agent: &self.served.id, digest };
        let agent = match loaded {
            Some(agent) => agent,
            None => {
                let agent = current.other_version(code.fetch().await?, digest).await?;
                tracing::info!(
                    "fetched {} {} ({digest:.12}), to finish its jobs",
                    code.agent,
                    agent.metadata().version
                );
                version.fetched.insert(agent).clone()
            }
        };
        code.keep(&agent).await?;
        version.leased = Some(Instant::now());
        Ok(agent)
    }

    /// Runs in progress keep their version alive.
    pub fn drop_idle(&self) {
        self.by_digest.lock().retain(|_, entry| entry.last_used.elapsed() < IDLE_TIMEOUT);
    }

    /// For when the broker may have lost its store, or the worker's grants may have changed.
    pub fn forget(&self) {
        self.by_digest.lock().clear();
    }

    pub async fn shutdown(&self) {
        let entries = std::mem::take(&mut *self.by_digest.lock());
        let agents: Vec<_> =
            entries.values().filter_map(|entry| entry.version.try_lock().ok()?.fetched.take()).collect();
        join_all(agents.iter().map(Agent::shutdown)).await;
    }
}
