//! The bridge to Friday: the process that its daemon starts for one registration or one execution.

mod daemon;
mod execute;
mod http;
mod lifeline;
mod llm;
mod register;
mod surrogates;
mod tool_calling;
mod tools;
mod workspace_env;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_nats::{Client, ConnectOptions};
pub use daemon::Daemon;
use islet_host::backend::{Backends, HttpBackend};
use islet_host::config::{Config, HttpRoute, Span};
use islet_host::{Failure, LoadOptions};

use crate::environment::variable;

/// A package's copy of this program. Under this name it is its own launcher, which spares each run a shell.
pub const LAUNCHER: &str = "agent";
pub const COMPONENT: &str = "agent.wasm";
pub const CONFIG: &str = "islet.toml";

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm component
    component: PathBuf,
    /// Its grants and limits
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    /// `friday agent.wasm --config islet.toml`, if this is a package's launcher, started as the daemon does.
    pub fn of_launcher() -> Option<Self> {
        let program = (env::args_os().len() == 1).then(env::current_exe)?.ok()?;
        let folder = program.parent().filter(|_| program.ends_with(LAUNCHER))?;
        Some(Self { component: folder.join(COMPONENT), config: Some(folder.join(CONFIG)) })
    }

    fn read_config(&self) -> Result<Config, Failure> {
        Ok(self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default())
    }
}

/// How an agent is loaded under Friday.
pub fn load_options(mut config: Config, daemon: Daemon) -> LoadOptions {
    // The daemon has its own deadline, which a job can raise.
    config.limits.timeout.get_or_insert(Span::OFF);
    let daemon = Arc::new(daemon);
    let http = (config.friday.http == HttpRoute::Daemon).then(|| daemon.clone() as Arc<dyn HttpBackend>);
    let backends = Backends { llm: Some(daemon.clone()), tools: Some(daemon), http };
    LoadOptions { config, backends, shared_env: true, ..LoadOptions::default() }
}

/// The command that registers a package with the daemon.
pub fn register_command(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder)?;
    Ok(shlex::try_join(["atlas", "agent", "register", &folder.to_string_lossy(), "--entry", LAUNCHER])?)
}

pub async fn main(args: Args) -> Result<ExitCode> {
    match (variable("FRIDAY_VALIDATE_ID"), variable("FRIDAY_SESSION_ID")) {
        // Only an execution has a pipe for stdin, so there the first variable is a stray one of the workspace's.
        (Some(_), Some(session)) if lifeline::stdin_is_pipe() => execute::main(&args, &session).await,
        (Some(id), _) => register::main(&args, &id).await,
        (None, Some(session)) => execute::main(&args, &session).await,
        (None, None) => bail!(
            "Friday's daemon starts this, with FRIDAY_VALIDATE_ID or FRIDAY_SESSION_ID; try the agent with `islet run`"
        ),
    }
}

/// Only the URL counts, which the daemon sets last: a workspace could set any other `NATS_` variable.
async fn connect() -> Result<Client, Failure> {
    let url = variable("NATS_URL").unwrap_or_else(|| "nats://localhost:4222".to_owned());
    // About 4 s of attempts: a broker that stays away has gone with its daemon.
    let options = ConnectOptions::new().max_reconnects(12).request_timeout(None);
    crate::nats::connect(&url, options).await
}
