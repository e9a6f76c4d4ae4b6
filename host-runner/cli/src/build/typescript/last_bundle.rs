//! A project's last bundle, which stands until a file that shaped it changes. The file holds a line of JSON that
//! describes those files, and then the bundle. Its folder is named after the kit, and so after this format.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

const FILE: &str = "last";
/// What the bundler and npm look for in the folders above a module.
const SETTINGS: [&str; 5] =
    ["package.json", "package-lock.json", "tsconfig.json", "jsconfig.json", "node_modules"];
/// How far a file's time may lag the clock.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(PartialEq, Serialize, Deserialize)]
struct State {
    /// The inode's change time, which unlike the modification time no tool can set back.
    changed: SystemTime,
    bytes: u64,
}

fn state_of(path: &Path) -> Option<State> {
    let file = path.metadata().ok()?;
    let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    Some(State { changed: SystemTime::UNIX_EPOCH + since_epoch, bytes: file.len() })
}

pub fn read_if_current(folder: &Path) -> Option<(Vec<u8>, Vec<PathBuf>)> {
    let stored = fs::read_to_string(folder.join(FILE)).ok()?;
    let (states, bundle) = stored.split_once('\n')?;
    let states: Vec<(PathBuf, Option<State>)> = serde_json::from_str(states).ok()?;
    let is_current = states.iter().all(|(path, state)| state_of(path) == *state);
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
    let states: Vec<_> = watched.map(|path| (path.clone(), state_of(&path))).collect();
    if states.iter().flat_map(|(_, state)| state).any(|state| state.changed + CLOCK_TICK >= started) {
        return Ok(());
    }
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(&[serde_json::to_vec(&states)?.as_slice(), b"\n", bundle].concat())?;
    staged.persist(folder.join(FILE))?;
    Ok(())
}
