//! `islet trace`: a recording or a job as a timeline.

mod draw;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use islet_host::journal::Recording;
use islet_host::journal::timeline::Timeline;
use islet_worker::jobs::{JobId, StreamOptions};

use crate::flags::BrokerFlags;
use crate::output;

/// For output to a pipe or a file.
const DEFAULT_WIDTH: u16 = 120;

#[derive(clap::Args)]
pub struct Args {
    /// A recording from `islet run --record`, or the id of a job
    #[arg(value_name = "FILE|JOB")]
    file: PathBuf,
    /// Columns to fill [default: the terminal's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(20..=1000))]
    width: Option<u16>,
    #[command(flatten)]
    broker: BrokerFlags,
}

async fn read(Args { file, broker, .. }: &Args) -> Result<Recording> {
    let is_file = file.exists() && broker.nats.is_none() && broker.data.is_none();
    let Some(job) = file.to_str().and_then(|name| name.parse::<JobId>().ok()).filter(|_| !is_file) else {
        return Ok(Recording::read(file)?);
    };
    let jobs = broker.jobs(StreamOptions::default()).await;
    Ok(jobs
        .with_context(|| format!("{job} is no file, and cannot be looked up as a job"))?
        .recording(&job)
        .await?)
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let timeline = Timeline::of(&read(&args).await?);
    let of_terminal = || console::Term::stdout().size_checked().map(|(_, columns)| columns);
    let width = args.width.or_else(of_terminal).unwrap_or(DEFAULT_WIDTH);
    output::print_exactly(&draw::draw(&timeline, width.into()))?;
    Ok(ExitCode::SUCCESS)
}
