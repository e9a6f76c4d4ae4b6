//! `islet inspect`: what a component says about itself, and the access that it asks for.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use islet_host::{Agent, Host, HostOptions, LoadOptions};
use islet_worker::AgentInfo;

use crate::terminal::printable;
use crate::{builders, output};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm component. Source is never built, since building runs its code
    component: PathBuf,
    /// Print the metadata as one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let path = args.component.display();
    ensure!(
        builders::source_folder(&args.component).is_none(),
        "{path} is source, and inspect never builds; run `islet build {path}` first"
    );
    let agent = Host::new(HostOptions::default())?.load(&args.component, LoadOptions::default()).await?;
    let text = if args.json {
        output::indented(&serde_json::to_string(&AgentInfo::of(&agent))?) + "\n"
    } else {
        printable(&describe(&agent)?).into_owned()
    };
    output::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

fn describe(agent: &Agent) -> Result<String> {
    let metadata = agent.metadata();
    // On one line, so that a component cannot write rows of its own into the report.
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut text = format!("{} {}\n  {}\n\n", metadata.id, metadata.version, flat(&metadata.description));
    let optional = [
        ("Name", &metadata.display_name),
        ("Summary", &metadata.summary),
        ("Constraints", &metadata.constraints),
        ("Input", &metadata.input_schema),
        ("Output", &metadata.output_schema),
    ];
    let present = optional.into_iter().filter_map(|(label, value)| Some((label, value.as_deref()?)));
    let examples = metadata.examples.iter().map(|example| ("Example", example.as_str()));
    let skills = metadata.use_workspace_skills.then_some(("Skills", "the workspace's"));
    for (label, value) in present.chain(examples).chain(skills).chain([("SHA-256", agent.digest())]) {
        writeln!(text, "{label:<12} {}", flat(value))?;
    }
    let asks = agent.asks();
    text.push_str(if asks.is_empty() { "\nIt asks for no access.\n" } else { "\nIt asks for:\n" });
    for ask in asks {
        let grant = if ask.granted { "allowed by default" } else { &ask.flag };
        writeln!(text, "  {}\n      {grant}", flat(&ask.what))?;
    }
    Ok(text)
}
