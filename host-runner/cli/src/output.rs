//! Stdout, which carries only the result, and the exit status.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use console::style;
use islet_host::{Failure, FailureKind, Outcome, Success, Usage};

use crate::terminal::{line, logs_json, printable};

/// Writes to stdout, exactly if it is a pipe or file and escaped if it is a terminal.
pub fn print(text: &str) -> Result<()> {
    print_exactly(&if std::io::stdout().is_terminal() { printable(text) } else { text.into() })
}

/// For styled text, in which the caller has escaped what is not its own.
pub fn print_exactly(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// Any error as a failure. Those that are not the library's come from what the user passed.
pub fn failure_of(error: &anyhow::Error) -> Failure {
    let kind = error.downcast_ref::<Failure>().map_or(FailureKind::Config, |failure| failure.kind);
    Failure::new(kind, format!("{error:#}"))
}

/// The outcome of a run that `error` prevented.
pub fn failed(error: anyhow::Error) -> Outcome {
    failure_of(&error).into()
}

/// Says why a command failed.
pub fn report(failure: &Failure) -> ExitCode {
    if logs_json() {
        tracing::error!(kind = failure.kind.name(), "{failure}");
    } else {
        line(style("error: ").red().bold().for_stderr(), &failure.message);
    }
    failure.kind.exit_status().into()
}

/// Prints a run's outcome, as one JSON object or for a person.
pub fn finish(outcome: &Outcome, as_json: bool) -> Result<ExitCode> {
    finish_served(outcome, None, as_json)
}

/// As [`finish`]. A failure also shows `run`, its id in the worker's log.
pub fn finish_served(outcome: &Outcome, run: Option<&str>, as_json: bool) -> Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Served<'a> {
        #[serde(flatten)]
        outcome: &'a Outcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        run: Option<&'a str>,
    }
    let run = run.filter(|_| outcome.result.is_err());
    if as_json {
        print(&(serde_json::to_string(&Served { outcome, run })? + "\n"))?;
        return Ok(outcome.result.as_ref().map_or_else(|failure| failure.kind.exit_status(), |_| 0).into());
    }
    describe_usage(&outcome.usage);
    run.into_iter().for_each(|run| note("run", run));
    match &outcome.result {
        Ok(success) => print_success(success).map(|()| ExitCode::SUCCESS),
        Err(failure) => Ok(report(failure)),
    }
}

fn note(label: &str, text: &str) {
    line(style(format!("{label}: ")).dim().for_stderr(), text);
}

fn print_success(Success { data, extras }: &Success) -> Result<()> {
    extras.reasoning.iter().for_each(|reasoning| note("reasoning", reasoning));
    extras
        .artifact_refs
        .iter()
        .for_each(|it| note("artifact", &format!("{} ({}) {}", it.id, it.kind, it.summary)));
    extras.outline_refs.iter().for_each(|it| note("outline", &format!("{}: {}", it.service, it.title)));
    let mut text = match serde_json::from_str::<String>(data.get()) {
        Ok(text) => text,
        Err(_) if std::io::stdout().is_terminal() => indented(data.get()),
        Err(_) => data.get().to_owned(),
    };
    if !text.ends_with('\n') {
        text.push('\n');
    }
    print(&text)
}

/// Compact JSON laid out for reading, unless parsing it would change a number's digits.
pub fn indented(json: &str) -> String {
    let tree = serde_json::from_str::<serde_json::Value>(json)
        .ok()
        .filter(|tree| serde_json::to_string(tree).is_ok_and(|text| text == json));
    tree.map_or_else(|| json.to_owned(), |tree| format!("{tree:#}"))
}

fn describe_usage(usage: &Usage) {
    let parts = usage.in_words();
    if !parts.is_empty() {
        note("usage", &parts.join(", "));
    }
}
