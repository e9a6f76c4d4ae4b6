//! The settings of jobs.

use std::time::Duration;

/// How a worker runs jobs.
#[derive(Debug, Clone, Copy)]
pub struct JobOptions {
    /// A job fails once this many workers have been lost while running it.
    pub max_attempts: u32,
    /// How long a job that another version of the agent began waits for a worker that has that version.
    pub component_wait: Duration,
    /// How to make the streams.
    pub streams: StreamOptions,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self { max_attempts: 5, component_wait: Duration::from_mins(15), streams: StreamOptions::default() }
    }
}

/// How to make the JetStream streams of jobs. Streams that exist already are left as they are.
#[derive(Debug, Clone, Copy)]
pub struct StreamOptions {
    /// How long jobs, journals and outcomes are kept. [`Duration::MAX`] is for ever.
    pub retention: Duration,
    /// How many brokers keep a copy. `None` is 3 on a cluster, and otherwise 1.
    pub replicas: Option<u8>,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self { retention: Duration::from_hours(7 * 24), replicas: None }
    }
}
