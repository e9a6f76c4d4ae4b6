//! Notices saves. It polls, which also works on the mounts of containers and virtual machines, and with editors
//! that replace a file to save it.
//!
//! Only source, settings and a build's known inputs count. So a log, an artifact or a tool's data that a run
//! writes into the folder cannot start the next run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use islet_worker::reload::FileStamp;
use walkdir::{DirEntry, WalkDir};

const SOURCE_EXTENSIONS: [&str; 11] =
    ["cjs", "js", "jsx", "mjs", "mts", "py", "rs", "toml", "ts", "tsx", "wit"];
const SETTINGS: [&str; 4] = ["package.json", "package-lock.json", "requirements.txt", "tsconfig.json"];
const INTERVAL: Duration = Duration::from_millis(50);
/// How long files must rest, since one save may be several writes, or several files.
const SETTLE: Duration = Duration::from_millis(25);
/// A large folder is scanned less often, so that watching takes at most about a tenth of a core.
const REST_PER_SCAN: u32 = 10;

fn stamp(path: &Path) -> Option<FileStamp> {
    path.metadata().ok().filter(|file| file.is_file()).map(FileStamp::from)
}

pub struct Watch {
    folder: PathBuf,
    /// Files that count wherever they lie, whether they exist or not.
    named: BTreeSet<PathBuf>,
    ignored: Option<PathBuf>,
    seen: BTreeMap<PathBuf, FileStamp>,
}

impl Watch {
    pub fn new(folder: &Path) -> Self {
        let folder = absolute(&Path::new(".").join(folder));
        let mut watch = Self { folder, named: BTreeSet::new(), ignored: None, seen: BTreeMap::new() };
        watch.seen = watch.scan();
        watch
    }

    pub fn add(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        for file in files.into_iter().map(|file| absolute(&file)) {
            if self.named.insert(file.clone())
                && let Some(stamp) = stamp(&file)
            {
                self.seen.entry(file).or_insert(stamp);
            }
        }
    }

    /// Adds what a build read, without installed packages and generated code.
    pub fn add_inputs(&mut self, mut files: Vec<PathBuf>) {
        let inside = |file: &PathBuf| {
            file.ancestors().take_while(|folder| !self.folder.starts_with(folder)).any(is_generated)
        };
        files.retain(|file| !inside(file));
        self.add(files);
    }

    /// Leaves out a folder that runs write to, in place of the last such folder.
    pub fn ignore(&mut self, folder: Option<&Path>) {
        self.ignored = folder.map(absolute).filter(|ignored| !self.folder.starts_with(ignored));
        if let Some(ignored) = &self.ignored {
            self.seen.retain(|file, _| !file.starts_with(ignored) || self.named.contains(file));
        }
    }

    /// Waits until a file differs from when this last returned, and names it. It is safe to cancel.
    pub async fn changed(&mut self) -> PathBuf {
        let mut last = None;
        loop {
            let started = Instant::now();
            let now = self.scan();
            let differs = |file: &&PathBuf| now.get(*file) != self.seen.get(*file);
            let Some(file) = now.keys().chain(self.seen.keys()).find(differs).cloned() else {
                tokio::time::sleep(INTERVAL.max(started.elapsed() * REST_PER_SCAN)).await;
                continue;
            };
            if last.as_ref() == Some(&now) {
                self.seen = now;
                return file.strip_prefix(&self.folder).unwrap_or(&file).to_owned();
            }
            last = Some(now);
            tokio::time::sleep(SETTLE).await;
        }
    }

    fn scan(&self) -> BTreeMap<PathBuf, FileStamp> {
        let is_wanted = |entry: &DirEntry| {
            let path = entry.path();
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let counts = if entry.file_type().is_dir() {
                !is_generated(path) && self.ignored.as_deref() != Some(path)
            } else {
                is_source(path)
            };
            entry.depth() == 0 || (counts && !is_hidden)
        };
        let found = WalkDir::new(&self.folder).follow_links(true).into_iter().filter_entry(is_wanted);
        let files = found.flatten().map(DirEntry::into_path).chain(self.named.iter().cloned());
        files.filter_map(|file| stamp(&file).map(|stamp| (file, stamp))).collect()
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn is_source(file: &Path) -> bool {
    file.extension().is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|known| extension == *known))
        || SETTINGS.iter().any(|name| file.ends_with(name))
}

/// Cargo and other tools tag their caches, and a Python environment has its settings file.
fn is_generated(folder: &Path) -> bool {
    ["__pycache__", "node_modules", "target"].iter().any(|name| folder.ends_with(name))
        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| folder.join(mark).exists())
}
