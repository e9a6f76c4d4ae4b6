//! Stderr: the log, a spinner for slow work, and a run's progress. Nothing reaches it unescaped.

mod stderr;

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use islet_host::{Event, EventSink, GUEST_LOG, STEP_SPANS};
use serde::Deserialize;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::telemetry::logs_json;

/// The spinners of the slow work in progress. Only the last is drawn, and all output goes around it.
static SPINNERS: Mutex<Vec<(Option<Id>, ProgressBar)>> = Mutex::new(Vec::new());

fn spinners() -> MutexGuard<'static, Vec<(Option<Id>, ProgressBar)>> {
    SPINNERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Text with the characters that could steer a terminal, or reorder what it shows, spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        // JSON's form, so that JSON stays valid.
        let _ = if steers(c) { write!(shown, "\\u{:04x}", u32::from(c)) } else { shown.write_char(c) };
    }
    Cow::Owned(shown)
}

/// Writes a line to stderr. Its later lines are indented, so that a guest's text cannot pass for the host's.
pub fn line(prefix: impl std::fmt::Display, text: &str) {
    if logs_json() {
        return tracing::info!("{prefix}{text}");
    }
    let line = format!("{prefix}{}\n", printable(text.trim_end()).replace('\n', "\n  "));
    let write = || stderr::write(&line);
    match spinners().last() {
        Some((_, spinner)) => spinner.suspend(write),
        None => write(),
    }
}

fn is_live() -> bool {
    !logs_json()
        && console::Term::stderr().features().is_attended()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn start_spinner(id: Option<Id>, label: &str) {
    let look = ProgressStyle::with_template("{spinner:.cyan} {wide_msg} {elapsed:.dim}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(look).with_message(one_line(label));
    let mut spinners = spinners();
    if let Some((_, outer)) = spinners.last() {
        outer.disable_steady_tick();
        outer.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        let _ = console::Term::stderr().clear_line();
    }
    spinner.enable_steady_tick(Duration::from_millis(80));
    spinners.push((id, spinner));
}

fn stop_spinner(id: Option<&Id>) {
    let mut spinners = spinners();
    let Some(position) = spinners.iter().rposition(|(owner, _)| owner.as_ref() == id) else { return };
    spinners.remove(position).1.finish_and_clear();
    if let Some((_, outer)) = spinners.last() {
        outer.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        outer.enable_steady_tick(Duration::from_millis(80));
    }
}

/// Erases the spinners of work that is being abandoned.
pub fn clear_spinners() {
    spinners().drain(..).for_each(|(_, spinner)| spinner.finish_and_clear());
}

fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// Shows one run's events until it is dropped: the latest progress beside a spinner on a terminal, and plain lines otherwise.
pub struct RunProgress {
    is_live: bool,
}

impl RunProgress {
    pub fn start(agent: &str) -> Self {
        let is_live = is_live();
        if is_live {
            start_spinner(None, &format!("Running {agent}"));
        }
        Self { is_live }
    }

    pub fn sink(&self) -> EventSink {
        let is_live = self.is_live;
        Arc::new(move |event| {
            let text = describe(&event);
            if is_live && let Some((_, spinner)) = spinners().last() {
                spinner.set_message(one_line(&text));
            }
            line(style("· ").cyan().for_stderr(), &text);
        })
    }
}

impl Drop for RunProgress {
    fn drop(&mut self) {
        stop_spinner(None);
    }
}

/// An event in words. The text is the guest's.
pub fn describe(event: &Event) -> String {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Progress {
        content: String,
        tool_name: Option<String>,
    }
    match (event.kind.as_str(), serde_json::from_str(event.data.get())) {
        ("data-tool-progress", Ok(Progress { content, tool_name: Some(tool) })) if tool != "agent" => {
            format!("{tool}: {content}")
        }
        ("data-tool-progress" | "data-intent", Ok(Progress { content, .. })) => content,
        (kind, _) => format!("{kind}: {}", event.data),
    }
}

/// The log, for a person.
pub struct TerminalLog {
    /// Whether a line starts with the agent that it is about.
    pub names_agents: bool,
}

#[derive(Default)]
struct Text {
    words: String,
    agent: Option<String>,
}

impl Visit for Text {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "agent" => self.agent = Some(value.to_owned()),
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        let _ = match field.name() {
            "message" | "label" => write!(self.words, "{value:?}"),
            name => write!(self.words, " {name}={value:?}"),
        };
    }
}

impl<S: Subscriber> Layer<S> for TerminalLog {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut text = Text::default();
        event.record(&mut text);
        let prefix = match *event.metadata().level() {
            _ if event.metadata().target() == GUEST_LOG => style("| ").dim(),
            Level::ERROR => style("error: ").red().bold(),
            Level::WARN => style("warning: ").yellow().bold(),
            Level::INFO => style(""),
            _ => style("debug: ").dim(),
        };
        match text.agent.filter(|_| self.names_agents) {
            Some(agent) => line(format_args!("[{agent}] {}", prefix.for_stderr()), &text.words),
            None => line(prefix.for_stderr(), &text.words),
        }
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if span.metadata().target() == STEP_SPANS {
            let mut label = Text::default();
            span.record(&mut label);
            if is_live() { start_spinner(Some(id.clone()), &label.words) } else { line("", &label.words) }
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        stop_spinner(Some(&id));
    }
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\rb\u{9b}\u{202e}\r\n\té"), "a\\u001b[2J\\u000db\\u009b\\u202e\n\té");
    }
}
