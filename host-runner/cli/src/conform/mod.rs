//! `islet conform`: holds a guest in any language to the cases, directly or through the Friday bridge.

mod backends;
mod case;
mod daemon;
mod direct;
mod exact;
mod friday;
mod pattern;
mod script;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use islet_host::config::{Config, Span};
use islet_host::{Host, HostOptions};
use serde_json::{Map, Value, json};

use self::case::{Case, Group, Route};
use self::direct::Direct;
use self::friday::Friday;
use crate::agents::AgentSpec;
use crate::builders::Form;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A conformance guest: a .wasm component, a source folder, or a .py, .ts or .js file
    guest: PathBuf,
    /// Play Friday's daemon on this NATS server, and run each case through the bridge
    #[arg(long, value_name = "NATS_URL")]
    friday: Option<String>,
    /// Run only the cases whose GROUP/NAME contains TEXT. Repeatable
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Give up on a case after this long
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: Span,
}

/// What one run did.
struct Observed {
    /// In the form of a case's `expect`.
    facts: Map<String, Value>,
    /// The guest's output and the host's warnings.
    log: String,
}

impl Observed {
    /// The error says, for a person, how this differs from what the case expects.
    fn check(&self, case: &Case) -> Result<()> {
        let (expected, mut facts) = (script::expectation(case), self.facts.clone());
        facts.insert("log".to_owned(), self.log.as_str().into());
        facts.retain(|key, _| expected.contains_key(key) || !matches!(key.as_str(), "kind" | "log"));
        let Some(diff) = pattern::difference(&expected.into(), &facts.into()) else { return Ok(()) };
        let log: String = self.log.lines().take(40).map(|line| format!("log: {line:.400}\n")).collect();
        bail!("expected (-) and actual (+)\n{diff}{log}")
    }
}

struct Runner {
    direct: Direct,
    friday: Option<Friday>,
    timeout: Span,
}

impl Runner {
    async fn new(args: &Args) -> Result<Self> {
        let friday = match &args.friday {
            Some(url) => Some(Friday::connect(url).await?),
            None => None,
        };
        // Friday only ever runs snapshots.
        let form = if friday.is_some() { Form::Snapshot } else { Form::Dev };
        let host = Host::new(HostOptions::default())?;
        let built =
            AgentSpec { path: args.guest.clone(), config: Config::default() }.build(&host, form).await?;
        Ok(Self { direct: Direct::new(host, built), friday, timeout: args.timeout })
    }

    /// Asks the guest which groups it lacks. This also compiles it once, before any bridge needs it.
    async fn lacking(&self, groups: &[Group]) -> Result<Vec<String>> {
        let question = Case::asking(json!([{"op": "lacks"}]));
        let mut answer = self.direct.observe(&question, question.config(self.timeout)?).await?.facts;
        let names = answer.remove("data").and_then(|data| serde_json::from_value(data).ok());
        let (names,): (Vec<String>,) = names.context(
            "this is not a conformance guest: it gives no list for the step `lacks`; see docs/conformance.md",
        )?;
        for name in &names {
            let may_lack = groups.iter().any(|group| group.is_sdk_level && group.name == *name);
            ensure!(may_lack, "the guest lacks {name:?}, which is not one of the SDK-level groups");
        }
        Ok(names)
    }

    async fn check(&self, case: &Case) -> Result<()> {
        let mut results = HashSet::new();
        for _ in 0..case.runs() {
            let config = case.config(self.timeout)?;
            let observed = match &self.friday {
                Some(friday) => friday.observe(self.direct.component(), case, config).await?,
                None => self.direct.observe(case, config).await?,
            };
            observed.check(case)?;
            if let Some(data) = observed.facts.get("data").filter(|_| case.distinct) {
                ensure!(results.insert(data.to_string()), "two runs gave the same data: {data}");
            }
        }
        Ok(())
    }

    /// Each bridge is a process of its own, while direct runs share their backends.
    fn cases_at_a_time(&self) -> usize {
        self.friday.as_ref().and_then(|_| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let groups = case::groups(if args.friday.is_some() { Route::Friday } else { Route::Direct })?;
    for text in &args.only {
        let mut cases = groups.iter().flat_map(|group| &group.cases);
        ensure!(cases.any(|case| case.name.contains(text)), "--only {text} matches no case");
    }
    let is_chosen =
        |case: &&Case| args.only.is_empty() || args.only.iter().any(|text| case.name.contains(text));
    let runner = Runner::new(&args).await?;
    let lacking = runner.lacking(&groups).await?;

    let (mut passed, mut failed, mut lacked) = (0, 0, 0);
    for group in &groups {
        let cases: Vec<&Case> = group.cases.iter().filter(is_chosen).collect();
        if lacking.contains(&group.name) {
            lacked += cases.len();
            cases.iter().try_for_each(|case| output::print(&format!("lacks {}\n", case.name)))?;
            continue;
        }
        let checks = futures::stream::iter(cases).map(async |case| (&case.name, runner.check(case).await));
        let mut checks = std::pin::pin!(checks.buffered(runner.cases_at_a_time()));
        while let Some((name, checked)) = checks.next().await {
            *if checked.is_ok() { &mut passed } else { &mut failed } += 1;
            output::print(&match checked {
                Ok(()) => format!("ok    {name}\n"),
                Err(fault) => format!("FAIL  {name}\n{}\n\n", indented(&format!("{fault:#}"))),
            })?;
        }
    }
    output::print(&format!("\n{passed} passed, {failed} failed, {lacked} in groups that the guest lacks\n"))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// So that a guest's text cannot pass for a line of the report.
fn indented(text: &str) -> String {
    text.lines().map(|line| format!("      {line}")).collect::<Vec<_>>().join("\n")
}
