//! `islet mcp`: agents as the tools of an MCP server on stdio.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use futures::future::join_all;
use islet_host::{Host, HostOptions};

use crate::agents::{self, AgentSpec};
use crate::builders::Form;
use crate::flags::Grants;
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    /// Components or sources. Without any, the [agents.NAME] tables of --config
    #[arg(value_name = "AGENT")]
    agents: Vec<PathBuf>,
    #[command(flatten)]
    grants: Grants,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let specs = AgentSpec::several(&args.agents, &args.grants)?;
    // A client gives its server only seconds to start, and makes few calls: no snapshot and no pool.
    let agents = agents::load_all(&Host::new(HostOptions::default())?, &specs, Form::Dev).await?;
    let terminated = signals::termination()?;
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    let served = tokio::select! {
        served = islet_worker::mcp::serve(&agents, stdin, stdout) => served,
        () = terminated => Ok(()),
    };
    join_all(agents.iter().map(|agent| agent.shutdown())).await;
    served?;
    Ok(ExitCode::SUCCESS)
}
