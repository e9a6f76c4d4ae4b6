//! What a registration and an execution share: the task, the agent's files and the daemon's broker.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use async_nats::{Client, ConnectOptions};
use islet_host::backend::{Backends, HttpBackend};
use islet_host::config::{Config, HttpRoute, Span};
use islet_host::{Failure, FailureKind, LoadOptions};

use super::daemon::Daemon;
use super::daemon_watch::stdin_is_pipe;
use crate::broker;

/// What the daemon started this process for.
#[derive(Debug, Clone)]
pub enum Task {
    /// Call [`Bridge::register`] with this id.
    Register(String),
    /// Call [`Bridge::execute`] with this session.
    Execute(String),
}

impl Task {
    /// From `FRIDAY_VALIDATE_ID` and `FRIDAY_SESSION_ID`. It is `None` if no daemon started this process.
    pub fn from_environment() -> Option<Self> {
        match (variable("FRIDAY_VALIDATE_ID"), variable("FRIDAY_SESSION_ID")) {
            // Only an execution has a pipe for stdin, so there the first variable is a stray one of the workspace's.
            (Some(_), Some(session)) if stdin_is_pipe() => Some(Self::Execute(session)),
            (Some(id), _) => Some(Self::Register(id)),
            (None, session) => session.map(Self::Execute),
        }
    }
}

/// One agent under Friday. Its files are read late, so that the daemon hears of any fault in them.
#[derive(Debug, Clone)]
pub struct Bridge {
    /// The agent's `.wasm` file.
    pub component: PathBuf,
    /// The file of its grants and limits. With none, it is granted nothing.
    pub config: Option<PathBuf>,
}

impl Bridge {
    pub(super) fn read_config(&self) -> Result<Config, Failure> {
        Ok(self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default())
    }
}

/// Loads an agent as the bridge does, to check or describe it. No daemon answers its calls.
pub fn load_options(config: Config) -> LoadOptions {
    load_options_for(config, Daemon::default())
}

pub(super) fn load_options_for(mut config: Config, daemon: Daemon) -> LoadOptions {
    // The daemon has its own deadline, which a job can raise.
    config.limits.timeout.get_or_insert(Span::OFF);
    let daemon = Arc::new(daemon);
    let http = (config.friday.http == HttpRoute::Daemon).then(|| daemon.clone() as Arc<dyn HttpBackend>);
    let backends = Backends { llm: Some(daemon.clone()), tools: Some(daemon), http, ..Backends::default() };
    LoadOptions { config, backends, shared_env: true, ..LoadOptions::default() }
}

/// Only the URL counts, which the daemon sets last: a workspace could set any other `NATS_` variable.
pub(super) async fn connect() -> Result<Client, Failure> {
    let url = variable("NATS_URL").unwrap_or_else(|| "nats://localhost:4222".to_owned());
    // About 4 s of attempts: a broker that stays away has gone with its daemon.
    let options = ConnectOptions::new().max_reconnects(12).request_timeout(None);
    broker::connect(&url, options).await
}

/// A registration or an execution that could not be carried through with the daemon.
pub(super) fn bridge_failure(cause: impl Display) -> Failure {
    Failure::new(FailureKind::Config, cause.to_string())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
