//! The flags of durable runs.

use islet_host::config::Span;
use islet_worker::jobs::{JobOptions, StreamOptions};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Durable runs")]
pub struct JobFlags {
    /// Also take jobs from JetStream, and journal them there; --timeout is then 1h for each attempt by default
    #[arg(long, requires = "nats")]
    durable: bool,
    /// Fail a job once this many workers have been lost while running it
    #[arg(long, value_name = "N", default_value_t = JobOptions::default().max_attempts, requires = "durable")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_attempts: u32,
    /// How long a job that another version of the agent began waits for a worker that has it
    #[arg(long, value_name = "TIME", default_value_t = Span(JobOptions::default().component_wait), requires = "durable")]
    component_wait: Span,
    #[command(flatten)]
    streams: StreamFlags,
}

impl JobFlags {
    /// `None` for a worker that takes no jobs.
    pub fn options(self) -> Option<JobOptions> {
        self.durable.then(|| JobOptions {
            max_attempts: self.max_attempts,
            component_wait: self.component_wait.0,
            streams: self.streams.options(),
        })
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct StreamFlags {
    /// If the streams do not exist yet: how long they keep jobs, journals and outcomes, or `off` for ever
    #[arg(long, value_name = "TIME", default_value_t = Span(StreamOptions::default().retention), requires = "durable")]
    retention: Span,
    /// If the streams do not exist yet: how many brokers keep a copy [default: 3 on a cluster, else 1]
    #[arg(long, value_name = "N", requires = "durable", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
}

impl StreamFlags {
    pub fn options(self) -> StreamOptions {
        StreamOptions { retention: self.retention.0, replicas: self.replicas }
    }
}
