//! The tools of one caller's MCP servers and artifacts, as one namespace.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use serde_json::value::RawValue;

use super::artifacts::Artifacts;
use super::backend::{ARTIFACT_TOOLS, Tool, ToolBackend};
use super::mcp::{CallFailure, ClashLog, Server, Session};
use super::output::ToolOutput;
use crate::text::brief;
use crate::world::CallError;

/// How long a call whose tool is found waits for a server that is still starting and would win the name.
const CLASH_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct ConfiguredTools {
    artifacts: Option<Artifacts>,
    /// In order of id, which is the order in which they win a name.
    servers: Vec<Arc<Server>>,
    clashes: Arc<ClashLog>,
}

impl ConfiguredTools {
    /// `artifacts` is the folder, and the workspace that uses it.
    pub(super) fn new(
        servers: Vec<Arc<Server>>,
        artifacts: Option<(PathBuf, String)>,
        clashes: Arc<ClashLog>,
    ) -> Self {
        Self {
            artifacts: artifacts.map(|(folder, workspace)| Artifacts::new(folder, workspace)),
            servers,
            clashes,
        }
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().map(Arc::as_ref)
    }

    fn winners<T>(&self, take: impl FnOnce(Vec<&Tool>) -> T) -> T {
        let listings: Vec<_> = self.servers().map(|server| (server.id(), server.listing())).collect();
        take(self.clashes.winners(if self.artifacts.is_some() { &ARTIFACT_TOOLS } else { &[] }, &listings))
    }

    /// The server that wins `tool`, by what each listed last.
    fn owner(&self, tool: &str) -> Option<&Server> {
        self.servers().find(|server| server.has(tool))
    }

    /// The servers that would win `tool` from its owner, and have yet to say whether they have it.
    fn rivals(&self, tool: &str) -> impl Iterator<Item = &Server> {
        let ahead = self.servers().take_while(move |server| !server.has(tool));
        ahead.filter(move |server| server.is_awaited() && server.may_offer(tool))
    }

    async fn session_for(&self, tool: &str) -> Result<Arc<Session>, CallError> {
        if let Some(owner) = self.owner(tool).filter(|_| self.rivals(tool).next().is_none()) {
            let session = owner.session().await?;
            if owner.has(tool) {
                return Ok(session);
            }
        }
        self.search(tool).await?.session().await
    }

    /// Asks all servers at once, so that one that hangs holds up nobody else's tools.
    async fn search(&self, tool: &str) -> Result<&Server, CallError> {
        let candidates = self.servers().filter(|server| server.may_offer(tool));
        let mut starting: FuturesUnordered<_> = candidates.map(Server::session).collect();
        let mut failure = None;
        while self.owner(tool).is_none()
            && let Some(outcome) = starting.next().await
        {
            failure = failure.or(outcome.err());
        }
        let rivals_heard =
            async { while self.rivals(tool).next().is_some() && starting.next().await.is_some() {} };
        if tokio::time::timeout(CLASH_WAIT, rivals_heard).await.is_err() {
            self.rivals(tool).for_each(Server::pass_over);
        }
        // For its warnings.
        self.winners(|_| ());
        // A server that failed may be the one with the tool, so its failure says more.
        let unknown = || CallError::InvalidRequest(format!("there is no tool named {:?}", brief(tool)));
        self.owner(tool).ok_or_else(|| failure.unwrap_or_else(unknown))
    }
}

#[async_trait]
impl ToolBackend for ConfiguredTools {
    async fn list(&self) -> Result<Vec<Tool>, CallError> {
        try_join_all(self.servers().map(Server::session)).await?;
        let artifact_tools = self.artifacts.iter().flat_map(|_| Artifacts::tools());
        Ok(self.winners(|winners| artifact_tools.chain(winners.into_iter().cloned()).collect()))
    }

    async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError> {
        self.call_for_output(name, arguments).await.map(ToolOutput::into_json)
    }

    async fn call_for_output(&self, name: &str, arguments: &RawValue) -> Result<ToolOutput, CallError> {
        if let Some(artifacts) = self.artifacts.as_ref().filter(|_| ARTIFACT_TOOLS.contains(&name)) {
            return artifacts.call(name, arguments).await.map(ToolOutput::from);
        }
        let send =
            async || self.session_for(name).await.map_err(CallFailure::Final)?.call(name, arguments).await;
        let outcome = match send().await {
            // The server never took the call, so sending it on a new connection repeats nothing.
            Err(CallFailure::NotDelivered(_)) => send().await,
            outcome => outcome,
        };
        outcome.map_err(|(CallFailure::NotDelivered(error) | CallFailure::Final(error))| error)
    }

    async fn shutdown(&self) {
        join_all(self.servers().map(Server::shutdown)).await;
    }
}
