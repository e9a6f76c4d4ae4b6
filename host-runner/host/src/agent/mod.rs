//! A component bound to its grants, ready to run any number of times.

mod asks;
mod prepare;
mod trace;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use asks::Ask;
use jiff::Timestamp;
use tracing::{Instrument, Span};

use self::trace::RunTrace;
use crate::backend::{Backends, LocalTools, Network, Providers};
use crate::cache::Cache;
use crate::capacity::Gauge;
use crate::config::{self, Config, Limits, read_env_file};
use crate::gateway::Access;
use crate::journal::{Journal, Tape};
use crate::policy::{EnvPolicy, Policy, Scrubber, SecretStore};
use crate::program::Program;
use crate::protocol::Metadata;
use crate::reporter::Reporter;
use crate::run::{self, RunState};
use crate::seam::Seam;
use crate::{EventSink, Failure, FailureKind, Host, Outcome, Permit, RunRequest};

/// Shorter keys are stand-ins for servers that need none, and scrubbing such words would corrupt replies.
const MIN_PROVIDER_KEY_BYTES: usize = 12;

/// The default for each attempt of a durable run, which no caller is held up by.
const DURABLE_TIMEOUT: config::Span = config::Span(Duration::from_hours(1));

/// How to load an [`Agent`]. The default grants nothing.
#[derive(Clone, Default)]
pub struct LoadOptions {
    /// Grants and limits.
    pub config: Config,
    /// Replacements for the direct backends.
    pub backends: Backends,
    /// Set where a request's `env` holds secrets meant for other agents, as under Friday. Then declaring
    /// a variable does not fetch it, and only `allow.env` does.
    pub shared_env: bool,
    /// The source for a runtime component that takes it at run time.
    pub source: Option<Arc<[u8]>>,
}

/// The optional parts of a run.
#[derive(Default)]
pub struct RunOptions {
    /// Where stream events go.
    pub events: Option<EventSink>,
    /// Recording, replay or resumption.
    pub journal: Journal,
    /// A place that was taken ahead, through [`Host::admit`].
    pub permit: Option<Permit>,
}

/// A loaded agent. Clones share its code, grants and MCP connections.
#[derive(Clone)]
pub struct Agent(Arc<Bound>);

struct Bound {
    host: Host,
    program: Program,
    access: Arc<Access>,
    env: Arc<EnvPolicy>,
    secrets: SecretStore,
}

impl Agent {
    pub(crate) async fn bind(host: Host, program: Program, options: LoadOptions) -> Result<Self, Failure> {
        let LoadOptions { mut config, backends, shared_env, source } = options;
        config.check().map_err(|fault| Failure::new(FailureKind::Config, fault))?;
        let env_file = config.env_file.as_deref().map(read_env_file).transpose()?.unwrap_or_default();

        let unusable = |fault| Failure::new(FailureKind::Component, fault);
        // A runtime component's metadata depends on the source that it is given.
        let cache = host.0.cache.as_ref().filter(|_| source.is_none());
        let metadata = read_metadata(&program, cache, &config.limits).await.map_err(unusable)?;

        asks::pin_declared_servers(&mut config, &metadata).map_err(unusable)?;
        let foreign_tools = backends.tools.is_some();
        let secrets = SecretStore::new(&config.secrets, &env_file);
        let env = Arc::new(
            EnvPolicy::new(&config, &metadata.environment, !shared_env, env_file).map_err(unusable)?,
        );
        let llm = backends.llm.unwrap_or_else(|| Arc::new(Providers::default()));
        let provider_keys =
            llm.credentials().into_iter().filter(|(_, key)| key.len() >= MIN_PROVIDER_KEY_BYTES);
        let access = Arc::new(Access {
            policy: Policy::new(&config, foreign_tools),
            provider_keys: Scrubber::new(provider_keys),
            http: backends.http.unwrap_or_else(|| Arc::new(Network::default())),
            tools: backends
                .tools
                .unwrap_or_else(|| Arc::new(LocalTools::new(&config.mcp, config.artifacts.clone()))),
            backoff: host.0.backoff.clone(),
            tool_grants_checked: AtomicBool::new(false),
            llm,
            foreign_tools,
            metadata,
            config,
        });
        Ok(Self(Arc::new(Bound { host, program, access, env, secrets })))
    }

    /// What the agent says about itself. Its id and version are safe in a subject, URL or file name.
    pub fn metadata(&self) -> &Metadata {
        &self.0.access.metadata
    }

    /// The grants in force, with each granted MCP declaration copied to `mcp`. A new version that is
    /// loaded with this config cannot change those commands.
    pub fn config(&self) -> &Config {
        &self.0.access.config
    }

    /// The hex SHA-256 of the component.
    pub fn digest(&self) -> &str {
        &self.0.program.digest
    }

    /// The name of a variable of the operator's that looks like a credential and that the guest sees as it
    /// is, and so could put in a journal.
    pub fn plain_credential(&self) -> Option<&str> {
        self.0.env.plain_credential()
    }

    /// Runs the agent in a fresh instance. Dropping the future cancels the run and its calls.
    pub async fn run(&self, request: RunRequest, options: RunOptions) -> Outcome {
        let trace = RunTrace::start(self.metadata());
        let span = trace.as_ref().map_or_else(Span::none, |trace| trace.span.clone());
        // Pinned first, since each wrapper would otherwise copy the whole future.
        let outcome =
            pin!(self.admit_and_run(request, options)).instrument(span).await.unwrap_or_else(Outcome::from);
        if let Some(trace) = trace {
            trace.finish(&outcome);
        }
        outcome
    }

    async fn admit_and_run(&self, request: RunRequest, options: RunOptions) -> Result<Outcome, Failure> {
        let _permit = options.permit.map_or_else(|| self.0.host.admit(), Ok)?;
        let mut limits = self.config().limits;
        if matches!(options.journal, Journal::Resume(..)) {
            limits.timeout.get_or_insert(DURABLE_TIMEOUT);
        }
        let (input, state) = self.prepare(request, options.journal, options.events)?;
        Ok(run::execute(&self.0.program, state, &limits, &input.prompt, &input.context).await)
    }

    /// Ends the agent's MCP sessions and processes politely. Dropping the last clone ends them too.
    pub async fn shutdown(&self) {
        self.0.access.tools.shutdown().await;
    }
}

async fn read_metadata(
    program: &Program,
    cache: Option<&Cache>,
    limits: &Limits,
) -> Result<Metadata, String> {
    if let Some(known) = cache.and_then(|cache| cache.load_metadata(&program.digest)) {
        return Ok(known);
    }
    let seam = Seam::new(Tape::new(Timestamp::now(), None), rand::random(), None, Reporter::default());
    // Outside the worker's total, so that a full worker can still load a new version.
    let state = RunState::new(seam, None, limits.max_memory(), &Gauge::new(u64::MAX, None));
    let metadata = run::metadata(program, state).await?;
    // A cache that cannot be written has already been warned of, when compiling.
    let _ = cache.map(|cache| cache.store_metadata(&program.digest, &metadata));
    Ok(metadata)
}
