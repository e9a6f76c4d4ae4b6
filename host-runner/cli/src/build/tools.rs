//! What every language's builder needs: other programs, and places in the cache.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use include_dir::Dir;
use islet_host::STEP_SPANS;
use sha2::{Digest, Sha256};

/// Shows progress until it is dropped: a spinner on a terminal, and one line otherwise.
pub fn step(label: &str) -> tracing::Span {
    tracing::info_span!(target: STEP_SPANS, "step", label)
}

/// Runs a program and gives its stdout. `how_to_install` is for when it is missing; if it fails, the error is what it printed.
pub fn run(command: &mut Command, how_to_install: &str) -> Result<Vec<u8>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!("cannot find {program}; {how_to_install}"),
        output => output.with_context(|| format!("cannot run {program}"))?,
    };
    if output.status.success() {
        return Ok(output.stdout);
    }
    match String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr })
        .trim()
    {
        "" => bail!("{program} failed: {}", output.status),
        printed => bail!("{printed}"),
    }
}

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
pub fn cache_entry(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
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
    const KEEP_UNUSED_FOR: Duration = Duration::from_hours(30 * 24);
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let mark = entry.path().join(".complete");
        let last_used = mark.metadata().and_then(|mark| mark.modified());
        if last_used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEEP_UNUSED_FOR)) {
            let _ = fs::remove_file(mark).and_then(|()| fs::remove_dir_all(entry.path()));
        }
    }
}

/// Every file in a folder that the binary carries, without what tools leave beside sources.
pub fn embedded_files<'a>(folder: &'a Dir<'a>) -> Vec<&'a include_dir::File<'a>> {
    let is_litter =
        |inner: &Dir<'_>| ["__pycache__", "node_modules"].iter().any(|name| inner.path().ends_with(name));
    folder.files().chain(folder.dirs().filter(|inner| !is_litter(inner)).flat_map(embedded_files)).collect()
}

/// Writes a folder that the binary carries into `target`.
pub fn unpack(folder: &Dir<'_>, target: &Path) -> Result<()> {
    for file in embedded_files(folder) {
        let path = target.join(file.path().strip_prefix(folder.path())?);
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        fs::write(&path, file.contents()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Copies a file into place in one step, so that a worker which watches `target` never reads half of it.
pub fn install_file(source: &Path, target: &Path) -> Result<()> {
    let install = || -> Result<()> {
        let target = std::path::absolute(target)?;
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder)?;
        let mut staged =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        std::io::copy(&mut File::open(source)?, &mut staged)?;
        staged.persist(target)?;
        Ok(())
    };
    install().with_context(|| format!("cannot write {}", target.display()))
}
