//! `islet result`, `cancel`, `retry` and `export`: one job each.

pub mod list;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use islet_host::{EventSink, Failure, FailureKind, Outcome};
use islet_worker::GiveUp;
use islet_worker::jobs::{JobId, JobReport, JobStatus, JobSummary, JobWatch, StreamOptions};

use crate::flags::{BrokerFlags, WaitFlags};
use crate::terminal::RunProgress;
use crate::{files, output};

/// A worker that is alive acts on a cancel in moments, and one that is not is given up on in two seconds.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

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
pub struct JobArgs {
    /// The id that `islet call --durable` gave
    job: JobId,
    /// Print the job as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The id that `islet call --durable` gave
    job: JobId,
    /// Write the recording to FILE, which only you can read [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn result(args: ResultArgs) -> Result<ExitCode> {
    let fetch = async {
        let watch = args.waiting.broker.jobs(StreamOptions::default()).await?.watch(&args.job).await?;
        await_job(watch, &args.job, args.waiting.give_up()?).await
    };
    let (outcome, run) = fetch.await.unwrap_or_else(|error| (output::failed(error), None));
    output::finish_served(&outcome, run.as_deref(), args.json)
}

/// Gives the outcome, and the id of the run that it came from.
pub async fn await_job(
    mut watch: JobWatch,
    job: &JobId,
    give_up: impl Future<Output = GiveUp>,
) -> Result<(Outcome, Option<String>)> {
    let progress = RunProgress::start(&format!("job {job}"));
    let events = progress.sink();
    // However short the deadline, an outcome that is there is given.
    let mut report = watch.report(&events).await?;
    let mut why = String::new();
    if report.outcome.is_none() {
        tokio::select! {
            ended = watch.until_ended(&events) => report = ended?,
            reason = give_up => why = match reason {
                GiveUp::Leave(why) => why,
                GiveUp::Cancel => "the wait was interrupted".to_owned(),
            },
        }
    }
    let unknown = || {
        let message = format!(
            "the outcome is not known yet: {why}; the job goes on. `islet result {job}` fetches it, and `islet cancel {job}` cancels it"
        );
        Outcome::from(Failure::new(FailureKind::OutcomeUnknown, message))
    };
    let JobReport { summary, outcome } = report;
    Ok((outcome.unwrap_or_else(unknown), summary.run))
}

pub async fn cancel(args: JobArgs) -> Result<ExitCode> {
    let (job, ignored): (_, EventSink) = (&args.job, Arc::new(drop));
    let cancelled = async {
        let jobs = args.broker.jobs(StreamOptions::default()).await?;
        let mut watch = jobs.watch(job).await?;
        let mut summary = jobs.cancel(job).await?;
        if !summary.status.has_ended() {
            let Ok(ended) = tokio::time::timeout(CANCEL_WAIT, watch.until_ended(&ignored)).await else {
                let message = format!(
                    "the cancel is stored, but no worker has acted on it; the next one to start ends job {job}"
                );
                bail!(Failure::new(FailureKind::OutcomeUnknown, message));
            };
            let JobReport { summary: ended, outcome } = ended?;
            summary = JobSummary { usage: outcome.map(|outcome| outcome.usage), ..ended };
        }
        match summary.status {
            JobStatus::Cancelled => Ok(summary),
            status => {
                bail!(Failure::new(FailureKind::Input, format!("job {job} has already ended: {status}")))
            }
        }
    };
    show(cancelled.await, args.json)
}

pub async fn retry(args: JobArgs) -> Result<ExitCode> {
    let retried = async { Ok(args.broker.jobs(StreamOptions::default()).await?.retry(&args.job).await?) };
    show(retried.await, args.json)
}

fn show(summary: Result<JobSummary>, as_json: bool) -> Result<ExitCode> {
    let text = match summary {
        Ok(summary) if as_json => serde_json::to_string(&summary)?,
        Ok(JobSummary { job, status, .. }) => format!("job {job} is {status}"),
        Err(error) => return output::finish(&output::failed(error), as_json),
    };
    output::print(&(text + "\n")).map(|()| ExitCode::SUCCESS)
}

pub async fn export(args: ExportArgs) -> Result<ExitCode> {
    let lines = args.broker.jobs(StreamOptions::default()).await?.recording(&args.job).await?.to_lines()?;
    match &args.output {
        Some(path) => {
            files::write_private(path, &lines).with_context(|| format!("cannot write {}", path.display()))?
        }
        None => output::print(&String::from_utf8_lossy(&lines))?,
    }
    Ok(ExitCode::SUCCESS)
}
