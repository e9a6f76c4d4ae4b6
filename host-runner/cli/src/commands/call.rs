//! `islet call` and `islet result`: one run on whichever worker serves the agent, with live events.

use std::process::ExitCode;

use anyhow::Result;
use async_nats::Client;
use islet_host::config::Span;
use islet_host::protocol::is_agent_id;
use islet_host::{Failure, FailureKind, Outcome};
use islet_worker::jobs::{JobHandle, JobId};
use islet_worker::{broker, trace_context};
use serde_json::json;

use crate::flags::{BrokerFlags, InputArgs, StreamFlags};
use crate::terminal::RunProgress;
use crate::{output, signals, telemetry};

#[derive(clap::Args)]
pub struct Args {
    /// The id of an agent that `islet serve --nats` hosts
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
pub struct ResultArgs {
    /// The id that `islet call --durable` gave
    job: JobId,
    /// Print one JSON object with the data or the error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    waiting: WaitFlags,
}

#[derive(clap::Args)]
struct WaitFlags {
    /// How long to wait for the outcome, or `off`
    #[arg(long, value_name = "TIME", default_value = "5m")]
    deadline: Span,
    #[command(flatten)]
    broker: BrokerFlags,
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
    if args.job.detach {
        let job = match telemetry::inherited_parent().adopt(submit(&args)).await {
            Ok((_, job)) => job,
            Err(error) => return output::finish(&output::failed(error), args.input.json),
        };
        let shown =
            if args.input.json { json!({ "ok": true, "job": job }).to_string() } else { job.to_string() };
        return output::print(&(shown + "\n")).map(|()| ExitCode::SUCCESS);
    }
    let called = async {
        let outcome = if args.job.durable { call_durably(&args).await } else { call(&args).await };
        outcome.unwrap_or_else(output::failed)
    };
    let outcome = telemetry::inherited_parent().adopt(trace_context::in_client_span(&args.id, called)).await;
    output::finish(&outcome, args.input.json)
}

async fn call_durably(args: &Args) -> Result<Outcome> {
    let (handle, job) = submit(args).await?;
    await_job(handle, &job, args.waiting.deadline).await
}

pub async fn result(args: ResultArgs) -> Result<ExitCode> {
    let fetch = async {
        let handle = JobHandle::new(args.waiting.connect().await?, &args.job).await?;
        await_job(handle, &args.job, args.waiting.deadline).await
    };
    output::finish(&fetch.await.unwrap_or_else(output::failed), args.json)
}

async fn submit(args: &Args) -> Result<(JobHandle, JobId)> {
    let request = args.input.request()?;
    let job = args.job.job_id.clone().unwrap_or_else(JobId::random);
    let handle = JobHandle::new(args.waiting.connect().await?, &job).await?;
    handle.submit(&args.id, request, args.job.streams.options()).await?;
    if !args.job.detach {
        tracing::info!("queued job {job}");
    }
    Ok((handle, job))
}

async fn await_job(mut handle: JobHandle, job: &JobId, deadline: Span) -> Result<Outcome> {
    let progress = RunProgress::start(&format!("job {job}"));
    let events = progress.sink();
    // However short the deadline, an outcome that is there is given.
    if let Some(outcome) = handle.try_outcome(&events).await? {
        return Ok(outcome);
    }
    tokio::select! {
        outcome = handle.outcome(&events) => Ok(outcome),
        why = deadline_or_signal(deadline)? => {
            let message = format!("the outcome is not known yet: {why}; the job goes on, and `islet result {job}` fetches it");
            Ok(Failure::new(FailureKind::OutcomeUnknown, message).into())
        }
    }
}

async fn call(args: &Args) -> Result<Outcome> {
    let request = args.input.request()?;
    let client = args.waiting.connect().await?;
    let progress = RunProgress::start(&args.id);
    let give_up = deadline_or_signal(args.waiting.deadline)?;
    Ok(islet_worker::call(&client, &args.id, &request, progress.sink(), give_up).await)
}

impl WaitFlags {
    async fn connect(&self) -> Result<Client, Failure> {
        self.broker.connect(broker::caller_options().name("islet call")).await
    }
}

/// Resolves, with the reason, once the caller will wait no longer.
fn deadline_or_signal(deadline: Span) -> std::io::Result<impl Future<Output = String>> {
    let terminated = signals::termination()?;
    Ok(async move {
        match tokio::time::timeout(deadline.0, terminated).await {
            Ok(()) => "the wait was interrupted".to_owned(),
            Err(_) => format!("the --deadline of {deadline} passed"),
        }
    })
}
