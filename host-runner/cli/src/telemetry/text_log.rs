//! The log for a person, with a spinner for slow work.

use std::fmt::Write as _;

use console::style;
use islet_host::{GUEST_LOG, STEP_SPANS};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::steps::StepLog;
use crate::terminal::{line, spinner};

pub struct TextLog {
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
            // For JSON logs. The message has them too.
            "job_id" | "run_id" => {}
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        let _ = match field.name() {
            "message" | "label" | "progress" => write!(self.words, "{value:?}"),
            name => write!(self.words, " {name}={value:?}"),
        };
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TextLog {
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

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if span.metadata().target() == STEP_SPANS {
            let mut label = Text::default();
            span.record(&mut label);
            context.span(id).iter().for_each(|span| span.extensions_mut().insert(StepLog::new(&label.words)));
            if spinner::is_live() {
                spinner::start(Some(id.clone()), &label.words)
            } else {
                line("", &label.words)
            }
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let (mut extensions, mut progress) = (span.extensions_mut(), Text::default());
        let Some(step) = extensions.get_mut::<StepLog>() else { return };
        values.record(&mut progress);
        if spinner::is_live() {
            spinner::relabel(Some(id), &step.with_progress(&progress.words));
        } else if let Some(text) = step.line(&progress.words) {
            line("", &text);
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        spinner::stop(Some(&id));
    }
}
