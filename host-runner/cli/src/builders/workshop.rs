//! What one build works with: the cache, a host, and a way to tell of its steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use islet_host::cache::{CacheDir, Folder};
use islet_host::{Host, STEP_SPANS};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Built;

/// A short name for a list of contents, for the name of a folder in the cache.
pub fn key(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize()).chars().take(24).collect()
}

/// What a folder of the cache holds, in a user's words. Its name is `LANGUAGE-KIND-KEY`.
pub fn kind_of_folder(name: &str) -> &'static str {
    match name.split('-').nth(1) {
        Some("agent" | "bundle") => "built agents",
        Some("dependencies" | "packages") => "dependencies",
        _ => "toolchains",
    }
}

/// The user's cache.
pub fn cache_dir() -> Result<CacheDir> {
    let path = islet_host::default_cache_dir().context("there is no cache folder; set ISLET_CACHE_DIR")?;
    Ok(CacheDir::new(path)?)
}

/// Slow work, shown until this is dropped: as a spinner on a terminal, and as lines otherwise.
pub struct Step(tracing::Span);

impl Step {
    pub fn new(label: &str) -> Self {
        Self(tracing::info_span!(target: STEP_SPANS, "step", label, progress = tracing::field::Empty))
    }

    /// Says how far it has got.
    pub fn report(&self, progress: &str) {
        self.0.record("progress", progress);
    }
}

pub struct Workshop<'a> {
    pub source: &'a Path,
    host: &'a Host,
    /// So that the cache drops none of them while the build needs it.
    in_use: Mutex<Vec<Folder>>,
}

impl<'a> Workshop<'a> {
    pub fn new(source: &'a Path, host: &'a Host) -> Self {
        Self { source, host, in_use: Mutex::default() }
    }

    /// The folder `name` in the cache, which `make` fills the first time.
    pub fn folder(&self, name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = cache_dir()?.folder(name, make)?;
        let path = folder.path().to_owned();
        self.in_use.lock().push(folder);
        Ok(path)
    }

    /// Tells the cache that one of its folders has changed in size.
    pub fn measure(&self, path: &Path) -> Result<()> {
        Ok(self.in_use.lock().iter().filter(|folder| folder.path() == path).try_for_each(Folder::measure)?)
    }

    /// A step whose label ends in the agent's name, such as `Building` or `Installing the dependencies of`.
    pub fn step(&self, action: &str) -> Step {
        Step::new(&format!("{action} {}", self.source.display()))
    }

    /// A step whose result serves every later agent.
    pub fn first_use(&self, action: &str) -> Step {
        Step::new(&format!("{action} for {} (first use only)", self.source.display()))
    }

    /// Has `runtime` prepare for `input`, and writes it to `component` as it then stands.
    pub fn snapshot(&self, runtime: &Path, input: &[u8], component: &Path) -> Result<()> {
        let name = format!("the builder for {}", self.source.display());
        let taken = tokio::runtime::Handle::current().block_on(self.host.snapshot(runtime, &name, input))?;
        std::fs::write(component, taken).with_context(|| format!("cannot write {}", component.display()))
    }

    pub fn finish(self, built: Built) -> Built {
        Built { name: self.source.display().to_string(), _in_use: self.in_use.into_inner(), ..built }
    }
}
