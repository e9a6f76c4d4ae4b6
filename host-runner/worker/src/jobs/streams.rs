//! Making the streams, and bringing those of an earlier release, or an operator's changes, in line.
//!
//! A stream's `max_age` would expire jobs that have not ended. So any that is set becomes the retention, which
//! workers apply to ended jobs alone, and is then cleared.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use islet_host::config::{Size, Span};
use islet_host::{Failure, FailureKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::options::StreamOptions;
use super::store::{BrokerError, Store};
use super::stream_info::{Config, described_size, max_bytes};
use super::subject::{CODE, INDEX, QUEUE, STREAMS, Stream};

const FORMAT_VERSION: u32 = 2;
const DEFAULT_RETENTION: Duration = Duration::from_hours(7 * 24);
/// Racing writes are moments apart, and the broker keeps each id in memory for this long.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(30);
/// For an account that demands a size for each stream, and has no limit of its own.
const DEFAULT_SIZE: u64 = 4 << 30;

/// What all workers must agree on. It is the description of the index, which no caller can write.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    version: u32,
    pub retention: Span,
    /// Whether the logs may hold jobs of version 1 that the index lacks.
    pub needs_indexing: bool,
}

fn part_of(size: u64, percent: u64) -> u64 {
    (size / 100 * percent).max(1)
}

fn max_age(config: &Config) -> Option<Duration> {
    config.get("max_age")?.as_u64().filter(|&nanos| nanos > 0).map(Duration::from_nanos)
}

impl Store {
    /// Makes the streams that are missing. Where they exist, it applies what `options` sets.
    pub async fn set_up_streams(&self, options: &StreamOptions) -> Result<Settings, Failure> {
        self.change_streams(options, |_| {}).await
    }

    pub async fn change_streams(
        &self,
        options: &StreamOptions,
        change: fn(&mut Settings),
    ) -> Result<Settings, Failure> {
        let set_up = || async {
            match self.try_set_up(options, change).await {
                // Waiting changes none of these.
                Err(error) if let Some(advice) = advice_for(&error) => Ok(Err(Failure::new(
                    FailureKind::Config,
                    format!("JetStream cannot set up its streams: {error}; {advice}"),
                ))),
                settings => settings,
            }
        };
        self.retry("set up its streams", set_up).await?
    }

