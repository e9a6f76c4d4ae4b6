//! `islet serve`: a long-lived worker that hosts many agents, on NATS and on HTTP.

use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use futures::future::try_join_all;
use islet_host::config::{Size, Span};
use islet_host::{Host, HostOptions, LoadOptions};
use islet_worker::http::HttpListener;
use islet_worker::reload::Reloader;
use islet_worker::{CapacityOptions, DEFAULT_DRAIN_TIMEOUT, Worker, broker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::agents::{self, AgentSpec};
use crate::builders::{self, Form};
use crate::flags::{BrokerFlags, Grants, HttpFlags, JobFlags};
use crate::private_broker::PrivateBroker;
use crate::{allocator, output, signals};

#[derive(clap::Args)]
pub struct Args {
    /// Components or source; with none, the [agents.NAME] tables of --config
    agents: Vec<PathBuf>,
    /// Runs at once; more are refused as busy
    #[arg(long, value_name = "N", default_value_t = CapacityOptions::default().max_runs)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_runs: u32,
    /// Memory for all runs together; near it, more are refused as busy [default: 3/4 of the machine's or cgroup's]
    #[arg(long, value_name = "SIZE")]
    max_memory_total: Option<Size>,
    /// How long plain runs get to finish after SIGTERM, and jobs to store the replies to their calls in flight
    #[arg(long, value_name = "TIME", default_value_t = Span(DEFAULT_DRAIN_TIMEOUT))]
    drain_timeout: Span,
    #[command(flatten)]
    grants: Grants,
    #[command(flatten)]
    http: HttpFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    jobs: JobFlags,
}

pub fn main(args: Args) -> Result<ExitCode> {
    allocator::return_large_buffers();
    raise_file_limit(args.max_runs);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let served = runtime.block_on(serve(args));
    // A new version that is still compiling must not hold up the exit.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

/// Enough for each run's caller and a few of its calls. MCP servers inherit the limit, and some programs
/// take minutes to start under the hard one, since they close every possible descriptor.
fn raise_file_limit(max_runs: u32) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (4096 + 8 * u64::from(max_runs)).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!("cannot raise the limit on open files to {wanted}: {error}");
    }
}

async fn serve(args: Args) -> Result<()> {
    let specs = AgentSpec::several(&args.agents, &args.grants)?;
    // What is quick to refuse comes before the agents, which may take a while to build.
    let on_nats = args.broker.nats.is_some() || (args.jobs.durable && args.broker.named_urls().is_some());
    ensure!(
        args.jobs.durable || args.broker.data.is_none(),
        "--data is for the broker that --durable starts"
    );
    let http = args.http.options(!on_nats)?;
    let takes_no_runs =
        !(on_nats || args.jobs.durable) && http.as_ref().is_some_and(|http| http.metrics_only);
    ensure!(!takes_no_runs, "--metrics takes no runs; add --nats or --durable, or use --http");
    let http = http.map(HttpListener::bind).transpose()?;
    if on_nats || !args.jobs.durable {
        return work(&args, &specs, http, on_nats.then_some("NATS"), std::future::pending()).await;
    }
    let folder = args.broker.data_folder();
    let mut broker = PrivateBroker::start(folder).await?;
    let worked =
        work(&args, &specs, http, Some(&format!("a broker in {}", folder.display())), broker.failure()).await;
    broker.stop().await;
    worked
}

/// `broker` is what to call the one that the worker is to use, if any.
async fn work(
    args: &Args,
    specs: &[AgentSpec],
    http: Option<HttpListener>,
    broker: Option<&str>,
    broker_failure: impl Future<Output = anyhow::Error>,
) -> Result<()> {
    let options = broker::worker_options().name("islet serve");
    let client = if broker.is_some() { Some(args.broker.connect(options).await?) } else { None };
    let capacity =
        CapacityOptions { max_runs: args.max_runs, max_memory_total: args.max_memory_total }.resolve()?;
    let host = Host::new(HostOptions { capacity: Some(capacity), ..HostOptions::default() })?;
    let triggers = try_join_all(specs.iter().map(ReloadTriggers::new)).await?;
    let worker = Worker::new(host.clone(), Vec::new())?;
    let arrivals = worker.expect_agents();

    let mut terminated = pin!(signals::termination()?);
    let mut addresses = Vec::new();
    if let Some(client) = &client {
        if let Some(jobs) = args.jobs.options(args.broker.jetstream_domain.clone()) {
            worker.serve_jobs(client, jobs).await?;
        }
        worker.serve_nats(client).await?;
        addresses.extend(broker.map(str::to_owned));
    }
    if let Some(http) = http {
        addresses.push(format!("http://{}", worker.serve_http(http)?));
    }
    let addresses = addresses.join(" and ");

    let load = async {
        let mut triggers: Vec<_> = triggers.into_iter().map(Some).collect();
        let mut loaded = pin!(agents::load_each(&host, specs, Form::Snapshot));
        while let Some((place, agent)) = loaded.try_next().await? {
            let (id, version) = (agent.metadata().id.clone(), arrivals.add(agent, place).await?);
            tracing::info!("serving {version} on {addresses}");
            if let Some(triggers) = triggers.get_mut(place).and_then(Option::take) {
                tokio::spawn(triggers.keep_current(host.clone(), worker.clone(), id));
            }
        }
        drop(arrivals);
        allocator::release_free_memory();
        output::print(&format!("listening on {addresses}\n"))?;
        std::future::pending().await
    };
    // An agent that cannot be loaded ends the worker, but not the runs that the others have begun.
    let ended = tokio::select! {
        () = &mut terminated => Ok(()),
        failed = load => failed,
        failure = broker_failure => return Err(failure),
    };
    let second_signal = signals::termination()?;
    worker.drain_until(args.drain_timeout.0, second_signal).await;
    ended
}

/// What calls for a new version of one agent: a change to its component, and SIGHUP.
struct ReloadTriggers {
    spec: AgentSpec,
    reloader: Reloader,
    hangups: Signal,
}

impl ReloadTriggers {
    async fn new(spec: &AgentSpec) -> std::io::Result<Self> {
        let reloader = Reloader::new(&spec.path, LoadOptions::default()).await;
        Ok(Self { spec: spec.clone(), reloader, hangups: signal(SignalKind::hangup())? })
    }

    async fn keep_current(mut self, host: Host, worker: Worker, id: String) {
        // Source is half edited most of the time, so it is rebuilt only when asked.
        let is_component = builders::source_folder(&self.spec.path).is_none();
        loop {
            tokio::select! {
                () = self.reloader.changed(), if is_component => {}
                _ = self.hangups.recv() => {}
            }
            let mut kept = None;
            let build = async {
                let built = self.spec.build(&host, Form::Snapshot).await;
                Ok(kept.insert(built.map_err(|error| output::failure_of(&error))?).component.clone())
            };
            // A failure is logged, and the old version goes on serving.
            let _ = self.reloader.rebuild(&worker, &id, build).await;
            allocator::release_free_memory();
        }
    }
}
