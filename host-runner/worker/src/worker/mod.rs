//! A worker's life: from loaded agents, through new versions, to the drain. Each front adds its own `serve_` method.

mod arrivals;
mod served;
mod state;
mod streamed;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use islet_host::config::Span;
use islet_host::{Agent, Failure, FailureKind, Host};
use tokio::time::timeout;

pub use self::arrivals::Arrivals;
pub use self::served::ServedAgent;
pub use self::state::WorkerState;
pub use self::streamed::{Step, StreamedRun};
use crate::broker::round_trip;

/// Short enough for a drain to end within the 30 s that orchestrators usually allow.
pub const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// How long the last answers get to leave, after the runs have ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves agents on any of its fronts, until it is drained. Clones share everything. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Worker {
    pub(crate) state: Arc<WorkerState>,
}

impl Worker {
    /// `host` must be the one that loaded `agents`, and must have been given a capacity.
    ///
    /// Each agent keeps the grants and backends that it was loaded with. No two may have the same id.
    pub fn new(host: Host, agents: Vec<Agent>) -> Result<Self, Failure> {
        let unbounded = || Failure::new(FailureKind::Config, "a worker's host needs `HostOptions::capacity`");
        let capacity = host.capacity().ok_or_else(unbounded)?;
        let state = WorkerState::new(host, capacity);
        agents.into_iter().try_for_each(|agent| state.insert(agent, 0).map(drop))?;
        Ok(Self { state: Arc::new(state) })
    }

    /// Gives new runs `agent` in place of the one with its id. Runs in progress finish on the old version.
    pub fn replace(&self, agent: Agent) -> Result<(), Failure> {
        self.served(&agent.metadata().id)?.replace(agent)
    }

    /// Fails if an agent sees a credential as a plain variable, and refuses such an agent or version
    /// from now on. A guest may copy what it sees into a call or an event, and so into a journal.
    ///
    /// [`serve_jobs`](Self::serve_jobs) does this itself. Call it earlier to fail before any front has started.
    pub fn refuse_plain_credentials(&self) -> Result<(), Failure> {
        self.state.refuse_plain_credentials()
    }

    /// Takes no more work, gives the runs in progress up to `limit` to finish, and shuts the agents down.
    ///
    /// After the limit, callers are answered with `cancelled`. Each job goes back to its queue as soon as its calls
    /// in flight have ended.
    pub async fn drain(&self, limit: Duration) {
        self.drain_until(limit, std::future::pending()).await;
    }

    /// Drains, but stops waiting for the runs as soon as `interrupt` resolves.
    pub async fn drain_until(&self, limit: Duration, interrupt: impl Future<Output = ()>) {
        let WorkerState { host, tasks, draining, stopping, brokers, subscribers, at_exit, .. } = &*self.state;
        tracing::info!("draining {} runs, for up to {}", host.active_runs(), Span(limit));
        draining.cancel();
        tasks.close();
        tokio::select! {
            _ = timeout(limit, tasks.wait()) => {}
            () = interrupt => {}
        }
        if host.active_runs() > 0 {
            tracing::warn!("stopping {} runs that have not finished", host.active_runs());
        }
        stopping.cancel();
        let _ = timeout(FLUSH_TIMEOUT, tasks.wait()).await;
        let brokers = std::mem::take(&mut *brokers.lock());
        let _ = timeout(FLUSH_TIMEOUT, join_all(brokers.iter().map(round_trip))).await;
        subscribers.lock().await.clear();
        let agents = self
            .state
            .agents()
            .into_iter()
            .map(|served| async move { served.agent().shutdown().await }.boxed());
        let others = std::mem::take(&mut *at_exit.lock());
        join_all(agents.chain(others)).await;
    }

    pub(crate) fn served(&self, id: &str) -> Result<Arc<ServedAgent>, Failure> {
        let unknown = || Failure::new(FailureKind::NotFound, format!("this worker has no agent {id}"));
        self.state.served(id).ok_or_else(unknown)
    }
}
