//! How callers tell agents apart, on every front.

use std::collections::HashSet;

use islet_host::protocol::Metadata;
use islet_host::{Agent, Failure, FailureKind};
use serde::Serialize;

/// An agent's metadata and digest, as `GET /agents` and `islet inspect --json` show them.
#[derive(Serialize)]
pub struct AgentInfo<'a> {
    #[serde(flatten)]
    metadata: &'a Metadata,
    sha256: &'a str,
}

impl<'a> AgentInfo<'a> {
    /// Describes `agent`.
    pub fn of(agent: &'a Agent) -> Self {
        Self { metadata: agent.metadata(), sha256: agent.digest() }
    }
}

pub fn duplicate_id(id: &str) -> Failure {
    Failure::new(FailureKind::Config, format!("two agents have the id {id}"))
}

pub fn refuse_duplicate_ids(agents: &[Agent]) -> Result<(), Failure> {
    let mut seen = HashSet::new();
    let repeated = agents.iter().map(|agent| &agent.metadata().id).find(|id| !seen.insert(*id));
    repeated.map_or(Ok(()), |id| Err(duplicate_id(id)))
}
