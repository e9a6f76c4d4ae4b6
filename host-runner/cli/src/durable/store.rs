//! The two streams, and riding out a broker that is restarting or choosing a leader.

use std::time::{Duration, Instant};

use async_nats::jetstream::context::ContextBuilder;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use async_nats::{Client, jetstream};
use islet_host::config::Span;
use islet_host::{Failure, FailureKind};

use super::subject;
use crate::backoff::Backoff;

pub const LOGS: &str = "ISLET_LOGS";
pub const QUEUE: &str = "ISLET_QUEUE";

/// A request that a change of leader swallowed gets no answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than a cluster takes to choose a leader.
const PATIENCE: Duration = Duration::from_secs(30);
/// Racing writes are moments apart, and the broker keeps each id in memory for this long.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);

#[derive(clap::Args, Clone, Copy)]
pub struct StreamFlags {
    /// If the streams do not exist yet: how long they keep jobs, journals and outcomes, or `off` for ever
    #[arg(long, value_name = "TIME", default_value = "168h", requires = "durable")]
    retention: Span,
    /// If the streams do not exist yet: how many brokers keep a copy [default: 3 on a cluster, else 1]
    #[arg(long, value_name = "N", requires = "durable", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
}

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    pub jetstream: jetstream::Context,
    patience: Duration,
}

impl Store {
    pub fn new(client: Client) -> Self {
        let broker = client.server_info();
        // A lone broker without JetStream will not gain it by waiting.
        let patience = if broker.jetstream || broker.cluster.is_some() { PATIENCE } else { Duration::ZERO };
        let jetstream = ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        Self { client, jetstream, patience }
    }

    /// For a worker, which loses nothing by waiting: while JetStream is down, no other can take its jobs.
    pub fn never_giving_up(self) -> Self {
        Self { patience: Duration::MAX, ..self }
    }

    /// Streams that exist are used as they are, so an operator's own limits and placement stand.
    pub async fn create_streams(&self, flags: StreamFlags) -> Result<(), Failure> {
        let by_default = if self.client.server_info().cluster.is_some() { 3 } else { 1 };
        let max_age = if flags.retention == Span::OFF { Duration::ZERO } else { flags.retention.0 };
        let stream = |name: &str, subjects, retention| Config {
            name: name.to_owned(),
            subjects: vec![subjects],
            retention,
            max_age,
            // A full stream refuses new work, and does not drop the start of a journal.
            discard: DiscardPolicy::New,
            num_replicas: flags.replicas.unwrap_or(by_default).into(),
            duplicate_window: DUPLICATE_WINDOW.min(flags.retention.0),
            ..Config::default()
        };
        for config in [
            stream(LOGS, subject::log("*"), RetentionPolicy::Limits),
            stream(QUEUE, subject::ticket("*", "*"), RetentionPolicy::WorkQueue),
        ] {
            let create =
                || async { Ok(self.jetstream.get_or_create_stream(config.clone()).await.map(drop)?) };
            self.retry("set up its streams", create).await?;
        }
        Ok(())
    }

    /// `operation` must be safe to repeat.
    pub async fn retry<T, F>(&self, what: &str, operation: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, async_nats::Error>>,
    {
        let (started, mut has_warned) = (Instant::now(), false);
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let fault = match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => format!("JetStream cannot {what}: {error}"),
            };
            if started.elapsed() >= self.patience {
                let hint = if self.patience.is_zero() { "; start nats-server with --jetstream" } else { "" };
                return Err(Failure::new(FailureKind::Host, fault + hint));
            }
            if started.elapsed() > PATIENCE && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{fault}; still trying");
            }
            backoff.pause().await;
        }
    }
}
