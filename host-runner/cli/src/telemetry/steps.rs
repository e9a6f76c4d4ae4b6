//! How often a log tells of a step's progress, where it cannot redraw a line.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(3);

/// Kept with the span of a step.
pub struct StepLog {
    label: String,
    last_line: Instant,
}

impl StepLog {
    pub fn new(label: &str) -> Self {
        Self { label: label.to_owned(), last_line: Instant::now() }
    }

    pub fn with_progress(&self, progress: &str) -> String {
        format!("{}: {progress}", self.label)
    }

    /// The line to log, unless the last was only moments ago.
    pub fn line(&mut self, progress: &str) -> Option<String> {
        (self.last_line.elapsed() >= INTERVAL).then(|| {
            self.last_line = Instant::now();
            self.with_progress(progress)
        })
    }
}
