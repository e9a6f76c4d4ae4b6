//! What the fronts of a worker share: its agents, and the way in which each run is counted and stopped.

use std::sync::Arc;

use async_nats::Client;
use bytes::Bytes;
use futures::future::BoxFuture;
use islet_host::{
    Agent, Capacity, Failure, FailureKind, Held, Host, Outcome, Permit, RunOptions, RunRequest,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::served::ServedAgent;
use crate::agents::duplicate_id;
use crate::metrics::Metrics;

/// Smaller buffers are bounded well enough by the numbers of connections and queued messages.
const WORTH_COUNTING: usize = 16 << 10;

/// Makes a front answer for one agent.
pub type Subscribe = Box<dyn Fn(Arc<ServedAgent>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

#[derive(Default)]
struct Roster {
    agents: Vec<Arc<ServedAgent>>,
    refuses_plain_credentials: bool,
}

pub struct WorkerState {
    pub host: Host,
    pub capacity: Capacity,
    roster: RwLock<Roster>,
    /// How many loaders may still add agents. It also signals each agent that is added.
    pub(super) expected: watch::Sender<usize>,
    pub(super) subscribers: tokio::sync::Mutex<Vec<Subscribe>>,
    pub metrics: Metrics,
    /// What a drain waits for.
    pub tasks: TaskTracker,
    /// Cancelled when the worker takes no more work.
    pub draining: CancellationToken,
    /// Cancelled when the drain's time is up.
    pub stopping: CancellationToken,
    /// The connections that a drain flushes.
    pub brokers: Mutex<Vec<Client>>,
}

impl WorkerState {
    pub fn new(host: Host, capacity: Capacity) -> Self {
        Self {
            host,
            capacity,
            roster: RwLock::default(),
            expected: watch::Sender::default(),
            subscribers: tokio::sync::Mutex::default(),
            metrics: Metrics::new(capacity),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            brokers: Mutex::default(),
        }
    }

    pub(super) fn insert(&self, agent: Agent, position: usize) -> Result<Arc<ServedAgent>, Failure> {
        let (served, mut roster) =
            (Arc::new(ServedAgent::new(agent, position, &self.metrics)), self.roster.write());
        if roster.agents.iter().any(|other| other.id == served.id) {
            return Err(duplicate_id(&served.id));
        }
        if roster.refuses_plain_credentials {
            served.refuse_plain_credentials()?;
        }
        let place = roster.agents.partition_point(|other| other.position <= position);
        roster.agents.insert(place, served.clone());
        Ok(served)
    }

    pub(super) fn refuse_plain_credentials(&self) -> Result<(), Failure> {
        let mut roster = self.roster.write();
        roster.agents.iter().try_for_each(|served| served.refuse_plain_credentials())?;
        roster.refuses_plain_credentials = true;
        Ok(())
    }

    pub fn agents(&self) -> Vec<Arc<ServedAgent>> {
        self.roster.read().agents.clone()
    }

    pub fn served(&self, id: &str) -> Option<Arc<ServedAgent>> {
        self.roster.read().agents.iter().find(|served| served.id == id).cloned()
    }

    /// Takes a place for a run whose request has `bytes`, as far as is known.
    pub fn admit(&self, bytes: usize) -> Result<Permit, Failure> {
        let mut permit = self.host.admit()?;
        permit.hold(bytes)?;
        Ok(permit)
    }

    /// Runs the current version. It gives an outcome also when a drain cuts the run short.
    pub async fn run(&self, served: &ServedAgent, request: RunRequest, options: RunOptions) -> Outcome {
        self.run_version(served, &served.agent(), request, options).await
    }

    pub async fn run_version(
        &self,
        served: &ServedAgent,
        agent: &Agent,
        request: RunRequest,
        options: RunOptions,
    ) -> Outcome {
        let timer = served.metrics.start();
        let outcome = tokio::select! {
            biased;
            outcome = agent.run(request, options) => outcome,
            () = self.stopping.cancelled() => {
                let message = "the worker shut down before the run finished; raise its --drain-timeout";
                Failure::new(FailureKind::Cancelled, message).into()
            }
        };
        timer.finish(&outcome);
        outcome
    }

    /// A buffer that counts toward `--max-memory-total` until it has been sent, so that slow readers
    /// close admission instead of piling up.
    pub fn counted_buffer(&self, bytes: Vec<u8>) -> Bytes {
        struct Counted {
            bytes: Vec<u8>,
            _held: Option<Held>,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        if bytes.len() < WORTH_COUNTING {
            return bytes.into();
        }
        Bytes::from_owner(Counted { _held: self.host.hold(bytes.len()), bytes })
    }
}
