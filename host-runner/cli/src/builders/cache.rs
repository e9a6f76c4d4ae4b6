//! The builders' places in the cache: toolchains, dependencies and components.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use islet_host::CACHE_RETENTION;
use sha2::{Digest, Sha256};

/// A short name for a list of contents, for the name of a cache entry.
pub fn key(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(hasher.finalize()).chars().take(24).collect()
}

/// The folder `name` in the cache, which `make` fills the first time. Other processes wait for that, and a
/// folder that was left half made is made again. It is filled in place, since tools record their own paths.
pub fn entry(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = islet_host::default_cache_dir()
        .context("there is no cache folder; set ISLET_CACHE_DIR")?
        .join("build");
    let folder = root.join(name);
    let complete = folder.join(".complete");
    if let Ok(mark) = File::open(&complete) {
        // A cache that is read-only is never pruned either.
        let _ = mark.set_modified(SystemTime::now());
        return Ok(folder);
    }
    let unwritable = || format!("cannot write to the cache in {}; set ISLET_CACHE_DIR", root.display());
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&root).with_context(unwritable)?;
    let lock = File::create(root.join(format!("{name}.lock"))).with_context(unwritable)?;
    lock.lock()?;
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder).with_context(unwritable)?;
        }
        fs::create_dir(&folder).with_context(unwritable)?;
        make(&folder)?;
        File::create(complete)?;
        prune(&root);
    }
    Ok(folder)
}

/// Each edit that is built leaves a snapshot of tens of megabytes.
fn prune(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let mark = entry.path().join(".complete");
        let last_used = mark.metadata().and_then(|mark| mark.modified());
        if last_used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > CACHE_RETENTION)) {
            let _ = fs::remove_file(mark).and_then(|()| fs::remove_dir_all(entry.path()));
        }
    }
}
