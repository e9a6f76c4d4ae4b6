//! Where the log and the traces go. Nothing here costs anything unless a variable asks for it.

mod json_log;
mod otlp;
mod steps;
mod text_log;

use islet_host::TELEMETRY_SPANS;
use islet_worker::trace_context::{self, TraceParent};
pub use otlp::flush;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::text_log::TextLog;
use crate::terminal;

/// What sort of process this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It has one agent, and someone waits for it to end.
    Command,
    /// It hosts many agents, for long.
    Server,
}

/// Reads the environment, so under Friday it must wait until the workspace's variables are gone.
/// A wrong setting gets a warning, and stops no agent.
pub fn start(role: Role) {
    let format = variable("ISLET_LOG_FORMAT");
    let level = variable("ISLET_LOG").and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    // Libraries stay silent, since they log URLs and bodies.
    let ours = Targets::new().with_target("islet", level);
    let log = if format.as_deref() == Some("json") {
        terminal::switch_to_json();
        json_log::layer(ours).boxed()
    } else {
        let log = TextLog { names_agents: role == Role::Server };
        log.with_filter(ours.with_target(TELEMETRY_SPANS, LevelFilter::OFF)).boxed()
    };
    let subscriber = tracing_subscriber::registry().with(log);
    match otlp::start(role) {
        Ok(Some(tracer)) => {
            let _ = subscriber.with(otlp::layer(tracer)).try_init();
            trace_context::enable();
        }
        Ok(None) => drop(subscriber.try_init()),
        Err(error) => {
            let _ = subscriber.try_init();
            tracing::warn!("no traces are sent: {error:#}");
        }
    }
    if let Some(format) = format.filter(|format| !matches!(format.as_str(), "json" | "text")) {
        tracing::warn!("ISLET_LOG_FORMAT is {format:?}; write json or text");
    }
}

/// The span that `TRACEPARENT` and `TRACESTATE` name.
pub fn inherited_parent() -> TraceParent {
    TraceParent::extract(|name| variable(&name.to_uppercase()))
}

fn variable(name: &str) -> Option<String> {
    let value = crate::environment::variable(name)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
