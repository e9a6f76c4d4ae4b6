//! The settings of jobs.

use std::time::Duration;

use islet_host::config::Size;

/// How a worker runs jobs.
#[derive(Debug, Clone)]
pub struct JobOptions {
    /// A job fails once this many workers have been lost while running it.
    pub max_attempts: u32,
    /// How long a job waits for a component that is not stored. [`Duration::MAX`] is for ever.
    pub component_wait: Duration,
    /// What is set here is applied to the streams, also if they exist.
    pub streams: StreamOptions,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self { max_attempts: 5, component_wait: Duration::MAX, streams: StreamOptions::default() }
    }
}

/// Where the JetStream streams of jobs are, and how they are set up. `None` leaves a setting as it is on the broker.
#[derive(Debug, Clone, Default)]
pub struct StreamOptions {
    /// The JetStream domain that holds them.
    pub domain: Option<String>,
    /// How long a job is kept after it has ended: at first 7 days. [`Duration::MAX`] is for ever.
    pub retention: Option<Duration>,
    /// How many brokers keep a copy: at first 3 on a cluster, and otherwise 1.
    pub replicas: Option<u8>,
    /// The size of all the streams together: at first, as much as the broker allows.
    pub max_size: Option<Size>,
}
