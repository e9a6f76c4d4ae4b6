//! `islet serve`: a long-lived worker that hosts many agents, on NATS and on HTTP.

mod http;
mod metrics;
mod nats;
mod reload;
mod streamed;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use islet_host::config::{Size, Span};
use islet_host::{Capacity, Host, HostOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::timeout;

pub use self::nats::wire;
use self::reload::Watch;
pub use self::worker::{Served, Worker};
use crate::agents::{self, AgentSpec};
use crate::build::Form;
use crate::grants::Grants;
use crate::nats::{BrokerFlags, round_trip};
use crate::{durable, output, signals};

/// How long the last answers get to leave, after the runs have ended.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Components or source; with none, the [agents.NAME] tables of --config
    agents: Vec<PathBuf>,
    /// Runs at once; more are refused as busy
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_runs: u32,
    /// Memory for all runs together; near it, more are refused as busy [default: 3/4 of the machine's or cgroup's]
    #[arg(long, value_name = "SIZE")]
    max_memory_total: Option<Size>,
    /// How long runs get to finish after SIGTERM, before they are cancelled
    #[arg(long, value_name = "TIME", default_value = "25s")]
    drain_timeout: Span,
    #[command(flatten)]
    grants: Grants,
    #[command(flatten)]
    http: http::Flags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    jobs: durable::WorkerFlags,
}

pub fn main(args: Args) -> Result<ExitCode> {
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

/// The rest is for compiled code, connections and MCP servers.
fn most_of_the_memory() -> Option<Size> {
    let (mut system, us) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[us]), false, ProcessRefreshKind::nothing());
    let cgroup = system.process(us).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    let total = cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory).min(system.total_memory());
    (total > 0).then_some(Size(total / 4 * 3))
}

async fn serve(args: Args) -> Result<()> {
    let specs = AgentSpec::several(&args.agents, &args.grants)?;
    // What is quick to refuse comes before the agents, which may take a while to build.
    let on_nats = args.broker.nats.is_some();
    let http = args.http.bind(!on_nats)?;
    let client = if on_nats { Some(args.broker.connect(nats::connect_options()).await?) } else { None };

    let max_memory_total = args.max_memory_total.or_else(most_of_the_memory);
    let max_memory_total =
        max_memory_total.context("cannot tell how much memory there is; pass --max-memory-total")?;
    let capacity = Capacity { max_runs: args.max_runs, max_memory_total };
    let host = Host::new(HostOptions { capacity: Some(capacity), ..HostOptions::default() })?;
    let watches = try_join_all(specs.iter().map(|spec| Watch::new(&spec.path))).await?;
    let agents = agents::load_all(&host, &specs, Form::Snapshot).await?;
    let vet = if args.jobs.durable { durable::refuse_plain_credentials } else { |_: &_| Ok(()) };
    agents.iter().try_for_each(vet)?;
    let worker = Arc::new(Worker::new(host, capacity, agents));
    for (watch, served) in watches.into_iter().zip(&worker.agents) {
        tracing::info!("serving {}", served.describe());
        tokio::spawn(watch.keep_current(worker.clone(), served.clone(), vet));
    }

    let terminated = signals::termination()?;
    let mut addresses = Vec::new();
    if let Some(client) = &client {
        if args.jobs.durable {
            durable::start(&worker, client, args.jobs).await?;
        }
        nats::start(&worker, client).await?;
        addresses.push("NATS".to_owned());
    }
    if let Some(http) = http {
        addresses.push(format!("http://{}", http.start(&worker)?));
    }
    output::print(&format!("listening on {}\n", addresses.join(" and ")))?;

    terminated.await;
    drain(&worker, args.drain_timeout).await?;
    if let Some(client) = &client {
        let _ = timeout(FAREWELL, round_trip(client)).await;
    }
    join_all(worker.agents.iter().map(|served| async { served.agent().shutdown().await })).await;
    Ok(())
}

/// Takes no more work and waits for the rest, until the time is up or a second signal comes.
async fn drain(worker: &Worker, limit: Span) -> Result<()> {
    let insisted = signals::termination()?;
    tracing::info!("draining {} runs, for up to {limit}", worker.host.active_runs());
    worker.draining.cancel();
    worker.tasks.close();
    tokio::select! {
        _ = timeout(limit.0, worker.tasks.wait()) => {}
        () = insisted => {}
    }
    if worker.host.active_runs() > 0 {
        tracing::warn!("stopping {} runs that have not finished", worker.host.active_runs());
    }
    worker.stopping.cancel();
    let _ = timeout(FAREWELL, worker.tasks.wait()).await;
    Ok(())
}
