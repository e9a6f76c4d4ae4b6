//! Swapping in a new version of an agent: when its component changes, and on SIGHUP.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use islet_host::{Agent, LoadOptions};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::worker::{Served, Worker};
use crate::agents::AgentSpec;
use crate::build::{self, Form};
use crate::files::Stamp;

/// Polling sees what file events miss: a swapped link or mount, and a change on a network disk.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A further check that each version must pass.
type Vet = fn(&Agent) -> Result<()>;

async fn stamp(path: &Path) -> Option<Stamp> {
    tokio::fs::metadata(path).await.ok().map(Stamp::from)
}

pub struct Watch {
    path: PathBuf,
    loaded: Option<Stamp>,
    hangups: Signal,
}

impl Watch {
    /// Made before the first load, so that no change goes unseen.
    pub async fn new(path: &Path) -> std::io::Result<Self> {
        Ok(Self { path: path.to_owned(), loaded: stamp(path).await, hangups: signal(SignalKind::hangup())? })
    }

    pub async fn keep_current(mut self, worker: Arc<Worker>, served: Arc<Served>, vet: Vet) {
        // Source is half edited most of the time, so it is rebuilt only when asked.
        let is_component = build::source_folder(&self.path).is_none();
        loop {
            tokio::select! {
                () = settled_change(&self.path, self.loaded), if is_component => {}
                _ = self.hangups.recv() => {}
            }
            self.loaded = stamp(&self.path).await;
            match self.swap(&worker, &served, vet).await {
                Ok(()) => tracing::info!("now serving {}", served.describe()),
                Err(error) => tracing::warn!("still serving {}: {error:#}", served.describe()),
            }
        }
    }

    async fn swap(&self, worker: &Worker, served: &Served, vet: Vet) -> Result<()> {
        // The config in force holds the MCP commands that were granted, which the new version cannot change.
        let spec = AgentSpec { path: self.path.clone(), config: served.agent().config().clone() };
        let agent = spec.load(&worker.host, Form::Snapshot, LoadOptions::default()).await?;
        let id = &agent.metadata().id;
        ensure!(*id == served.id, "{} now has the id {id}, and grants are for one id", self.path.display());
        vet(&agent)?;
        served.replace(agent);
        Ok(())
    }
}

/// Resolves once the file differs from `loaded` and has stopped changing.
async fn settled_change(path: &Path, loaded: Option<Stamp>) {
    let mut previous = loaded;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let now = stamp(path).await;
        if now != loaded && now == previous {
            return;
        }
        previous = now;
    }
}
