//! `islet call`: one run on whichever worker serves the agent, with live events.

use std::process::ExitCode;

use anyhow::Result;
use islet_host::Outcome;
use islet_host::protocol::is_agent_id;
use islet_worker::jobs::{JobId, Jobs};
use islet_worker::trace_context;
use serde_json::json;

use super::jobs::await_job;
use crate::flags::{InputArgs, StreamFlags, WaitFlags};
use crate::terminal::RunProgress;
use crate::{output, telemetry};

#[derive(clap::Args)]
pub struct Args {
    /// The id of an agent that `islet serve --nats` or `--durable` hosts
    #[arg(value_parser = parse_agent_id)]
    id: String,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    waiting: WaitFlags,
    #[command(flatten)]
    job: SubmitFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Durable runs")]
struct SubmitFlags {
    /// Queue the run on JetStream, so that it outlives any worker
    #[arg(long)]
    durable: bool,
    /// Print the job's id instead of waiting; `islet result` fetches the outcome
    #[arg(long, requires = "durable")]
    detach: bool,
    /// Name the job, so that submitting it again does not run it again
    #[arg(long, value_name = "JOB", requires = "durable")]
    job_id: Option<JobId>,
    #[command(flatten)]
    streams: StreamFlags,
}

fn parse_agent_id(text: &str) -> Result<String, &'static str> {
    is_agent_id(text).then(|| text.to_owned()).ok_or("an agent's id is 1 to 64 of a-z, 0-9 and -")
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let job = args.job.job_id.clone().unwrap_or_else(JobId::random);
    if args.job.detach {
        let queue = async { submit(&args, &job, async |_| Ok(())).await };
        if let Err(error) = telemetry::inherited_parent().adopt(queue).await {
            return output::finish(&output::failed(error), args.input.json);
        }
        let shown =
            if args.input.json { json!({ "ok": true, "job": job }).to_string() } else { job.to_string() };
        return output::print(&(shown + "\n")).map(|()| ExitCode::SUCCESS);
    }
    let mut run = None;
    let called = async {
        let answer = if args.job.durable { call_durably(&args, &job).await } else { call(&args).await };
        let outcome;
        (outcome, run) = answer.unwrap_or_else(|error| (output::failed(error), None));
        outcome
    };
    let outcome = telemetry::inherited_parent().adopt(trace_context::in_client_span(&args.id, called)).await;
    output::finish_served(&outcome, run.as_deref(), args.input.json)
}

async fn call_durably(args: &Args, job: &JobId) -> Result<(Outcome, Option<String>)> {
    let watch = submit(args, job, async |jobs| Ok(jobs.watch(job).await?)).await?;
    let give_up = args.waiting.give_up()?;
    tracing::info!("queued job {job}");
    await_job(watch, job, give_up).await
}

/// `first` runs once the broker is reached, and before the job is queued.
async fn submit<T>(args: &Args, job: &JobId, first: impl AsyncFnOnce(&Jobs) -> Result<T>) -> Result<T> {
    let request = args.input.request()?;
    let jobs = args.waiting.broker.jobs(args.job.streams.options()).await?;
    let prepared = first(&jobs).await?;
    let left_out = jobs.submit(&args.id, job, request).await?;
    if !left_out.is_empty() {
        let why = "a job stores no secret, no credential header and no variable that its agent does not take";
        tracing::warn!("left out {}: {why}", left_out.join(", "));
    }
    Ok(prepared)
}

async fn call(args: &Args) -> Result<(Outcome, Option<String>)> {
    let request = args.input.request()?;
    let client = args.waiting.broker.connect_as_caller().await?;
    let progress = RunProgress::start(&args.id);
    Ok(islet_worker::call(&client, &args.id, &request, progress.sink(), args.waiting.give_up()?).await)
}
