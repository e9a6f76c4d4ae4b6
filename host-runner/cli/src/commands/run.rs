//! `islet run`: one run, with no broker or server.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use islet_host::journal::{Journal, Recording, RecordingFile};
use islet_host::{
    Agent, Failure, FailureKind, Host, HostOptions, Outcome, RequestContext, RunControl, RunOptions,
    RunRequest,
};

use crate::agents::AgentSpec;
use crate::builders::Form;
use crate::flags::{Grants, InputArgs};
use crate::terminal::RunProgress;
use crate::{output, signals, telemetry};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm component, a source folder, or a .py, .ts or .js file
    agent: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Write all that the run sees to FILE, which only you can read
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Run again from a recording, with no network, key or grant
    #[arg(long, value_name = "FILE", conflicts_with_all = ["record", "prompt", "context"])]
    replay: Option<PathBuf>,
    #[command(flatten)]
    grants: Grants,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let outcome = load_and_run(&args).await.unwrap_or_else(output::failed);
    output::finish(&outcome, args.input.json)
}

async fn load_and_run(args: &Args) -> Result<Outcome> {
    let request = args.input.request()?;
    let journal = match (&args.record, &args.replay) {
        (Some(path), _) => Journal::Record(Arc::new(RecordingFile::new(path))),
        (_, Some(path)) => Journal::Replay(Recording::read(path)?),
        _ => Journal::Off,
    };
    let host = Host::new(HostOptions::default())?;
    let form = Form::for_run(&journal);
    let agent = AgentSpec::one(&args.agent, &args.grants)?.load(&host, form).await?;
    let terminated = signals::termination()?;
    let control = RunControl::default();
    let cancel = async {
        terminated.await;
        control.cancel(Failure::new(FailureKind::Cancelled, "the run was cancelled"));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = run_with_progress(&agent, request, journal, control.clone()) => outcome,
        never = cancel => never,
    };
    agent.shutdown().await;
    Ok(outcome)
}

/// Runs an agent for someone who is watching stderr.
pub async fn run_with_progress(
    agent: &Agent,
    request: RunRequest,
    journal: Journal,
    control: RunControl,
) -> Outcome {
    if !matches!(journal, Journal::Replay(_)) {
        let requested_env: Vec<_> = request.context.iter().flat_map(RequestContext::env_names).collect();
        agent.idle_grants(Some(&requested_env)).iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    let progress = RunProgress::start(&agent.metadata().id);
    let options = RunOptions { events: Some(progress.sink()), journal, control, permit: None };
    telemetry::inherited_parent().adopt(agent.run(request, options)).await
}
