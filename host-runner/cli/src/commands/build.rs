//! `islet build`: source in any language to a self-contained component.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use islet_host::{Host, HostOptions, LoadOptions};

use crate::builders::{Form, build};
use crate::{files, output};

#[derive(clap::Args)]
pub struct Args {
    /// A source folder, or a .py, .ts or .js file
    source: PathBuf,
    /// Where to write the component [default: ID.wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let host = Host::new(HostOptions::default())?;
    let built = build(&args.source, Form::Snapshot, &host).await?;
    // Loading proves that the result is an agent, and leaves its compiled code in the cache.
    let agent = host.load(&built.component, built.load_options(LoadOptions::default())).await?;
    let target = args.output.unwrap_or_else(|| format!("{}.wasm", agent.metadata().id).into());
    File::open(&built.component)
        .and_then(|component| files::replace(&target, component, 0o666))
        .with_context(|| format!("cannot write {}", target.display()))?;
    output::print(&format!("{}\n", target.display()))?;
    Ok(ExitCode::SUCCESS)
}
