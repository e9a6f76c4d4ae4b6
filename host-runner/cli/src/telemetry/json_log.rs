//! The log for a program: one JSON object on each line of stderr.

use islet_host::{STEP_SPANS, TELEMETRY_SPANS};
use opentelemetry::trace::TraceContextExt;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, Layer};

use super::steps::StepLog;
use crate::terminal::{printable, stderr};

/// The fields of a run's span that go on each of its lines, and their names there.
const RUN_FIELDS: [(&str, &str); 3] =
    [("gen_ai.agent.id", "agent"), ("islet.run.id", "run_id"), ("islet.job.id", "job_id")];

pub fn layer(ours: Targets) -> impl Layer<Registry> {
    JsonLog.with_filter(filter_fn(move |metadata| {
        if metadata.is_span() && metadata.target() == TELEMETRY_SPANS {
            metadata.fields().field("islet.run.id").is_some()
        } else {
            ours.would_enable(metadata.target(), metadata.level())
        }
    }))
}

struct JsonLog;

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }

    fn text(&self, name: &str) -> &str {
        self.0.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    fn new_line(level: Level, target: &str) -> Self {
        let mut line = Self::default();
        line.set("time", format!("{:.6}", jiff::Timestamp::now()));
        line.set("level", level.as_str().to_lowercase());
        line.set("target", target);
        line
    }

    fn of_line(metadata: &Metadata<'_>) -> Self {
        Self::new_line(*metadata.level(), metadata.target())
    }

    fn into_line(self) -> String {
        format!("{}\n", printable(&Value::Object(self.0).to_string()))
    }
}

fn warning(message: &str) -> String {
    let mut line = Fields::new_line(Level::WARN, "islet");
    line.set("message", message);
    line.into_line()
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(if field.name() == "label" { "message" } else { field.name() }, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Layer<Registry> for JsonLog {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        if attributes.metadata().target() == STEP_SPANS {
            let mut line = Fields::of_line(attributes.metadata());
            attributes.record(&mut line);
            context
                .span(id)
                .iter()
                .for_each(|span| span.extensions_mut().insert(StepLog::new(line.text("message"))));
            stderr::write(&line.into_line(), warning);
        } else if let Some(span) = context.span(id) {
            let mut all = Fields::default();
            attributes.record(&mut all);
            let kept =
                RUN_FIELDS.iter().filter_map(|&(field, name)| Some((name.into(), all.0.remove(field)?)));
            span.extensions_mut().insert(Fields(kept.collect()));
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, Registry>) {
        let Some(span) = context.span(id) else { return };
        let mut extensions = span.extensions_mut();
        let Some(step) = extensions.get_mut::<StepLog>() else { return };
        let (mut recorded, mut line) = (Fields::default(), Fields::of_line(span.metadata()));
        values.record(&mut recorded);
        if let Some(message) = step.line(recorded.text("progress")) {
            line.set("message", message);
            stderr::write(&line.into_line(), warning);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut line = Fields::of_line(event.metadata());
        event.record(&mut line);
        for span in context.event_scope(event).into_iter().flatten() {
            line.0.extend(span.extensions().get::<Fields>().into_iter().flat_map(|run| run.0.clone()));
        }
        let trace = opentelemetry::Context::map_current(|current| current.span().span_context().clone());
        if trace.is_valid() {
            line.set("trace_id", trace.trace_id().to_string());
            line.set("span_id", trace.span_id().to_string());
        }
        stderr::write(&line.into_line(), warning);
    }
}
