//! A project's last bundle, which stands until a file that shaped it changes. The file holds a line of JSON that
//! describes those files, and then the bundle. One in another format counts as stale.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use islet_worker::reload::FileStamp;

use crate::files;

const FILE: &str = "last";
/// What the bundler and npm look for in the folders above a module.
const SETTINGS: [&str; 5] =
    ["package.json", "package-lock.json", "tsconfig.json", "jsconfig.json", "node_modules"];
/// How far a file's time may lag the clock.
const CLOCK_TICK: Duration = Duration::from_millis(10);

fn stamp(path: &Path) -> Option<FileStamp> {
    path.metadata().ok().map(FileStamp::from)
}

pub fn read_if_current(folder: &Path) -> Option<(Vec<u8>, Vec<PathBuf>)> {
    let stored = fs::read_to_string(folder.join(FILE)).ok()?;
    let (states, bundle) = stored.split_once('\n')?;
    let states: Vec<(PathBuf, Option<FileStamp>)> = serde_json::from_str(states).ok()?;
    let is_current = states.iter().all(|(path, state)| stamp(path) == *state);
    is_current.then(|| (bundle.into(), states.into_iter().map(|(path, _)| path).collect()))
}

/// Keeps a bundle that was made from `inputs`, unless one of them has changed since bundling `started`.
pub fn write(
    folder: &Path,
    bundle: &[u8],
    root: &Path,
    inputs: &[PathBuf],
    started: SystemTime,
) -> Result<()> {
    // A folder changes when it gains a file, which may be one that an import now prefers.
    let folders: BTreeSet<_> = inputs.iter().filter_map(|input| input.parent()).chain([root]).collect();
    let above: BTreeSet<_> = folders.iter().flat_map(|folder| folder.ancestors()).collect();
    let settings = above.iter().flat_map(|folder| SETTINGS.map(|name| folder.join(name)));
    let watched = inputs.iter().cloned().chain(folders.iter().map(PathBuf::from)).chain(settings);
    let states: Vec<_> = watched.map(|path| (path.clone(), stamp(&path))).collect();
    if states.iter().flat_map(|(_, state)| state).any(|state| state.changed + CLOCK_TICK >= started) {
        return Ok(());
    }
    let stored = [serde_json::to_vec(&states)?.as_slice(), b"\n", bundle].concat();
    Ok(files::replace(&folder.join(FILE), stored.as_slice(), 0o600)?)
}
