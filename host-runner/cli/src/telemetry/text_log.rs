//! The log for a person, with a spinner for slow work.

use std::fmt::Write as _;

use console::style;
use islet_host::{GUEST_LOG, STEP_SPANS};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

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

impl<S: Subscriber> Layer<S> for TextLog {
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
            if spinner::is_live() {
                spinner::start(Some(id.clone()), &label.words)
            } else {
                line("", &label.words)
            }
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        spinner::stop(Some(&id));
    }
}
