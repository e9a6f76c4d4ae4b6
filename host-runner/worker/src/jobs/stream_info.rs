//! What the broker says of a stream.

use async_nats::jetstream::stream::ClusterInfo;
use serde::Deserialize;
use serde_json::{Map, Value};

/// Whole, so that an update keeps the fields that this release does not know.
pub type Config = Map<String, Value>;

#[derive(Deserialize)]
pub struct StreamInfo {
    pub config: Config,
    pub state: StreamState,
    cluster: Option<ClusterInfo>,
}

#[derive(Deserialize)]
pub struct StreamState {
    pub bytes: u64,
}

impl StreamInfo {
    pub fn has_leader(&self) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.leader.is_some())
    }

    /// How many more bytes may be written.
    pub fn room(&self) -> u64 {
        // The last tenth is for what others write before they next look.
        let short_of_max = max_bytes(&self.config).map(|max| max - max / 10);
        let size = short_of_max.into_iter().chain(described_size(&self.config)).min();
        size.unwrap_or(u64::MAX).saturating_sub(self.state.bytes)
    }
}

/// The size that the broker itself holds the stream to.
pub fn max_bytes(config: &Config) -> Option<u64> {
    config.get("max_bytes")?.as_u64().filter(|&max| max > 0)
}

/// The stream's part of `--max-store`.
pub fn described_size(config: &Config) -> Option<u64> {
    serde_json::from_str::<Value>(config.get("description")?.as_str()?).ok()?.get("size")?.as_u64()
}
