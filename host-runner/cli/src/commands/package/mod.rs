//! `islet package`: a folder that Friday's daemon registers and runs, with nothing else installed.

mod portable;

use std::fmt::Write;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use islet_host::config::{Config, HttpRoute};
use islet_host::{Agent, Host, HostOptions};
use islet_worker::friday;
use serde::{Deserialize, Serialize};

use super::friday::{COMPONENT, CONFIG, LAUNCHER};
use crate::agents::AgentSpec;
use crate::builders::Form;
use crate::flags::Grants;
use crate::terminal::printable;
use crate::{files, output};

/// Marks a folder as a package, which may be written again.
const MARKER: &str = "islet-package.json";
const FORMAT: u32 = 1;
const CONFIG_HEADING: &str = "# This agent's grants under Friday. `islet package` replaces this file.\n";

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm component, a source folder, or a .py, .ts or .js file
    agent: PathBuf,
    /// The folder to write: a new or empty one, or an earlier package
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The islet binary to carry, if Friday runs on another platform [default: this one]
    #[arg(long, value_name = "FILE")]
    runner: Option<PathBuf>,
    #[command(flatten)]
    grants: Grants,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

pub async fn main(mut args: Args) -> Result<ExitCode> {
    check_target(&args.output)?;
    let runner = args.runner.map_or_else(std::env::current_exe, Ok)?;
    ensure!(runner.is_file(), "the runner {} is not a file", runner.display());
    let from_workspace = portable::blank_bare_names(&mut args.grants.access.env);
    let spec = AgentSpec::one(&args.agent, &args.grants)?;
    let mut config = spec.config.clone();
    portable::rewrite(&mut config)?;

    let host = Host::new(HostOptions::default())?;
    let built = spec.build(&host, Form::Snapshot).await?;
    let load = |config| host.load(&built.component, built.load_options(friday::load_options(config)));
    // The first load checks the grants and pins the servers; the second says what the final grants leave out.
    let first = load(config.clone()).await?;
    let mut config = Config { limits: config.limits, ..first.config().clone() };
    portable::name_variables(&mut config, &from_workspace, first.metadata());
    let agent = load(config.clone()).await?;

    write(&args.output, &built.component, &runner, &config)
        .with_context(|| format!("cannot write the package in {}", args.output.display()))?;
    warnings(&agent).iter().for_each(|warning| tracing::warn!("{warning}"));
    output::print(&printable(&report(&agent, &args.output)?))?;
    Ok(ExitCode::SUCCESS)
}

fn check_target(folder: &Path) -> Result<()> {
    let shown = folder.display();
    let is_empty = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        listing => listing.with_context(|| format!("cannot use {shown} as a folder"))?.next().is_none(),
    };
    match fs::read(folder.join(MARKER)).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
        Some(Marker { format: FORMAT }) => Ok(()),
        Some(Marker { format }) => {
            bail!("{shown} is a package of format {format}; this release writes {FORMAT}")
        }
        None if is_empty => Ok(()),
        None => bail!("{shown} holds other files and is not a package; give -o a new or empty folder"),
    }
}

/// Each file is replaced in one step, and any other file in the folder stays.
fn write(folder: &Path, component: &Path, runner: &Path, config: &Config) -> Result<()> {
    let marker = serde_json::to_string(&Marker { format: FORMAT })? + "\n";
    // First, so that a package which was left half written can be written again.
    files::replace(&folder.join(MARKER), marker.as_bytes(), 0o644)?;
    files::replace(&folder.join(CONFIG), (CONFIG_HEADING.to_owned() + &config.to_toml()?).as_bytes(), 0o644)?;
    files::replace(&folder.join(COMPONENT), File::open(component)?, 0o644)?;
    files::replace(&folder.join(LAUNCHER), File::open(runner)?, 0o755)?;
    Ok(files::replace(&folder.join("agent.py"), include_bytes!("agent.py").as_slice(), 0o755)?)
}

fn warnings(agent: &Agent) -> Vec<String> {
    let (config, mut warnings) = (agent.config(), agent.idle_grants(None));
    if !config.mcp.is_empty() && config.allow.tools.is_empty() {
        warnings.push("under Friday the tools of a granted MCP server need --allow-tool too".to_owned());
    }
    for declared in agent.metadata().mcp.iter().filter(|declared| config.mcp.contains_key(&declared.id)) {
        if serde_json::from_str(&declared.config)
            .is_ok_and(|it: serde_json::Value| it.get("startup").is_some())
        {
            let id = &declared.id;
            warnings
                .push(format!("the startup command of MCP server {id} is not granted; start it yourself"));
        }
    }
    if config.friday.http == HttpRoute::Daemon {
        warnings.push("with http = \"daemon\", redirects go unchecked, and Friday logs each URL".to_owned());
    }
    warnings
}

fn report(agent: &Agent, folder: &Path) -> Result<String> {
    let (metadata, config) = (agent.metadata(), agent.config());
    let mut text = format!("Packaged {} {} in {}\n", metadata.id, metadata.version, folder.display());
    let secrets = config.secrets.keys().map(|name| format!("{name} (as a placeholder)"));
    let servers = config.mcp.iter().map(|(id, server)| format!("{id}: {server}"));
    let missing = agent.asks().into_iter().filter(|ask| !ask.granted);
    let sections: [(&str, Vec<String>); 4] = [
        (
            "It gets these variables of the workspace",
            config.allow.env.iter().cloned().chain(secrets).collect(),
        ),
        ("Friday will run these MCP servers", servers.collect()),
        (
            "It asks for this and was not granted it",
            missing.map(|ask| format!("{}  [{}]", ask.what, ask.flag)).collect(),
        ),
        ("Register it with", vec![register_command(folder)?]),
    ];
    for (heading, rows) in sections.iter().filter(|(_, rows)| !rows.is_empty()) {
        writeln!(text, "\n{heading}:")?;
        // On one line each, so that a component cannot write rows of its own.
        rows.iter().try_for_each(|row| writeln!(text, "  {}", row.replace('\n', " ")))?;
    }
    Ok(text)
}

fn register_command(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder)?;
    Ok(shlex::try_join(["atlas", "agent", "register", &folder.to_string_lossy(), "--entry", LAUNCHER])?)
}
