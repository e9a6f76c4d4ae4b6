//! A run's events, as they happen.

use std::sync::Arc;

use console::style;
use islet_host::EventSink;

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
            let text = event.describe();
            if is_live {
                spinner::relabel(None, &text);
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
