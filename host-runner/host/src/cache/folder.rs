//! The cache's folders, each made once however many processes want it, and never dropped while one uses it.
//!
//! Whoever makes or removes `NAME` holds `NAME.lock`. `NAME/.complete` appears last and holds the folder's size. Its
//! time is the last use, and each user has a shared lock on it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::{CacheDir, Item, bytes_on_disk};
use crate::{Failure, FailureKind};

const FOLDERS: &str = "build";
const MARK: &str = ".complete";

/// A complete folder in the cache. It stays there for as long as this lives.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _in_use: File,
}

impl Folder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Records its size, which the cache does not measure again by itself.
    pub fn measure(&self) -> io::Result<()> {
        record_size(&self.path)
    }

    fn open(path: &Path) -> Option<Self> {
        let mark = File::open(path.join(MARK)).ok()?;
        mark.lock_shared().ok().filter(|()| is_linked(&mark))?;
        // A cache that is read-only is never trimmed either.
        let _ = mark.set_modified(SystemTime::now());
        Some(Self { path: path.to_owned(), _in_use: mark })
    }
}

impl CacheDir {
    /// The folder `name`, which `make` fills the first time. It blocks while someone else does that.
    ///
    /// The folder is filled in place, since tools record their own paths.
    pub fn folder<E: From<Failure>>(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<Folder, E> {
        let root = self.path.join(FOLDERS);
        let path = root.join(name);
        if let Some(folder) = Folder::open(&path) {
            return Ok(folder);
        }
        let unwritable = |error: io::Error| {
            let message =
                format!("cannot write to the cache in {}: {error}; set ISLET_CACHE_DIR", root.display());
            Failure::new(FailureKind::Config, message)
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root).map_err(unwritable)?;
        let making = lock(&path, File::lock).map_err(unwritable)?;
        if let Some(folder) = Folder::open(&path) {
            return Ok(folder);
        }
        remove_tree(&path).and_then(|()| fs::create_dir(&path)).map_err(unwritable)?;
        make(&path).inspect_err(|_| drop(remove_locked(&path)))?;
        record_size(&path).map_err(unwritable)?;
        let folder = Folder::open(&path).ok_or_else(|| unwritable(ErrorKind::NotFound.into()))?;
        drop(making);
        self.trim();
        Ok(folder)
    }
}

/// A lock on a file that was removed meanwhile keeps nobody out.
fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|file| file.nlink() > 0)
}

fn lock(folder: &Path, take: fn(&File) -> io::Result<()>) -> io::Result<File> {
    loop {
        let file = File::create(folder.with_added_extension("lock"))?;
        take(&file)?;
        if is_linked(&file) {
            return Ok(file);
        }
    }
}

fn size_of(folder: &Path) -> u64 {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .flat_map(|file| file.metadata())
        .map(|it| bytes_on_disk(&it))
        .sum()
}

fn record_size(folder: &Path) -> io::Result<()> {
    fs::write(folder.join(MARK), size_of(folder).to_string())
}

fn remove_tree(folder: &Path) -> io::Result<()> {
    fs::remove_dir_all(folder)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn remove_locked(folder: &Path) -> io::Result<()> {
    remove_tree(folder).and_then(|()| fs::remove_file(folder.with_added_extension("lock")))
}

/// Fails if the folder is being made or used.
pub(super) fn remove(folder: &Path) -> io::Result<()> {
    let _making = lock(folder, |file| Ok(file.try_lock()?))?;
    if let Ok(mark) = File::open(folder.join(MARK)) {
        mark.try_lock()?;
        // First, so that a folder which is left half removed is not taken for complete.
        fs::remove_file(folder.join(MARK))?;
    }
    remove_locked(folder)
}

pub(super) fn items(cache_dir: &Path) -> impl Iterator<Item = Item> {
    let entries = fs::read_dir(cache_dir.join(FOLDERS)).into_iter().flatten().flatten();
    // `build` is a common name, and ISLET_CACHE_DIR may be any folder. Only ours have a lock beside them.
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && entry.path().with_added_extension("lock").is_file()
    };
    entries.filter(is_ours).map(|entry| {
        let (path, mark) = (entry.path(), entry.path().join(MARK));
        let recorded = fs::read_to_string(&mark).ok().and_then(|size| size.parse().ok());
        Item {
            name: Some(entry.file_name().to_string_lossy().into_owned()),
            bytes: recorded.unwrap_or_else(|| size_of(&path)),
            // What a killed build left behind goes first.
            last_used: mark.metadata().and_then(|mark| mark.modified()).unwrap_or(SystemTime::UNIX_EPOCH),
            path,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Size;

    const FILLING: usize = 100 << 10;

    fn fill(cache: &CacheDir, name: &str) -> Folder {
        let fill = |path: &Path| -> Result<(), Failure> {
            fs::write(path.join("file"), vec![1; FILLING]).unwrap();
            Ok(())
        };
        cache.folder(name, fill).unwrap()
    }

    fn names(cache: &CacheDir) -> Vec<String> {
        let mut names: Vec<_> = cache.items().into_iter().filter_map(|item| item.name).collect();
        names.sort();
        names
    }

    fn cache_for(folders: u64, path: &Path) -> CacheDir {
        CacheDir { path: path.to_owned(), limit: Size((2 * folders + 1) * FILLING as u64 / 2) }
    }

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache_for(2, root.path());
        for name in ["a", "b", "a", "c"] {
            fill(&cache, name);
        }
        assert_eq!(names(&cache), ["a", "c"]);
    }

    #[test]
    fn a_folder_in_use_outlasts_the_limit_and_clearing() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache_for(0, root.path());
        let held = fill(&cache, "a");
        fill(&cache, "b");
        assert_eq!(cache.clear().len(), 1);
        assert!(held.path().join("file").exists());
        drop(held);
        assert!(cache.clear().is_empty());
        assert_eq!(fs::read_dir(root.path().join(FOLDERS)).unwrap().count(), 0);
    }

    #[test]
    fn a_failure_leaves_nothing_and_a_strangers_folder_stays() {
        let root = tempfile::tempdir().unwrap();
        let cache = cache_for(0, root.path());
        assert!(cache.folder("a", |_| Err(Failure::new(FailureKind::Config, "no"))).is_err());
        fs::create_dir(root.path().join("build/theirs")).unwrap();
        cache.clear();
        let left: Vec<_> = fs::read_dir(root.path().join(FOLDERS)).unwrap().flatten().collect();
        assert_eq!(left.iter().map(fs::DirEntry::file_name).collect::<Vec<_>>(), ["theirs"]);
    }
}
