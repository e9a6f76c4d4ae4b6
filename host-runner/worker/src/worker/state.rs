//! What the fronts of a worker share: its agents, and the way in which each run is counted and stopped.

use std::sync::Arc;

use async_nats::Client;
use bytes::Bytes;
use islet_host::{
    Agent, Capacity, Failure, FailureKind, Held, Host, Outcome, Permit, RunOptions, RunRequest,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::served::ServedAgent;
use crate::metrics::Metrics;

/// Smaller buffers are bounded well enough by the numbers of connections and queued messages.
const WORTH_COUNTING: usize = 16 << 10;

pub struct WorkerState {
    pub host: Host,
    pub capacity: Capacity,
    pub agents: Vec<Arc<ServedAgent>>,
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
    pub fn new(host: Host, capacity: Capacity, agents: Vec<Agent>) -> Self {
        let metrics = Metrics::new(capacity);
        let serve = |agent| Arc::new(ServedAgent::new(agent, &metrics));
        Self {
            agents: agents.into_iter().map(serve).collect(),
            host,
            capacity,
            metrics,
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            brokers: Mutex::default(),
        }
    }

    pub fn served(&self, id: &str) -> Option<&Arc<ServedAgent>> {
        self.agents.iter().find(|served| served.id == id)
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
