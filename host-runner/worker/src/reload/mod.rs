//! Swapping in a new version of an agent from its file, with the backends and grants of the old one.
//!
//! ```no_run
//! use islet_host::backend::Backends;
//! use islet_host::{Failure, Host, LoadOptions};
//! use islet_worker::Worker;
//! use islet_worker::reload::Reloader;
//!
//! # async fn example(host: Host, backends: Backends) -> Result<(), Failure> {
//! let options = LoadOptions { backends, ..LoadOptions::default() };
//! let mut reloader = Reloader::new("echo.wasm", options.clone()).await;
//! let agent = host.load("echo.wasm".as_ref(), options).await?;
//! let worker = Worker::new(host, vec![agent])?;
//!
//! tokio::spawn(async move {
//!     loop {
//!         reloader.changed().await;
//!         // A failure is logged, and the old version goes on serving.
//!         let _ = reloader.reload(&worker, "echo").await;
//!     }
//! });
//! # Ok(())
//! # }
//! ```

mod stamp;

use std::path::{Path, PathBuf};
use std::time::Duration;

use islet_host::{Failure, FailureKind, LoadOptions};

pub use self::stamp::FileStamp;
use crate::worker::{ServedAgent, Worker};

/// Polling sees what file events miss: a swapped link or mount, and a change on a network disk.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

async fn stamp(path: &Path) -> Option<FileStamp> {
    tokio::fs::metadata(path).await.ok().map(FileStamp::from)
}

/// Watches one agent's file, and loads each new version in the same way as the first.
pub struct Reloader {
    path: PathBuf,
    loaded: Option<FileStamp>,
    options: LoadOptions,
}

impl Reloader {
    /// Make it before the first load, so that no change goes unseen, and give it that load's `options`.
    ///
    /// Their `config` is not used: a new version gets the config of the version that it replaces.
    pub async fn new(path: impl Into<PathBuf>, options: LoadOptions) -> Self {
        let path = path.into();
        Self { loaded: stamp(&path).await, path, options }
    }

    /// Resolves once the file differs from the one last loaded, and has stopped changing. Safe to cancel.
    pub async fn changed(&self) {
        let mut previous = self.loaded;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = stamp(&self.path).await;
            if now != self.loaded && now == previous {
                return;
            }
            previous = now;
        }
    }

    /// Loads the file as the new version of the agent `id`, and logs which version now serves.
    pub async fn reload(&mut self, worker: &Worker, id: &str) -> Result<(), Failure> {
        let component = self.path.clone();
        self.rebuild(worker, id, async { Ok(component) }).await
    }

    /// As [`reload`](Self::reload), for a path that is source: `build` gives the component to load.
    pub async fn rebuild(
        &mut self,
        worker: &Worker,
        id: &str,
        build: impl Future<Output = Result<PathBuf, Failure>>,
    ) -> Result<(), Failure> {
        let served = worker.served(id)?;
        self.loaded = stamp(&self.path).await;
        let swapped = async { self.swap(worker, &served, &build.await?).await }.await;
        match &swapped {
            Ok(()) => tracing::info!("now serving {}", served.describe()),
            Err(failure) => tracing::warn!("still serving {}: {failure}", served.describe()),
        }
        swapped
    }

    async fn swap(&self, worker: &Worker, served: &ServedAgent, component: &Path) -> Result<(), Failure> {
        // The config in force holds the MCP commands that were granted, which the new version cannot change.
        let options = LoadOptions { config: served.agent().config().clone(), ..self.options.clone() };
        let agent = worker.state.host.load(component, options).await?;
        let id = &agent.metadata().id;
        if *id != served.id {
            let message = format!("{} now has the id {id}, and grants are for one id", self.path.display());
            return Err(Failure::new(FailureKind::Config, message));
        }
        served.replace(agent)
    }
}
