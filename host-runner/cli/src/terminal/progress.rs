//! A run's events, as they happen.

use std::sync::Arc;

use console::style;
use islet_host::{Event, EventSink};
use serde::Deserialize;

use super::{line, spinner};

/// Shows one run's events until it is dropped: the latest progress beside a spinner on a terminal, and plain lines otherwise.
pub struct RunProgress {
    is_live: bool,
}

impl RunProgress {
    pub fn start(agent: &str) -> Self {
        let is_live = spinner::is_live();
        if is_live {
            spinner::start(None, &format!("Running {agent}"));
        }
        Self { is_live }
    }

    pub fn sink(&self) -> EventSink {
        let is_live = self.is_live;
        Arc::new(move |event| {
            let text = describe(&event);
            if is_live {
                spinner::relabel(&text);
            }
            line(style("· ").cyan().for_stderr(), &text);
        })
    }
}

impl Drop for RunProgress {
    fn drop(&mut self) {
        spinner::stop(None);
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
