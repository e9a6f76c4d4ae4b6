//! What the fronts of a worker share: its agents, and the way in which each run is counted and stopped.

use std::sync::Arc;

use bytes::Bytes;
use islet_host::{
    Agent, Capacity, Failure, FailureKind, Held, Host, Outcome, Permit, RunOptions, RunRequest,
};
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::metrics::{AgentMetrics, Metrics};

/// Smaller buffers are bounded well enough by the numbers of connections and queued messages.
const WORTH_COUNTING: usize = 16 << 10;

pub struct Worker {
    pub host: Host,
    pub capacity: Capacity,
    pub agents: Vec<Arc<Served>>,
    pub metrics: Metrics,
    /// What a drain waits for.
    pub tasks: TaskTracker,
    /// Cancelled when the worker takes no more work.
    pub draining: CancellationToken,
    /// Cancelled when the drain's time is up.
    pub stopping: CancellationToken,
}

/// One id, and the version of the agent that new runs get.
pub struct Served {
    pub id: String,
    pub metrics: AgentMetrics,
    current: RwLock<Agent>,
}

impl Served {
    pub fn agent(&self) -> Agent {
        self.current.read().clone()
    }

    /// Runs in progress keep the old version, which ends with the last of them.
    pub fn replace(&self, agent: Agent) {
        *self.current.write() = agent;
    }

    pub fn describe(&self) -> String {
        let agent = self.agent();
        format!("{} {} ({:.12})", self.id, agent.metadata().version, agent.digest())
    }
}

impl Worker {
    pub fn new(host: Host, capacity: Capacity, agents: Vec<Agent>) -> Self {
        let metrics = Metrics::new(capacity);
        let serve = |agent: Agent| {
            let id = agent.metadata().id.clone();
            Arc::new(Served { metrics: metrics.of_agent(&id), id, current: RwLock::new(agent) })
        };
        Self {
            agents: agents.into_iter().map(serve).collect(),
            host,
            capacity,
            metrics,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Takes a place for a run whose request has `bytes`, as far as is known.
    pub fn admit(&self, bytes: usize) -> Result<Permit, Failure> {
        let mut permit = self.host.admit()?;
        permit.hold(bytes)?;
        Ok(permit)
    }

    /// Runs the current version. It gives an outcome also when a drain cuts the run short.
    pub async fn run(&self, served: &Served, request: RunRequest, options: RunOptions) -> Outcome {
        self.run_version(served, &served.agent(), request, options).await
    }

    pub async fn run_version(
        &self,
        served: &Served,
        agent: &Agent,
        request: RunRequest,
        options: RunOptions,
    ) -> Outcome {
        let measure = served.metrics.start();
        let outcome = tokio::select! {
            biased;
            outcome = agent.run(request, options) => outcome,
            () = self.stopping.cancelled() => {
                let message = "the worker shut down before the run finished; raise its --drain-timeout";
                Failure::new(FailureKind::Cancelled, message).into()
            }
        };
        measure.finish(&outcome);
        outcome
    }

    /// A buffer that counts toward `--max-memory-total` until it has been sent, so that slow readers
    /// close admission instead of piling up.
    pub fn outgoing(&self, bytes: Vec<u8>) -> Bytes {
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

/// The HTTP status of a failure, which NATS services use as their error code too.
pub fn status_of(kind: FailureKind) -> u16 {
    match kind {
        FailureKind::Input => 400,
        FailureKind::NotFound => 404,
        FailureKind::Agent => 422,
        // Only this one, since proxies take 503 to mean that nothing ran.
        FailureKind::Busy => 503,
        FailureKind::Timeout => 504,
        _ => 500,
    }
}