    async fn try_set_up(
        &self,
        options: &StreamOptions,
        change: fn(&mut Settings),
    ) -> Result<Result<Settings, Failure>, BrokerError> {
        let mut found = Vec::new();
        // The index last: whoever else is making the streams makes it first, so it is seen if any of theirs is.
        for Stream { name, percent, .. } in STREAMS.iter().rev() {
            let info = self.stream_info(name).await?;
            // A broker that has a `max_bytes` for it would drop the oldest messages to fit.
            let (held, size) = (info.as_ref().map_or(0, |info| info.state.bytes), options.max_size);
            if let Some(size) = size.filter(|size| held > part_of(size.0, *percent)) {
                let (held, part) = (Size(held), Size(part_of(size.0, *percent)));
                let message = format!("--max-store {size} gives {name} {part}, and it already holds {held}");
                return Ok(Err(Failure::new(FailureKind::Config, message)));
            }
            found.insert(0, info.map(|info| info.config));
        }
        let [index, logs, ..] = found.as_slice() else { return Err(BrokerError::behind()) };
        let mut settings = match settings_of(index.as_ref(), logs.as_ref()) {
            Ok(settings) => settings,
            Err(failure) => return Ok(Err(failure)),
        };
        settings.retention = options.retention.map_or(settings.retention, Span);
        change(&mut settings);

        let mut defaults = Defaults::like(logs.as_ref().or(index.as_ref()), settings.retention.0);
        for (Stream { name, subjects, percent }, existing) in STREAMS.into_iter().zip(&found) {
            loop {
                let mut config = existing.clone().unwrap_or_else(|| defaults.config(name, subjects, percent));
                let size = options.max_size.map(|size| part_of(size.0, percent));
                let brokers_size = max_bytes(&config).and(size);
                let mut description = Config::new();
                if name == INDEX {
                    description = serde_json::from_value(json!(settings)).unwrap_or_default();
                }
                let size = size.or_else(|| described_size(&config));
                description.extend(size.map(|size| ("size".to_owned(), size.into())));
                let mut set = |key: &str, value: Option<Value>| {
                    config.extend(value.map(|value| (key.to_owned(), value)))
                };
                set("max_age", Some(0.into()));
                set("num_replicas", options.replicas.map(Value::from));
                set("max_bytes", brokers_size.map(Value::from));
                set("description", (!description.is_empty()).then(|| json!(description).to_string().into()));
                let verb = match existing {
                    Some(existing) if *existing == config => break,
                    Some(_) => "UPDATE",
                    None => "CREATE",
                };
                match self.api::<Value>(format!("STREAM.{verb}.{name}"), &config.into()).await {
                    Ok(_) => break,
                    Err(error) if existing.is_none() && defaults.adapt(&error, self).await? => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(Ok(settings))
    }

    /// The most that the account lets our streams reserve between them, for each replica.
    async fn size_allowed(&self, replicas: u64) -> Result<u64, BrokerError> {
        let account: Value = self.api("INFO".to_owned(), &json!({})).await?;
        let tier = account.pointer(&format!("/tiers/R{replicas}")).unwrap_or(&account);
        let limit =
            |name: &str| tier.pointer(&format!("/limits/{name}"))?.as_u64().filter(|&bytes| bytes > 0);
        // Half, since the account may have other streams. The largest of ours has half of the total.
        let by_account = limit("max_storage").map(|bytes| bytes / replicas / 2);
        let by_stream = limit("storage_max_stream_bytes").map(|bytes| bytes * 2);
        Ok(by_account.into_iter().chain(by_stream).min().unwrap_or(DEFAULT_SIZE))
    }
}

fn settings_of(index: Option<&Config>, logs: Option<&Config>) -> Result<Settings, Failure> {
    let description = index.and_then(|index| index.get("description")?.as_str());
    let stored = description.and_then(|text| serde_json::from_str::<Settings>(text).ok());
    if let Some(Settings { version, .. }) = stored.as_ref().filter(|stored| stored.version != FORMAT_VERSION)
    {
        let message = format!(
            "the streams have format {version}, and this release reads {FORMAT_VERSION}; upgrade Islet"
        );
        return Err(Failure::new(FailureKind::Config, message));
    }
    let unset = || {
        let retention = Span(if logs.is_some() { Duration::MAX } else { DEFAULT_RETENTION });
        Settings { version: FORMAT_VERSION, retention, needs_indexing: logs.is_some() }
    };
    let settings = stored.unwrap_or_else(unset);
    Ok(Settings { retention: logs.and_then(max_age).map_or(settings.retention, Span), ..settings })
}

/// What a new stream gets where the options say nothing. A broker tells what it allows only by refusing.
struct Defaults {
    replicas: u64,
    placement: Option<Value>,
    size: Option<u64>,
    duplicate_window: Duration,
}

impl Defaults {
    fn like(existing: Option<&Config>, retention: Duration) -> Self {
        let field = |name| existing.and_then(|config| config.get(name));
        Self {
            replicas: field("num_replicas").and_then(Value::as_u64).unwrap_or(3),
            placement: field("placement").cloned(),
            size: None,
            // An id that the broker still remembers cannot be used again.
            duplicate_window: DUPLICATE_WINDOW.min(retention).max(Duration::from_secs(1)),
        }
    }

    fn config(&self, name: &str, subjects: &str, percent: u64) -> Config {
        let config = json!({
            "name": name,
            "subjects": [subjects],
            "storage": "file",
            "retention": if name == QUEUE { "workqueue" } else { "limits" },
            // A full stream refuses new work, and does not drop the start of a journal.
            "discard": "new",
            "max_msgs_per_subject": if [INDEX, CODE].contains(&name) { 1 } else { -1 },
            "max_bytes": self.size.map_or(-1, |size| part_of(size, percent).cast_signed()),
            "num_replicas": self.replicas,
            "placement": self.placement,
            "duplicate_window": self.duplicate_window.as_nanos() as u64,
        });
        serde_json::from_value(config).unwrap_or_default()
    }

    /// Says whether another try could succeed.
    async fn adapt(&mut self, refusal: &BrokerError, store: &Store) -> Result<bool, BrokerError> {
        if refusal.is(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) && self.replicas > 1 {
            self.replicas = 1;
        } else if refusal.is(ErrorCode::STREAM_MAX_BYTES_REQUIRED) && self.size.is_none() {
            self.size = Some(store.size_allowed(self.replicas).await?);
        } else if refusal.to_string().contains("duplicates window") && !self.duplicate_window.is_zero() {
            // The broker then takes the longest that it allows.
            self.duplicate_window = Duration::ZERO;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

fn advice_for(error: &BrokerError) -> Option<&'static str> {
    let BrokerError::Refused(refusal) = error else { return None };
    match refusal.error_code() {
        ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => Some("leave out --replicas"),
        ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED => {
            Some("give the broker more room, or pass a smaller --max-store")
        }
        ErrorCode::MAXIMUM_STREAMS_LIMIT => Some("jobs need five streams"),
        ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => Some("enable JetStream for the account"),
        ErrorCode::STREAM_INVALID_CONFIG | ErrorCode::STREAM_SUBJECT_OVERLAP => {
            Some("check the broker's limits and other streams")
        }
        _ => None,
    }
}
