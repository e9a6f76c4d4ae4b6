//! The direct route: the guest runs in this process, is recorded, and is then replayed.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use islet_host::config::Config;
use islet_host::journal::{Journal, Recording, RecordingFile};
use islet_host::{Agent, FailureKind, GUEST_LOG, Host, LoadOptions, RunOptions, RunRequest};
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::backends::Stage;
use super::case::Case;
use super::script::Script;
use super::{Observed, pattern};
use crate::builders::Built;

pub struct Direct {
    host: Host,
    built: Built,
    stage: Arc<Stage>,
    /// One for each set of grants.
    agents: Mutex<Vec<(Config, Agent)>>,
}

impl Direct {
    pub fn new(host: Host, built: Built) -> Self {
        Self { host, built, stage: Arc::default(), agents: Mutex::default() }
    }

    pub fn component(&self) -> &Path {
        &self.built.component
    }

    async fn agent(&self, config: Config) -> Result<Agent> {
        let mut agents = self.agents.lock().await;
        if let Some((_, agent)) = agents.iter().find(|(known, _)| *known == config) {
            return Ok(agent.clone());
        }
        let options =
            LoadOptions { config: config.clone(), backends: self.stage.backends(), ..LoadOptions::default() };
        let agent = self.host.load(&self.built.component, self.built.load_options(options)).await?;
        agents.push((config, agent.clone()));
        Ok(agent)
    }

    pub async fn observe(&self, case: &Case, config: Config) -> Result<Observed> {
        let agent = self.agent(config).await?;
        let Some(request) = case.request() else {
            let facts = Map::from_iter([("metadata".to_owned(), json!(agent.metadata()))]);
            return Ok(Observed { facts, log: String::new() });
        };
        let request = RunRequest::from_json(request.as_bytes())?;
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("recording.jsonl");
        let record = Journal::Record(Arc::new(RecordingFile::new(&file)));
        let live = self.run(&agent, request, Script::new(case), record).await?;

        // A request that is refused starts no run, so it has nothing to replay. A run that is stuck fails anyway.
        let kind = live.facts.get("kind").and_then(Value::as_str).and_then(FailureKind::from_name);
        if matches!(kind, Some(FailureKind::Input | FailureKind::Timeout)) {
            return Ok(live);
        }
        let replay = Journal::Replay(Recording::read(&file)?);
        let replayed = self.run(&agent, RunRequest::default(), Script::default(), replay).await?;
        let mut recorded = live.facts.clone();
        recorded.insert("calls".to_owned(), json!([]));
        match pattern::difference(&recorded.into(), &replayed.facts.into()) {
            Some(diff) => bail!("the replay (+) differs from the recorded run (-)\n{diff}"),
            None => Ok(live),
        }
    }

    async fn run(
        &self,
        agent: &Agent,
        request: RunRequest,
        script: Script,
        journal: Journal,
    ) -> Result<Observed> {
        self.stage.follow(script.clone());
        let listener = script.clone();
        let events =
            Arc::new(move |event| listener.note_event(&serde_json::to_string(&event).unwrap_or_default()));
        let log_file = tempfile::NamedTempFile::new()?;
        let logger = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        let logger = logger.with_writer(log_file.reopen()?).finish();
        let logger =
            logger.with(Targets::new().with_default(Level::WARN).with_target(GUEST_LOG, Level::INFO));
        // The command has one thread, so this also hears the tasks that make the calls.
        let _logging = tracing::subscriber::set_default(logger);

        let options = RunOptions { events: Some(events), journal, ..RunOptions::default() };
        let outcome = agent.run(request, options).await;
        let idle = tokio::time::timeout(agent.config().limits.timeout().0, script.idle()).await;
        idle.context("a call was still running after the end of the run")?;

        let log = std::fs::read_to_string(log_file)? + &script.closed_gates();
        let kind = outcome.result.as_ref().err().map(|failure| failure.kind);
        Ok(Observed { facts: script.observation(outcome.to_envelope(), kind)?, log })
    }
}
