//! The flags of durable runs.

use islet_host::config::{Size, Span};
use islet_worker::jobs::{JobOptions, StreamOptions};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Durable runs")]
pub struct JobFlags {
    /// Also take jobs from JetStream, and journal them there; with no --nats, start a broker for them
    #[arg(long)]
    pub durable: bool,
    /// Fail a job once this many workers have been lost while running it
    #[arg(long, value_name = "N", default_value_t = JobOptions::default().max_attempts, requires = "durable")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: u32,
    /// Fail a job that has waited this long for a component which is not on the broker
    #[arg(long, value_name = "TIME", default_value_t = Span(JobOptions::default().component_wait), requires = "durable")]
    component_wait: Span,
    #[command(flatten)]
    streams: StreamFlags,
}

impl JobFlags {
    /// `None` for a worker that takes no jobs.
    pub fn options(self, domain: Option<String>) -> Option<JobOptions> {
        self.durable.then(|| JobOptions {
            max_attempts: self.max_attempts,
            component_wait: self.component_wait.0,
            streams: StreamOptions { domain, ..self.streams.options() },
        })
    }
}

/// A worker sets these for the whole fleet. A caller sets them only on a broker that has no streams yet.
#[derive(clap::Args, Clone, Copy)]
pub struct StreamFlags {
    /// How long to keep a job after it has ended, or `off` for ever [default: as last set; at first 168h]
    #[arg(long, value_name = "TIME", requires = "durable")]
    retention: Option<Span>,
    /// How many brokers keep a copy [default: as last set; at first 3 on a cluster, else 1]
    #[arg(long, value_name = "N", requires = "durable", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    /// The most that jobs may take on the broker [default: as last set; at first what the broker allows]
    #[arg(long, value_name = "SIZE", requires = "durable")]
    max_store: Option<Size>,
}

impl StreamFlags {
    pub fn options(self) -> StreamOptions {
        let retention = self.retention.map(|span| span.0);
        StreamOptions { domain: None, retention, replicas: self.replicas, max_size: self.max_store }
    }
}
