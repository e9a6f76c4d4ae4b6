//! `islet call` and `islet result`: one run on whichever worker serves the agent, with live events.

mod plain;

use std::process::ExitCode;

use anyhow::Result;
use async_nats::{Client, ConnectOptions};
use bytes::Bytes;
use islet_host::config::Span;
use islet_host::protocol::is_agent_id;
use islet_host::{Failure, FailureKind, Outcome};
use serde_json::json;

use self::plain::Call;
use crate::durable::{JobId, JobWatch, StreamFlags};
use crate::nats::BrokerFlags;
use crate::run::InputArgs;
use crate::terminal::RunProgress;
use crate::{output, signals, telemetry};

/// Room for all the events that a run may send, so that a slow terminal never costs the reply.
const MAX_UNREAD_MESSAGES: usize = 1 << 17;

#[derive(clap::Args)]
pub struct Args {
    /// The id of an agent that `islet serve --nats` hosts
    #[arg(value_parser = parse_agent_id)]
    id: String,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(clap::Args)]
pub struct ResultArgs {
    /// The id that `islet call --durable` gave
    job: JobId,
    /// Print one JSON object with the data or the error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
struct Waiting {
    /// How long to wait for the outcome, or `off`
    #[arg(long, value_name = "TIME", default_value = "5m")]
    deadline: Span,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Durable runs")]
struct JobFlags {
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
        let job = match telemetry::Parent::from_environment().adopt(submit(&args)).await {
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
    output::finish(&telemetry::as_client(&args.id, called).await, args.input.json)
}

async fn call_durably(args: &Args) -> Result<Outcome> {
    let (watch, job) = submit(args).await?;
    await_job(watch, &job, args.waiting.deadline).await
}

pub async fn result(args: ResultArgs) -> Result<ExitCode> {
    let fetch = async {
        let watch = JobWatch::new(args.waiting.connect().await?, &args.job).await?;
        await_job(watch, &args.job, args.waiting.deadline).await
    };
    output::finish(&fetch.await.unwrap_or_else(output::failed), args.json)
}

async fn submit(args: &Args) -> Result<(JobWatch, JobId)> {
    let request = args.input.request()?;
    let job = args.job.job_id.clone().unwrap_or_else(JobId::random);
    // Watching comes first, so that no event is missed.
    let watch = JobWatch::new(args.waiting.connect().await?, &job).await?;
    watch.submit(&args.id, request, args.job.streams).await?;
    if !args.job.detach {
        tracing::info!("queued job {job}");
    }
    Ok((watch, job))
}

async fn await_job(mut watch: JobWatch, job: &JobId, deadline: Span) -> Result<Outcome> {
    let progress = RunProgress::start(&format!("job {job}"));
    let events = progress.sink();
    // However short the deadline, an outcome that is there is given.
    if let Some(outcome) = watch.look(&events).await? {
        return Ok(outcome);
    }
    tokio::select! {
        outcome = watch.outcome(&events) => Ok(outcome),
        why = impatience(deadline)? => {
            let message = format!("the outcome is not known yet: {why}; the job goes on, and `islet result {job}` fetches it");
            Ok(Failure::new(FailureKind::OutcomeUnknown, message).into())
        }
    }
}

async fn call(args: &Args) -> Result<Outcome> {
    let body = Bytes::from(serde_json::to_vec(&args.input.request()?)?);
    let client = args.waiting.connect().await?;
    let progress = RunProgress::start(&args.id);
    let mut call = Call::new(client, &args.id, progress.sink());
    let why = tokio::select! {
        outcome = call.until_admitted(body) => return Ok(outcome?),
        why = impatience(args.waiting.deadline)? => why,
    };
    Ok(match call.refusal {
        Some(busy) => Failure::new(FailureKind::Busy, format!("{busy}, and {why}; nothing ran")),
        None => Failure::new(
            FailureKind::OutcomeUnknown,
            format!(
                "the outcome is unknown: {why} with no answer, so the run may have happened or still be going"
            ),
        ),
    }
    .into())
}

impl Waiting {
    async fn connect(&self) -> Result<Client, Failure> {
        self.broker
            .connect(ConnectOptions::new().name("islet call").subscription_capacity(MAX_UNREAD_MESSAGES))
            .await
    }
}

/// Resolves, with the reason, once the caller will wait no longer.
fn impatience(deadline: Span) -> std::io::Result<impl Future<Output = String>> {
    let terminated = signals::termination()?;
    Ok(async move {
        match tokio::time::timeout(deadline.0, terminated).await {
            Ok(()) => "the wait was interrupted".to_owned(),
            Err(_) => format!("the --deadline of {deadline} passed"),
        }
    })
}
