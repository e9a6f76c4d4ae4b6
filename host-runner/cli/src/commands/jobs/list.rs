//! `islet jobs`: a table of jobs, or one JSON array.

use std::process::ExitCode;

use anyhow::Result;
use console::style;
use islet_worker::jobs::{JobFilter, JobStatus, JobSummary, StreamOptions};
use jiff::{SignedDuration, Timestamp};

use crate::flags::BrokerFlags;
use crate::output;
use crate::terminal::printable;

const HEADINGS: [&str; 8] = ["JOB", "AGENT", "VERSION", "STATUS", "AGE", "TOOK", "TOKENS", "NOTE"];

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's jobs
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Only jobs that are queued, running, waiting, ok, failed or cancelled
    #[arg(long)]
    status: Option<JobStatus>,
    /// The most jobs to list [default: 50, or 1000 with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let limit = args.limit.unwrap_or(if args.json { 1000 } else { 50 });
    let filter = JobFilter { agent: args.agent, status: args.status, after: None };
    let page = args.broker.jobs(StreamOptions::default()).await?.list(&filter, limit as usize).await?;
    if args.json {
        output::print(&(serde_json::to_string(&page.jobs)? + "\n"))?;
    } else if page.jobs.is_empty() {
        let is_filtered = filter.agent.is_some() || filter.status.is_some();
        tracing::info!(
            "{}",
            if is_filtered { "no job matches" } else { "no jobs; `islet call ID --durable` queues one" }
        );
    } else {
        output::print_exactly(&table(&page.jobs))?;
    }
    if page.next.is_some() {
        tracing::info!("these are the newest {limit}; --limit lists more");
    }
    Ok(ExitCode::SUCCESS)
}

fn roughly(duration: SignedDuration) -> String {
    match duration.as_secs() {
        ..1 => format!("{}ms", duration.as_millis().max(0)),
        seconds @ 1..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", duration.as_mins()),
        7200..172_800 => format!("{}h", duration.as_hours()),
        _ => format!("{}d", duration.as_hours() / 24),
    }
}

fn cells(job: &JobSummary, now: Timestamp) -> [String; 8] {
    let ended = job.ended_at.or((job.status == JobStatus::Running).then_some(now));
    let took = job.started_at.zip(ended).map(|(started, ended)| roughly(ended.duration_since(started)));
    let tokens = job.usage.map(|it| it.prompt_tokens + it.completion_tokens + it.estimated_tokens);
    let failure = job.failure.filter(|_| job.status == JobStatus::Failed).map(|kind| kind.name().to_owned());
    [
        Some(job.job.to_string()),
        Some(job.agent.clone()),
        job.version.clone(),
        Some(job.status.to_string()),
        Some(roughly(now.duration_since(job.submitted_at))),
        took,
        tokens.filter(|&tokens| tokens > 0).map(|tokens| tokens.to_string()),
        Some(
            failure
                .or_else(|| job.waits_for.as_ref().map(|what| format!("needs {what}")))
                .unwrap_or_default(),
        ),
    ]
    .map(|cell| printable(cell.as_deref().unwrap_or("-")).replace(['\n', '\t'], " "))
}

fn table(jobs: &[JobSummary]) -> String {
    let now = Timestamp::now();
    let rows: Vec<_> =
        [HEADINGS.map(str::to_owned)].into_iter().chain(jobs.iter().map(|job| cells(job, now))).collect();
    let widths: [usize; 8] = std::array::from_fn(|column| {
        rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0)
    });
    let line = |(number, row): (usize, &[String; 8])| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        let text = padded.join("  ").trim_end().to_owned();
        format!("{}\n", if number == 0 { style(text).dim() } else { style(text) })
    };
    rows.iter().enumerate().map(line).collect()
}
