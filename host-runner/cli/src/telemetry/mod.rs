//! Where the log and the traces go. Nothing here costs anything unless a variable asks for it.

mod json_log;
mod otlp;
mod propagation;
mod text_log;

use std::sync::atomic::{AtomicBool, Ordering};

use islet_host::TELEMETRY_SPANS;
pub use otlp::flush;
pub use propagation::{Parent, add_trace_headers, as_client};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::text_log::TextLog;

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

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
        LOGS_JSON.store(true, Ordering::Relaxed);
        console::set_colors_enabled_stderr(false);
        json_log::layer(ours).boxed()
    } else {
        let log = TextLog { names_agents: role == Role::Server };
        log.with_filter(ours.with_target(TELEMETRY_SPANS, LevelFilter::OFF)).boxed()
    };
    let subscriber = tracing_subscriber::registry().with(log);
    match otlp::start(role) {
        Ok(Some(tracer)) => drop(subscriber.with(otlp::layer(tracer)).try_init()),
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

/// A warning as one line of the log in force, for a writer that cannot go through the log.
pub fn warning_line(message: &str) -> String {
    if logs_json() { json_log::warning(message) } else { format!("warning: {message}\n") }
}

/// Whether every line on stderr must be JSON.
pub fn logs_json() -> bool {
    LOGS_JSON.load(Ordering::Relaxed)
}

fn variable(name: &str) -> Option<String> {
    let value = crate::environment::variable(name)?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
