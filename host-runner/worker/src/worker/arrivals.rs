//! Agents that join a worker whose fronts are open already.

use std::sync::Arc;

use islet_host::{Agent, Failure};

use super::state::Subscribe;
use super::{ServedAgent, Worker, WorkerState};

/// Adds agents to a worker as they are loaded, from [`Worker::expect_agents`].
///
/// While this lives, an HTTP request for an id that the worker does not have waits for it.
pub struct Arrivals(Arc<WorkerState>);

impl Worker {
    /// For a worker that should answer for each agent as soon as that one is loaded. Open its fronts after this.
    pub fn expect_agents(&self) -> Arrivals {
        self.state.expected.send_modify(|count| *count += 1);
        Arrivals(self.state.clone())
    }
}

impl Arrivals {
    /// Serves `agent` on every front. Lists of agents are in the order of `position`, whichever came first.
    ///
    /// It gives the agent's id, version and short digest, for a log.
    pub async fn add(&self, agent: Agent, position: usize) -> Result<String, Failure> {
        let worker = &self.0;
        let subscribers = worker.subscribers.lock().await;
        let served = worker.insert(agent, position)?;
        worker.expected.send_modify(|_| {});
        for subscribe in subscribers.iter() {
            subscribe(served.clone()).await?;
        }
        Ok(served.describe())
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.0.expected.send_modify(|count| *count -= 1);
    }
}

impl WorkerState {
    /// Calls `subscribe` for each agent that the worker has, and later for each that it gains.
    pub async fn for_each_agent(&self, subscribe: Subscribe) -> Result<(), Failure> {
        let mut subscribers = self.subscribers.lock().await;
        for served in self.agents() {
            subscribe(served).await?;
        }
        subscribers.push(subscribe);
        Ok(())
    }

    /// As [`served`](Self::served), but it waits while the agent may yet come.
    pub async fn served_or_expected(&self, id: &str) -> Option<Arc<ServedAgent>> {
        if let Some(served) = self.served(id) {
            return Some(served);
        }
        let mut expected = self.expected.subscribe();
        let settled = expected.wait_for(|&count| count == 0 || self.served(id).is_some());
        Box::pin(self.draining.run_until_cancelled(settled)).await;
        self.served(id)
    }
}
