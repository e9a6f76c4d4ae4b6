//! `islet dev`: a run for each save.

mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use console::style;
use islet_host::journal::{Journal, Recording};
use islet_host::{Agent, Host, HostOptions, RunControl, RunRequest};

use self::watch::Watch;
use super::run::run_with_progress;
use crate::agents::AgentSpec;
use crate::builders::{self, Form};
use crate::flags::{Grants, InputArgs};
use crate::{output, signals, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A source folder, or a .py, .ts or .js file
    source: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Take each run from a recording, with no network, key or grant
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "context"])]
    replay: Option<PathBuf>,
    #[command(flatten)]
    grants: Grants,
}

struct Session {
    args: Args,
    /// Read once, since it may come from stdin.
    prompt: String,
    host: Host,
    watch: Watch,
    /// The agent of the run in progress, whose MCP servers are to be ended politely.
    agent: Option<Agent>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let name = args.source.display();
    ensure!(args.source.exists(), "cannot find {name}; `islet new` makes a project");
    let folder = builders::source_folder(&args.source)
        .with_context(|| format!("{name} is not source: give a folder, or a .py, .ts or .js file"))?;
    let mut watch = Watch::new(folder);
    watch.add([&args.input.context, &args.grants.config, &args.replay].into_iter().flatten().cloned());
    let (prompt, host) = (args.input.prompt()?, Host::new(HostOptions::default())?);
    let mut session = Session { args, prompt, host, watch, agent: None };

    let terminated = signals::termination()?;
    let ended = tokio::select! {
        // Ctrl-C also ends a compiler, whose failure is then no news.
        biased;
        () = terminated => Ok(ExitCode::SUCCESS),
        error = session.repeat() => Err(error),
    };
    session.unload().await;
    terminal::spinner::clear_all();
    ended
}

impl Session {
    /// Goes on until results can no longer be printed.
    async fn repeat(&mut self) -> anyhow::Error {
        loop {
            match self.once().await {
                Ok(changed) => status(&format!("{} changed", changed.display())),
                Err(error) => return error,
            }
        }
    }

    /// Runs the agent, and gives the file whose change calls for the next run.
    async fn once(&mut self) -> Result<PathBuf> {
        let started = Instant::now();
        // A build is left to finish: the next one reuses its work, and would have to wait for its locks.
        let outcome = match self.load().await {
            Ok((agent, request, journal)) => tokio::select! {
                biased;
                changed = self.watch.changed() => Err(changed),
                outcome = run_with_progress(&agent, request, journal, RunControl::default()) => Ok(outcome),
            },
            Err(error) => Ok(output::failed(error)),
        };
        if let Ok(outcome) = &outcome {
            output::finish(outcome, self.args.input.json)?;
            let verb = if outcome.result.is_ok() { "Finished" } else { "Failed" };
            status(&format!(
                "{verb} in {:.2}s. Save to run again, or press Ctrl-C",
                started.elapsed().as_secs_f64()
            ));
        }
        self.unload().await;
        Ok(match outcome {
            Ok(_) => self.watch.changed().await,
            Err(changed) => {
                status("Cancelled");
                changed
            }
        })
    }

    async fn load(&mut self) -> Result<(Agent, RunRequest, Journal)> {
        let spec = AgentSpec::one(&self.args.source, &self.args.grants)?;
        self.watch.add(spec.config.env_file.clone());
        self.watch.ignore(spec.config.artifacts.as_deref());
        let request = RunRequest { prompt: self.prompt.clone(), context: self.args.input.context()? };
        let replay = self.args.replay.as_deref().map(Recording::read).transpose()?;
        let journal = replay.map_or(Journal::Off, Journal::Replay);

        let mut built = spec.build(&self.host, Form::for_run(&journal)).await?;
        self.watch.add_inputs(std::mem::take(&mut built.inputs));
        let agent = spec.load_built(&self.host, built).await?;
        self.agent = Some(agent.clone());
        Ok((agent, request, journal))
    }

    async fn unload(&mut self) {
        if let Some(agent) = self.agent.take() {
            agent.shutdown().await;
        }
    }
}

fn status(text: &str) {
    terminal::line(style("── ").dim().for_stderr(), text);
}
