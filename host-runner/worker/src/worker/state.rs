//! What the fronts of a worker share: its agents, and the way in which each run is counted and stopped.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::Client;
use bytes::Bytes;
use futures::future::BoxFuture;
use islet_host::{
    Agent, Attempt, Capacity, Failure, FailureKind, Held, Host, Outcome, RunControl, RunOptions, RunRequest,
    Usage,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::served::ServedAgent;
use crate::agents::duplicate_id;
use crate::health::{self, Health};
use crate::jobs::Jobs;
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
    /// What a drain does last.
    pub at_exit: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// Set on a worker that takes jobs.
    pub jobs: OnceLock<Jobs>,
    pub health: Health,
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
            at_exit: Mutex::default(),
            jobs: OnceLock::new(),
            health: Health::default(),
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

    /// Runs the current version. It gives an outcome also when a drain cuts the run short.
    pub async fn run(&self, served: &ServedAgent, request: RunRequest, options: RunOptions) -> Outcome {
        let (agent, control) = (served.agent(), options.control.clone());
        let mut timer = served.metrics.start(control.clone(), Usage::default());
        let outcome = tokio::select! {
            biased;
            outcome = agent.run(request, options) => outcome,
            never = self.cancel_when_stopping(&control) => match never {},
        };
        timer.ending = outcome.result.as_ref().err().map(|failure| failure.kind.name());
        outcome
    }

    /// Runs one attempt of a job, which is handed back as soon as the worker drains.
    pub async fn attempt(
        &self,
        served: &ServedAgent,
        agent: &Agent,
        request: RunRequest,
        options: RunOptions,
        spent_before: Usage,
    ) -> Attempt {
        let control = options.control.clone();
        let mut timer = served.metrics.start(control.clone(), spent_before);
        let leave = async {
            self.draining.cancelled().await;
            control.hand_back();
            self.cancel_when_stopping(&control).await
        };
        let attempt = tokio::select! {
            biased;
            never = leave => match never {},
            attempt = agent.attempt(request, options, Duration::MAX) => attempt,
        };
        timer.ending = match &attempt {
            Attempt::Finished(outcome) => outcome.result.as_ref().err().map(|failure| failure.kind.name()),
            Attempt::Suspended(_) => Some("suspended"),
        };
        attempt
    }

    async fn cancel_when_stopping(&self, control: &RunControl) -> Infallible {
        self.stopping.cancelled().await;
        let message = "the worker shut down before the run finished; raise its --drain-timeout";
        control.cancel(Failure::new(FailureKind::Cancelled, message));
        std::future::pending().await
    }

    /// The error says why the worker should get no work now.
    pub async fn readiness(&self) -> Result<(), &'static str> {
        if self.draining.is_cancelled() {
            return Err("the worker is draining");
        }
        if *self.expected.borrow() > 0 {
            return Err("agents are still loading");
        }
        let brokers = self.brokers.lock().clone();
        self.health.check_brokers(&brokers, self.jobs.get()).await
    }

    pub async fn render_metrics(&self) -> String {
        let depths = match self.jobs.get() {
            Some(jobs) => health::queue_depths(jobs, |id| self.served(id).is_some()).await,
            None => Vec::new(),
        };
        self.metrics.render(&self.host, self.health.is_store_full(), &depths)
    }

    /// Counts part of a request that has no run. It gives `None` if there is no room for it.
    pub fn hold_request(&self, bytes: usize) -> Option<Option<Held>> {
        if bytes < WORTH_COUNTING / 4 { Some(None) } else { self.host.hold(bytes).map(Some) }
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
