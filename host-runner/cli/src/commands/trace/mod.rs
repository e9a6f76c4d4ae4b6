//! `islet trace`: a recording as a timeline.

mod draw;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use islet_host::journal::Recording;
use islet_host::journal::timeline::Timeline;

use crate::output;

/// For output to a pipe or a file.
const DEFAULT_WIDTH: u16 = 120;

#[derive(clap::Args)]
pub struct Args {
    /// A recording from `islet run --record`
    file: PathBuf,
    /// Columns to fill [default: the terminal's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(20..=1000))]
    width: Option<u16>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let timeline = Timeline::of(&Recording::read(&args.file)?);
    let of_terminal = || console::Term::stdout().size_checked().map(|(_, columns)| columns);
    let width = args.width.or_else(of_terminal).unwrap_or(DEFAULT_WIDTH);
    output::print_exactly(&draw::draw(&timeline, width.into()))?;
    Ok(ExitCode::SUCCESS)
}
