//! Components on the broker, so that any worker can finish a job on the version that began it.
//!
//! A component is chunks, each on the subject of its offset, and then a marker. JetStream's object store would do,
//! but a put there that fails or is killed leaves chunks that nothing names, and two puts of one name remove each
//! other's. Here any number of workers can write the same component at once, and a full store is left as it was.

use std::time::Duration;

use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use islet_host::{Agent, Failure, FailureKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::jobs::store::Store;
use crate::jobs::subject::{self, CODE};

const FORMAT_VERSION: u32 = 1;
/// The last token of a marker's subject.
pub const MARKER: &str = "whole";
/// A worker writes the marker again this often while it runs the component's jobs, which keeps it from being removed.
pub const LEASE: Duration = Duration::from_mins(5);
const MAX_COMPONENT_BYTES: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Marker {
    version: u32,
    bytes: usize,
}

pub struct StoredCode<'a> {
    pub store: &'a Store,
    pub agent: &'a str,
    pub digest: &'a str,
}

impl<'a> StoredCode<'a> {
    /// The component that a message belongs to.
    pub fn of_message(store: &'a Store, message: &'a StreamMessage) -> Option<Self> {
        let mut tokens = message.subject.split('.').skip(2);
        Some(Self { store, agent: tokens.next()?, digest: tokens.next()? })
    }

    pub fn subject(&self, part: impl std::fmt::Display) -> String {
        subject::code(self.agent, self.digest, part)
    }

    async fn length(&self) -> Result<Option<usize>, Failure> {
        let stored = self.store.last(CODE, &self.subject(MARKER)).await?;
        let marker = stored.and_then(|message| serde_json::from_slice::<Marker>(&message.payload).ok());
        Ok(marker.filter(|marker| marker.version == FORMAT_VERSION).map(|marker| marker.bytes))
    }

    async fn mark(&self, bytes: usize) -> Result<(), Failure> {
        let body = json!(Marker { version: FORMAT_VERSION, bytes }).to_string();
        self.store.put("store the component", &self.subject(MARKER), body).await
    }

    /// Stores the component unless it is there, and renews its lease.
    pub async fn keep(&self, agent: &Agent) -> Result<(), Failure> {
        if let Some(bytes) = self.length().await? {
            // A full store must not stop the jobs whose end would make room.
            return self
                .mark(bytes)
                .await
                .or_else(|failure| if failure.kind == FailureKind::Busy { Ok(()) } else { Err(failure) });
        }
        let agent = agent.clone();
        let read = tokio::task::spawn_blocking(move || agent.read_component()).await;
        let wasm = Bytes::from(read.map_err(|error| Failure::new(FailureKind::Host, error.to_string()))??);
        let stored = async {
            let size = self.store.max_part();
            for start in (0..wasm.len()).step_by(size) {
                let chunk = wasm.slice(start..wasm.len().min(start + size));
                self.store.put("store the component", &self.subject(start), chunk).await?;
            }
            // Another worker whose store was full may have removed some.
            self.read(wasm.len()).await?;
            self.mark(wasm.len()).await
        };
        let stored = stored.await;
        if stored.as_ref().is_err_and(|failure| failure.kind == FailureKind::Busy)
            && self.length().await?.is_none()
        {
            self.remove().await?;
        }
        stored
    }

    /// Whoever loads it checks its digest.
    pub async fn fetch(&self) -> Result<Vec<u8>, Failure> {
        let missing = || Failure::new(FailureKind::Component, "it is not stored on the broker");
        self.read(self.length().await?.ok_or_else(missing)?).await
    }

    async fn read(&self, length: usize) -> Result<Vec<u8>, Failure> {
        let mut wasm = Vec::with_capacity(length.min(MAX_COMPONENT_BYTES));
        while wasm.len() < length.min(MAX_COMPONENT_BYTES) {
            let chunk =
                self.store.last(CODE, &self.subject(wasm.len())).await?.filter(|it| !it.payload.is_empty());
            let missing = || Failure::new(FailureKind::Component, "part of it is missing from the broker");
            wasm.extend_from_slice(&chunk.ok_or_else(missing)?.payload);
        }
        Ok(wasm)
    }

    /// The marker first, so that nobody takes the rest for whole.
    pub async fn remove(&self) -> Result<(), Failure> {
        for subject in [self.subject(MARKER), self.subject("*")] {
            let last = self.store.last(CODE, &subject).await?;
            self.store.remove_up_to(CODE, &subject, last.map_or(0, |last| last.sequence)).await?;
        }
        Ok(())
    }
}
