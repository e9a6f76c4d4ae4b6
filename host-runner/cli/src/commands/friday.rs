//! `islet friday`: the process that Friday's daemon starts for one registration or one execution.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use islet_worker::friday::{Bridge, Task};

use crate::signals;
use crate::telemetry::{self, Role};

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
}

pub async fn main(Args { component, config }: Args) -> Result<ExitCode> {
    let task = Task::from_environment().context(
        "Friday's daemon starts this, with FRIDAY_VALIDATE_ID or FRIDAY_SESSION_ID; try the agent with `islet run`",
    )?;
    let (bridge, start_telemetry) = (Bridge { component, config }, || telemetry::start(Role::Command));
    match task {
        Task::Register(id) => {
            start_telemetry();
            bridge.register(&id).await?;
        }
        Task::Execute(session) => {
            let terminated = signals::termination()?;
            // SAFETY: this command starts no thread before its telemetry does.
            #[allow(unsafe_code)]
            let execution = unsafe { bridge.execute(&session, start_telemetry) };
            tokio::select! {
                biased;
                () = terminated => {}
                executed = execution => executed?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
