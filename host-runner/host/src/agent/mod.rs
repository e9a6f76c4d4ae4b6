//! A component bound to its grants, ready to run any number of times.

mod asks;
mod load;
mod prepare;
mod snapshot;
mod span;
mod storage;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tracing::{Instrument, Span};

pub use self::load::LoadOptions;
use self::span::RunSpan;
use crate::capability::Backends;
use crate::capacity::{Account, Share};
use crate::config::{self, Config};
use crate::env::EnvPolicy;
use crate::journal::Journal;
use crate::pipeline::Access;
use crate::runtime::instance;
use crate::runtime::program::Program;
use crate::secrets::SecretStore;
use crate::world::Metadata;
use crate::{Attempt, EventSink, Failure, Host, Outcome, Permit, RunControl, RunRequest};

/// The default for each attempt of a durable run, which no caller is held up by.
const DURABLE_TIMEOUT: config::Span = config::Span(Duration::from_hours(1));

/// The optional parts of a run.
#[derive(Default)]
pub struct RunOptions {
    /// Where stream events go.
    pub events: Option<EventSink>,
    /// Recording, replay or resumption.
    pub journal: Journal,
    /// A place that was taken ahead, through [`Agent::admit`].
    pub permit: Option<Permit>,
    /// For stopping the run from outside.
    pub control: RunControl,
}

/// A loaded agent. Clones share its code, grants and MCP connections.
#[derive(Clone)]
pub struct Agent(Arc<Bound>);

struct Bound {
    host: Host,
    program: Program,
    metadata: Arc<Metadata>,
    config: Arc<Config>,
    access: Arc<Access>,
    env: Arc<EnvPolicy>,
    secrets: SecretStore,
    share: Arc<Share>,
    /// What another version is loaded with.
    backends: Backends,
    shared_env: bool,
    /// The component, on a long-lived host. It stays readable when a deploy puts another file in its place.
    file: Option<std::fs::File>,
}

impl Agent {
    /// What the agent says about itself. Its id and version are safe in a subject, URL or file name.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// The grants in force, with each granted MCP declaration copied to `mcp`. A new version that is
    /// loaded with this config cannot change those commands.
    pub fn config(&self) -> &Config {
        &self.0.config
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

    /// Whether the two are clones of one load.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Takes a place for one run, or fails at once as busy. [`run`](Self::run) does this unless it is given a permit.
    pub fn admit(&self) -> Result<Permit, Failure> {
        self.0.share.admit()
    }

    /// How many more of its runs would be admitted now.
    pub fn room(&self) -> u64 {
        self.0.share.room()
    }

    /// Runs the agent in a fresh instance. Dropping the future cancels the run and its calls.
    pub fn run(&self, request: RunRequest, options: RunOptions) -> impl Future<Output = Outcome> + Send {
        self.attempt(request, options, Duration::MAX).map(Attempt::into_outcome)
    }

    /// As [`run`](Self::run), but a durable run ([`Journal::Resume`]) that would do nothing but wait for longer
    /// than `longest_wait` is suspended. It then holds nothing on the host, and the next attempt replays it.
    pub async fn attempt(&self, request: RunRequest, options: RunOptions, longest_wait: Duration) -> Attempt {
        let traced = RunSpan::start(self.metadata(), &options.control);
        let span = traced.as_ref().map_or_else(Span::none, |traced| traced.span.clone());
        // Pinned first, since each wrapper would otherwise copy the whole future.
        let ended = pin!(self.admit_and_run(request, options, longest_wait)).instrument(span).await;
        let attempt = ended.unwrap_or_else(|failure| Attempt::Finished(failure.into()));
        if let Some(traced) = traced {
            traced.finish(&attempt);
        }
        attempt
    }

    async fn admit_and_run(
        &self,
        request: RunRequest,
        options: RunOptions,
        longest_wait: Duration,
    ) -> Result<Attempt, Failure> {
        let RunOptions { events, journal, permit, control } = options;
        let permit = permit.map_or_else(|| self.admit(), Ok)?;
        let (mut limits, is_durable) = (self.config().limits, matches!(journal, Journal::Resume(..)));
        let account = Account::new(&self.0.share, control, is_durable);
        let (input, mut state) = self.prepare(request, journal, events, account, permit)?;
        if is_durable {
            limits.timeout.get_or_insert(DURABLE_TIMEOUT);
            state.seam.suspend_after(longest_wait);
        }
        Ok(instance::execute(&self.0.program, state, &limits, &input.prompt, &input.context).await)
    }

    /// Ends the agent's MCP sessions and processes politely. Dropping the last clone ends them too.
    pub async fn shutdown(&self) {
        self.0.access.capabilities.shutdown().await;
    }
}
