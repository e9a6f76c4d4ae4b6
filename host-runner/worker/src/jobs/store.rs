//! The two streams, and riding out a broker that is restarting or choosing a leader.

use std::time::{Duration, Instant};

use async_nats::jetstream::context::ContextBuilder;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use async_nats::{Client, jetstream};
use islet_host::{Failure, FailureKind};

use super::options::StreamOptions;
use super::subject;
use crate::backoff::Backoff;

pub const LOGS: &str = "ISLET_LOGS";
pub const QUEUE: &str = "ISLET_QUEUE";

/// A request that a change of leader swallowed gets no answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than a cluster takes to choose a leader.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Racing writes are moments apart, and the broker keeps each id in memory for this long.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    pub jetstream: jetstream::Context,
    retry_timeout: Duration,
}

impl Store {
    pub fn new(client: Client) -> Self {
        let broker = client.server_info();
        // A lone broker without JetStream will not gain it by waiting.
        let retry_timeout =
            if broker.jetstream || broker.cluster.is_some() { RETRY_TIMEOUT } else { Duration::ZERO };
        let jetstream = ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        Self { client, jetstream, retry_timeout }
    }

    /// For a worker, which loses nothing by waiting: while JetStream is down, no other can take its jobs.
    pub fn retrying_forever(self) -> Self {
        Self { retry_timeout: Duration::MAX, ..self }
    }

    /// Streams that exist are used as they are, so an operator's own limits and placement stand.
    pub async fn create_streams(&self, options: StreamOptions) -> Result<(), Failure> {
        let by_default = if self.client.server_info().cluster.is_some() { 3 } else { 1 };
        let max_age = if options.retention == Duration::MAX { Duration::ZERO } else { options.retention };
        let stream = |name: &str, subjects, retention| Config {
            name: name.to_owned(),
            subjects: vec![subjects],
            retention,
            max_age,
            // A full stream refuses new work, and does not drop the start of a journal.
            discard: DiscardPolicy::New,
            num_replicas: options.replicas.unwrap_or(by_default).into(),
            duplicate_window: DUPLICATE_WINDOW.min(options.retention),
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
            if started.elapsed() >= self.retry_timeout {
                let hint =
                    if self.retry_timeout.is_zero() { "; start nats-server with --jetstream" } else { "" };
                return Err(Failure::new(FailureKind::Host, fault + hint));
            }
            if started.elapsed() > RETRY_TIMEOUT && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{fault}; still trying");
            }
            backoff.pause().await;
        }
    }
}
