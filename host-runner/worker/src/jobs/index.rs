//! What workers write so that others need not search: the jobs that have ended, and what each agent's requests may
//! store. This is a stored format.

use async_nats::jetstream::message::StreamMessage;
use islet_host::{Failure, StorageRules};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::Part;
use super::store::Store;
use super::subject::{self, INDEX};
use super::summary::JobSummary;

const FORMAT_VERSION: u32 = 1;

/// A job that has ended. It is a hint: a retry may have come since, and only the log can tell.
#[derive(Serialize, Deserialize)]
pub struct Ended {
    version: u32,
    /// The sequence number of the outcome's last part.
    pub outcome: u64,
    pub summary: JobSummary,
}

impl Ended {
    pub fn new(summary: JobSummary, outcome: &Part) -> Self {
        Self { version: FORMAT_VERSION, outcome: outcome.sequence, summary }
    }

    pub fn read(message: &StreamMessage) -> Option<Self> {
        serde_json::from_slice::<Self>(&message.payload).ok().filter(|ended| ended.version == FORMAT_VERSION)
    }

    pub fn subject_of(summary: &JobSummary) -> String {
        // Only the oldest jobs of version 1 can have lost the name of their agent.
        let agent = Some(summary.agent.as_str()).filter(|agent| !agent.is_empty()).unwrap_or("_");
        subject::ended(agent, summary.status.name(), &summary.job)
    }

    pub async fn write(&self, store: &Store) -> Result<(), Failure> {
        let body = serde_json::to_vec(self).unwrap_or_default();
        store.put("index the job", &Self::subject_of(&self.summary), body).await
    }

    /// For when an earlier worker may have written it, and it should keep its place.
    pub async fn write_if_missing(&self, store: &Store) -> Result<(), Failure> {
        let stored = store.last(INDEX, &Self::subject_of(&self.summary)).await?;
        match stored.as_ref().and_then(Self::read) {
            Some(stored) if stored.outcome == self.outcome => Ok(()),
            _ => self.write(store).await,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct AgentEntry {
    version: u32,
    rules: StorageRules,
}

pub async fn write_storage_rules(store: &Store, agent: &str, rules: StorageRules) -> Result<(), Failure> {
    let body = json!(AgentEntry { version: FORMAT_VERSION, rules }).to_string();
    store.put("describe the agent", &subject::storage_rules(agent), body).await
}

/// Gives `None` if no worker has served the agent on this broker.
pub async fn read_storage_rules(store: &Store, agent: &str) -> Result<Option<StorageRules>, Failure> {
    let stored = store.last(INDEX, &subject::storage_rules(agent)).await?;
    let entry = stored.and_then(|message| serde_json::from_slice::<AgentEntry>(&message.payload).ok());
    Ok(entry.filter(|entry| entry.version == FORMAT_VERSION).map(|entry| entry.rules))
}
