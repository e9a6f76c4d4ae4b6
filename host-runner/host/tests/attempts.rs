//! Durable runs through the library, on a real component.
#![cfg(test)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use islet_host::backend::{Backends, Tool};
use islet_host::journal::{Entry, Journal, JournalSink, Recording};
use islet_host::protocol::tools::ToolDefinition;
use islet_host::{Agent, Attempt, Failure, Host, HostOptions, LoadOptions, RunOptions, RunRequest};
use parking_lot::Mutex;
use serde_json::{Value, json};

const PROBE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/0.1.0/probe.wasm");

#[derive(Default)]
struct Lines(Mutex<Vec<u8>>);

impl JournalSink for Lines {
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure> {
        self.0.lock().extend(entry.to_line()?);
        Ok(())
    }

    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>> {
        Box::pin(std::future::ready(Ok(())))
    }
}

/// The probe, with a tool that gives how often it has been called.
async fn probe(config: &str) -> (Host, Agent) {
    let definition =
        ToolDefinition { name: "count".into(), description: String::new(), input_schema: "{}".into() };
    let calls = AtomicU32::new(1);
    let count = move |_| std::future::ready(Ok(calls.fetch_add(1, Ordering::Relaxed).to_string()));
    let backends = Backends::default().with_tool(Tool { definition, repeatable: false }, count);
    let options = LoadOptions { config: toml::from_str(config).unwrap(), backends, ..LoadOptions::default() };
    let host = Host::new(HostOptions { cache_dir: None, capacity: None }).unwrap();
    (host.clone(), host.load(PROBE.as_ref(), options).await.unwrap())
}

async fn attempt(agent: &Agent, steps: &Value, past: Option<Recording>, lines: &Arc<Lines>) -> Attempt {
    let options = RunOptions { journal: Journal::Resume(past, lines.clone()), ..RunOptions::default() };
    agent.attempt(RunRequest::new(steps.to_string()), options, Duration::from_mins(1)).await
}

fn data(attempt: Attempt) -> Value {
    let Attempt::Finished(outcome) = attempt else { panic!("{attempt:?}") };
    serde_json::from_str(outcome.result.unwrap().data.get()).unwrap()
}

#[tokio::test]
async fn a_run_that_sleeps_for_a_month_leaves_the_host_and_goes_on_from_its_journal() {
    const MONTH: Duration = Duration::from_hours(30 * 24);
    let count = json!({"tool": {"name": "count", "arguments": {}}});
    let steps = json!([count, {"sleep": MONTH.as_millis()}, count]);
    let ((host, agent), lines, began) = (probe("").await, Arc::<Lines>::default(), SystemTime::now());

    let Attempt::Suspended(suspension) = attempt(&agent, &steps, None, &lines).await else {
        panic!("it was not suspended")
    };
    assert!((began + MONTH..SystemTime::now() + MONTH).contains(&suspension.until.unwrap()));
    assert_eq!((suspension.usage.tool_calls, host.active_runs(), host.memory_in_use()), (1, 0, 0));

    let mut past = Recording::parse(&lines.0.lock()).unwrap();
    let too_early = attempt(&agent, &steps, Some(past.clone()), &lines).await;
    assert!(matches!(too_early, Attempt::Suspended(again) if again.until == suspension.until));

    past.header.started -= MONTH.as_micros() as i64;
    let results = data(attempt(&agent, &steps, Some(past), &lines).await);
    assert_eq!([&results[0]["ok"]["text"], &results[2]["ok"]["text"]], ["1", "2"]);
}

#[tokio::test]
async fn a_journal_that_names_its_variables_is_resumed_with_those() {
    let ((_, agent), lines) = (probe("env.DECLARED = 'new'").await, Arc::<Lines>::default());
    let steps = json!([{"env": "DECLARED"}]);
    assert_eq!(data(attempt(&agent, &steps, None, &lines).await), json!(["new"]));

    let mut header = Recording::parse(&lines.0.lock()).unwrap().header;
    header.variables = Some(vec![("DECLARED".to_owned(), "old".to_owned())]);
    let past = Recording { header, entries: Vec::new() };
    assert_eq!(data(attempt(&agent, &steps, Some(past), &lines).await), json!(["old"]));
}
