//! `islet run`: one run, with no broker or server.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use islet_host::journal::{Journal, Recording, RecordingFile};
use islet_host::{
    Agent, Failure, FailureKind, Host, HostOptions, LoadOptions, MAX_PAYLOAD, Outcome, RequestContext,
    RunOptions, RunRequest,
};

use crate::agents::AgentSpec;
use crate::build::Form;
use crate::grants::Grants;
use crate::telemetry::Parent;
use crate::terminal::RunProgress;
use crate::{output, signals};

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

/// What to ask an agent, and how to print its answer.
#[derive(clap::Args, Clone)]
pub struct InputArgs {
    /// The prompt, or `-` to read it from stdin
    prompt: Option<String>,
    /// Friday's context as JSON: env, config, input, session, output_schema and skills
    #[arg(long, value_name = "FILE")]
    pub context: Option<PathBuf>,
    /// Print one JSON object with the data or the error
    #[arg(long)]
    pub json: bool,
}

impl InputArgs {
    pub fn request(&self) -> Result<RunRequest, Failure> {
        Ok(RunRequest { prompt: self.prompt()?, context: self.context()? })
    }

    pub fn prompt(&self) -> Result<String, Failure> {
        match self.prompt.as_deref() {
            Some("-") => read_text(Ok(std::io::stdin()), "stdin"),
            prompt => Ok(prompt.unwrap_or_default().to_owned()),
        }
    }

    pub fn context(&self) -> Result<Option<RequestContext>, Failure> {
        self.context.as_deref().map(read_context).transpose()
    }
}

fn read_text(source: std::io::Result<impl Read>, name: &str) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let text = match source.and_then(|source| source.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > MAX_PAYLOAD => Err("it is over the limit of 32 MiB".to_owned()),
        Ok(_) => String::from_utf8(bytes).map_err(|error| format!("it is not UTF-8 text: {error}")),
        Err(error) => Err(error.to_string()),
    };
    text.map_err(|fault| Failure::new(FailureKind::Input, format!("cannot read {name}: {fault}")))
}

fn read_context(path: &Path) -> Result<RequestContext, Failure> {
    let name = path.display().to_string();
    let context = RequestContext::from_written(&read_text(std::fs::File::open(path), &name)?);
    context.map_err(|failure| Failure::new(failure.kind, format!("{name}: {failure}")))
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
    let agent =
        AgentSpec::one(&args.agent, &args.grants)?.load(&host, Form::Dev, LoadOptions::default()).await?;
    let terminated = signals::termination()?;
    let outcome = tokio::select! {
        outcome = run_with_progress(&agent, request, journal) => outcome,
        () = terminated => Failure::new(FailureKind::Cancelled, "the run was cancelled").into(),
    };
    agent.shutdown().await;
    Ok(outcome)
}

/// Runs an agent for someone who is watching stderr.
pub async fn run_with_progress(agent: &Agent, request: RunRequest, journal: Journal) -> Outcome {
    if !matches!(journal, Journal::Replay(_)) {
        let requested_env: Vec<_> = request.context.iter().flat_map(RequestContext::env_names).collect();
        agent.idle_grants(Some(&requested_env)).iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    let progress = RunProgress::start(&agent.metadata().id);
    let options = RunOptions { events: Some(progress.sink()), journal, permit: None };
    Parent::from_environment().adopt(agent.run(request, options)).await
}
