//! What Islet keeps so as not to make it again. Nothing in it is needed, so any of it may be dropped.
//!
//! `compiled/` holds native code, and `build/` a folder for each toolchain, set of dependencies and component that
//! the `islet` command has made. Together they stay within one limit.

pub(crate) mod compiled;
mod folder;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use self::folder::Folder;
use crate::config::Size;
use crate::{Failure, FailureKind};

/// How long the cache keeps what is not used.
pub const CACHE_RETENTION: Duration = Duration::from_hours(30 * 24);

/// Both toolchains, and some forty builds of a script agent.
const DEFAULT_LIMIT: Size = Size(2 << 30);
const LIMIT_VARIABLE: &str = "ISLET_CACHE_LIMIT";

/// `ISLET_CACHE_DIR`, or else `islet` in the user's cache folder.
pub fn default_cache_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("ISLET_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("islet"))).and_then(|dir| std::path::absolute(dir).ok())
}

/// A cache, and the size that it is held to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CacheDir {
    path: PathBuf,
    limit: Size,
}

/// One thing that the cache keeps, and drops as a whole.
pub struct Item {
    /// A [`Folder`]'s name, or `None` for compiled code and what describes it.
    pub name: Option<String>,
    /// On disk.
    pub bytes: u64,
    last_used: SystemTime,
    path: PathBuf,
}

impl Item {
    /// Says whether it is gone. One that is in use, or that this user cannot change, stays.
    fn remove(&self) -> bool {
        let removed = match self.name {
            Some(_) => folder::remove(&self.path),
            None => std::fs::remove_file(&self.path),
        };
        removed.err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound)
    }
}

impl CacheDir {
    /// The cache in `path`. Its limit is `ISLET_CACHE_LIMIT`, or else 2 GiB.
    pub fn new(path: PathBuf) -> Result<Self, Failure> {
        let chosen = std::env::var_os(LIMIT_VARIABLE).filter(|limit| !limit.is_empty());
        let limit = chosen.map_or(Ok(DEFAULT_LIMIT), |limit| limit.to_string_lossy().parse());
        let limit =
            limit.map_err(|fault| Failure::new(FailureKind::Config, format!("{LIMIT_VARIABLE}: {fault}")))?;
        Ok(Self { path, limit })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size that it is cut back to whenever it grows.
    pub fn limit(&self) -> Size {
        self.limit
    }

    /// All that it holds.
    pub fn items(&self) -> Vec<Item> {
        let mut items = compiled::Cache::items(&self.path);
        items.extend(folder::items(&self.path));
        items
    }

    /// Drops all that no build is using, and gives what is left.
    pub fn clear(&self) -> Vec<Item> {
        self.items().into_iter().filter(|item| !item.remove()).collect()
    }

    /// Drops what was used longest ago, until the rest is within the limit and the retention.
    pub(crate) fn trim(&self) {
        let mut items = self.items();
        let mut total: u64 = items.iter().map(|item| item.bytes).sum();
        items.sort_by_key(|item| item.last_used);
        for item in items {
            if total <= self.limit.0 && !item.last_used.elapsed().is_ok_and(|age| age > CACHE_RETENTION) {
                break;
            }
            if item.remove() {
                total -= item.bytes;
            }
        }
    }
}

fn bytes_on_disk(file: &std::fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::blocks(file) * 512
}
