//! One agent of a worker, across its versions.

use islet_host::{Agent, Failure, FailureKind, Permit};
use parking_lot::RwLock;

use crate::metrics::{AgentMetrics, Metrics};

/// One id, and the version of the agent that new runs get.
pub struct ServedAgent {
    pub id: String,
    /// Where it stands in lists of agents.
    pub position: usize,
    pub metrics: AgentMetrics,
    current: RwLock<Current>,
}

struct Current {
    agent: Agent,
    refuses_plain_credentials: bool,
}

impl ServedAgent {
    pub fn new(agent: Agent, position: usize, metrics: &Metrics) -> Self {
        let id = agent.metadata().id.clone();
        let current = RwLock::new(Current { agent, refuses_plain_credentials: false });
        Self { metrics: metrics.of_agent(&id), id, position, current }
    }

    pub fn agent(&self) -> Agent {
        self.current.read().agent.clone()
    }

    /// Takes a place for a run whose request has `bytes`, as far as is known.
    pub fn admit(&self, bytes: usize) -> Result<Permit, Failure> {
        let mut permit = self.current.read().agent.admit()?;
        if bytes > 0 {
            permit.hold(bytes)?;
        }
        Ok(permit)
    }

    pub fn replace(&self, agent: Agent) -> Result<(), Failure> {
        let mut current = self.current.write();
        if current.refuses_plain_credentials {
            check_credentials(&agent)?;
        }
        current.agent = agent;
        Ok(())
    }

    /// Checks this version now, and each later one as it comes.
    pub fn refuse_plain_credentials(&self) -> Result<(), Failure> {
        let mut current = self.current.write();
        check_credentials(&current.agent)?;
        current.refuses_plain_credentials = true;
        Ok(())
    }

    pub fn describe(&self) -> String {
        let agent = self.agent();
        format!("{} {} ({:.12})", self.id, agent.metadata().version, agent.digest())
    }
}

fn check_credentials(agent: &Agent) -> Result<(), Failure> {
    let Some(name) = agent.plain_credential() else { return Ok(()) };
    let message = format!(
        "{}: {name} looks like a credential, and the journal on the broker could hold it; grant it with --secret {name}=HOST instead or, if it is none, add --plain-env {name}",
        agent.metadata().id
    );
    Err(Failure::new(FailureKind::Config, message))
}
