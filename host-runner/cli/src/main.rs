//! The `islet` command.

mod agents;
mod allocator;
mod builders;
mod commands;
mod conform;
mod embedded;
mod environment;
mod files;
mod flags;
mod output;
mod private_broker;
mod signals;
mod telemetry;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{build, cache, call, dev, friday, inspect, jobs, mcp, new, package, run, serve, trace};
use telemetry::Role;

/// Build, run and serve AI agents in a WebAssembly sandbox.
#[derive(Parser)]
#[command(name = "islet", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Exit status: 0 ok; 1 the agent failed; 2 bad usage, config, input or component; 3 the host stopped the run.
ISLET_CACHE_DIR moves the cache, and ISLET_CACHE_LIMIT sets its size.
ISLET_LOG=debug says more, and ISLET_LOG_FORMAT=json logs JSON lines.
OTEL_EXPORTER_OTLP_ENDPOINT turns on traces.";

#[derive(Subcommand)]
enum Command {
    /// Make a project with one agent and one test
    New(new::Args),
    /// Run an agent once, building it first if it is source
    Run(run::Args),
    /// Run an agent again on each save
    Dev(dev::Args),
    /// Draw a recording or a job as a timeline
    Trace(trace::Args),
    /// Build source into a self-contained component
    Build(build::Args),
    /// Show a component's metadata and the access that it asks for
    Inspect(inspect::Args),
    /// Offer agents as tools to an MCP client, on stdin and stdout
    Mcp(mcp::Args),
    /// Make a folder that Friday's daemon registers and runs
    Package(package::Args),
    /// Serve one registration or execution for Friday's daemon, as a package's launchers do
    #[command(hide = true)]
    Friday(friday::Args),
    /// Host agents on NATS and HTTP, as one worker of a fleet
    Serve(Box<serve::Args>),
    /// Run an agent that a worker serves on NATS
    Call(call::Args),
    /// Run the conformance cases against a guest in any language
    Conform(conform::Args),
    /// Fetch the outcome of a job that `call --durable` queued
    Result(jobs::ResultArgs),
    /// List jobs, newest first
    Jobs(jobs::list::Args),
    /// Cancel a job, so that it starts no more calls
    Cancel(jobs::JobArgs),
    /// Queue a job again after a failure that was not the agent's; it goes on from its journal
    Retry(jobs::JobArgs),
    /// Save a job as a recording
    Export(jobs::ExportArgs),
    /// Show what the cache holds, or clear it
    Cache(cache::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    allocator::spare_address_space();
    islet_host::compile_in_child_processes();
    let command = friday::Args::of_launcher().map_or_else(|| Cli::parse().command, Command::Friday);
    match command {
        // It starts its own, once it knows which variables to trust.
        Command::Friday(_) => {}
        Command::Serve(_) | Command::Mcp(_) => telemetry::start(Role::Server),
        _ => telemetry::start(Role::Command),
    }
    let finished = match command {
        Command::New(args) => new::main(args),
        Command::Run(args) => block_on(run::main(args)),
        Command::Dev(args) => block_on(dev::main(args)),
        Command::Trace(args) => block_on(trace::main(args)),
        Command::Build(args) => block_on(build::main(args)),
        Command::Inspect(args) => block_on(inspect::main(args)),
        Command::Mcp(args) => block_on(mcp::main(args)),
        Command::Package(args) => block_on(package::main(args)),
        Command::Friday(args) => block_on(friday::main(args)),
        Command::Serve(args) => serve::main(*args),
        Command::Call(args) => block_on(call::main(args)),
        Command::Conform(args) => block_on(conform::main(args)),
        Command::Result(args) => block_on(jobs::result(args)),
        Command::Jobs(args) => block_on(jobs::list::main(args)),
        Command::Cancel(args) => block_on(jobs::cancel(args)),
        Command::Retry(args) => block_on(jobs::retry(args)),
        Command::Export(args) => block_on(jobs::export(args)),
        Command::Cache(args) => cache::main(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "islet", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    };
    let status = finished.unwrap_or_else(|error| output::report(&output::failure_of(&error)));
    telemetry::flush();
    status
}

/// Runs a one-shot command on this thread: starting a thread pool would take longer than most runs.
fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let finished = runtime.block_on(command);
    // A name lookup or a compile that is still blocking must not hold up the exit.
    runtime.shutdown_background();
    finished
}
