//! Compiled code, kept between launches. The cache is only ever a shortcut: any fault in it means compiling again.
//!
//! `code/DIGEST` holds compiled code under its own digest, so damage shows. `index/DIGEST-ENGINE` names the
//! code for a component, and its time is the last use. If that code is only the component's memory, the name of the
//! index for the rest follows. `digests/STAMP` remembers a file's digest by its inode and times, because hashing
//! a large component would take longer than the rest of a launch. `metadata/DIGEST-RELEASE` spares a launch the
//! instance that would give it, and holds its own digest before its JSON.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, Mode, OFlags, openat};
use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::{CacheDir, Item, bytes_on_disk};
use crate::world;

/// A file changed this recently could change again without its times showing it.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// Until then, a temporary file is one that somebody is about to put in place.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);

/// Raise it when an entry that an earlier release wrote must no longer be taken, as when a check is added.
const LAYOUT: u32 = 2;
const ROOT: &str = "compiled";
const DIGEST_LENGTH: usize = 64;

/// What Wasmtime compiles, and can map from a file.
pub(crate) trait Compiled: Sized {
    fn to_bytes(&self) -> wasmtime::Result<Vec<u8>>;

    /// # Safety
    ///
    /// The file must hold what `to_bytes` gave, and must not change.
    #[allow(unsafe_code)]
    unsafe fn map(engine: &Engine, path: String) -> wasmtime::Result<Self>;
}

macro_rules! compiled {
    ($($kind:ty),*) => {$(
        impl Compiled for $kind {
            fn to_bytes(&self) -> wasmtime::Result<Vec<u8>> {
                self.serialize()
            }

            #[allow(unsafe_code)]
            unsafe fn map(engine: &Engine, path: String) -> wasmtime::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Self::deserialize_file(engine, path) }
            }
        }
    )*};
}

compiled!(Component, Module);

/// An entry of the index.
pub(crate) struct Indexed {
    pub code: String,
    pub shared: Option<String>,
}

impl Indexed {
    fn read(file: &File) -> Option<Self> {
        let digests = io::read_to_string(file.take(2 * DIGEST_LENGTH as u64)).ok()?;
        let (code, shared) = digests.split_at_checked(DIGEST_LENGTH)?;
        let is_whole =
            digests.bytes().all(|byte| byte.is_ascii_hexdigit()) && shared.len() % DIGEST_LENGTH == 0;
        is_whole
            .then(|| Self { code: code.to_owned(), shared: (!shared.is_empty()).then(|| shared.to_owned()) })
    }
}

pub(crate) fn digest_of(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) struct Cache {
    dir: CacheDir,
    root: PathBuf,
    engine_key: u64,
    user: u32,
}

impl Cache {
    pub fn new(dir: CacheDir, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        (LAYOUT, engine.precompile_compatibility_hash()).hash(&mut hasher);
        Self {
            root: dir.path().join(ROOT),
            dir,
            engine_key: hasher.finish(),
            user: rustix::process::geteuid().as_raw(),
        }
    }

    /// Compiled code runs with the host's rights, so only this user may have been able to write it, or to
    /// rename or link it into place.
    fn open_own(&self, folder: impl AsFd, name: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::empty())?);
        let stood = file.metadata()?;
        if stood.uid() != self.user || stood.mode() & 0o022 != 0 {
            return Err(io::Error::other(format!("other users can change {}", self.root.display())));
        }
        Ok(file)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let root = self.open_own(CWD, &self.root)?;
        name.split('/').try_fold(root, |folder, name| self.open_own(folder, name.as_ref()))
    }

    /// Makes one of the cache's folders, unless someone else has.
    fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let (path, mut builder) = (self.root.join(name), fs::DirBuilder::new());
        builder.recursive(true).mode(0o700).create(&self.root)?;
        self.open_own(CWD, &self.root)?;
        builder.create(&path)?;
        self.open(name).map(|_| path)
    }

    fn read_digest(&self, name: &str) -> Option<String> {
        Some(Indexed::read(&self.open(name).ok()?)?.code)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let folder = self.folder(name.split_once('/').map_or(name, |(folder, _)| folder))?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        Ok(file.persist(self.root.join(name))?)
    }

    fn stamp(file: &Metadata) -> String {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        format!(
            "digests/{}-{}-{}-{}.{}-{}.{}",
            file.dev(),
            file.ino(),
            file.len(),
            modified.0,
            modified.1,
            changed.0,
            changed.1
        )
    }

    pub fn known_digest(&self, file: &Metadata) -> Option<String> {
        self.read_digest(&Self::stamp(file))
    }

    /// `file` is how the file stood before it was read.
    pub fn remember_digest(&self, file: &Metadata, digest: &str) {
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        if file.is_file() && changed.elapsed().is_ok_and(|age| age > SETTLING_TIME) {
            let _ = self.write(&Self::stamp(file), digest.as_bytes());
        }
    }

    fn index(&self, digest: &str) -> String {
        format!("index/{digest}-{:016x}", self.engine_key)
    }

    /// Counts as a use.
    pub fn look_up(&self, digest: &str) -> Option<Indexed> {
        let file = self.open(&self.index(digest)).ok()?;
        // A cache that is read-only is never trimmed either.
        let _ = file.set_modified(SystemTime::now());
        Indexed::read(&file)
    }

    pub fn load<C: Compiled>(&self, engine: &Engine, code_digest: &str) -> Option<(C, CodeFile)> {
        let mut file = self.open(&format!("code/{code_digest}")).ok()?;
        let stood = file.metadata().ok()?;
        if self.known_digest(&stood).as_deref() != Some(code_digest) {
            let mut code = Vec::new();
            file.read_to_end(&mut code).ok().filter(|_| digest_of(&code) == code_digest)?;
            self.remember_digest(&stood, code_digest);
        }
        CodeFile(file).mapped(engine).ok()
    }

    /// Gives the code as mapped from its new file.
    pub fn store<C: Compiled>(
        &self,
        engine: &Engine,
        digest: &str,
        shared: Option<&str>,
        compiled: &C,
    ) -> wasmtime::Result<(C, CodeFile)> {
        let code = compiled.to_bytes()?;
        let code_digest = digest_of(&code);
        let file = self.write(&format!("code/{code_digest}"), &code)?;
        self.write(&self.index(digest), (code_digest + shared.unwrap_or_default()).as_bytes())?;
        CodeFile(file).mapped(engine)
    }

    pub fn trim(&self) {
        self.dir.trim();
    }

    fn metadata_name(digest: &str) -> String {
        format!("metadata/{digest}-{}", env!("CARGO_PKG_VERSION"))
    }

    pub fn load_metadata(&self, digest: &str) -> Option<world::Metadata> {
        let text = io::read_to_string(self.open(&Self::metadata_name(digest)).ok()?).ok()?;
        let (_, json) = text.split_once('\n').filter(|&(sum, json)| sum == digest_of(json.as_bytes()))?;
        serde_json::from_str(json).ok()
    }

    pub fn store_metadata(&self, digest: &str, metadata: &world::Metadata) -> io::Result<()> {
        let json = serde_json::to_string(metadata)?;
        self.write(&Self::metadata_name(digest), format!("{}\n{json}", digest_of(json.as_bytes())).as_bytes())
            .map(drop)
    }

    /// Each file of the cache in `cache_dir`. Code was last used when an index that names it was.
    pub(super) fn items(cache_dir: &Path) -> Vec<Item> {
        let (mut items, mut uses) = (Vec::new(), HashMap::<String, SystemTime>::new());
        for folder in ["index", "code", "digests", "metadata"] {
            let path = cache_dir.join(ROOT).join(folder);
            // A link would lead to files that are not the cache's to drop.
            let is_own = path.ancestors().take(2).all(|folder| !folder.is_symlink());
            for entry in fs::read_dir(path).into_iter().filter(|_| is_own).flatten().flatten() {
                let Some(file) = entry.metadata().ok().filter(Metadata::is_file) else { continue };
                let written = file.modified().unwrap_or(SystemTime::UNIX_EPOCH);
                let is_staged = entry.file_name().as_encoded_bytes().starts_with(b".");
                if is_staged && !written.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                    continue;
                }
                let last_used = match folder {
                    "index" => {
                        if let Some(indexed) = File::open(entry.path()).ok().as_ref().and_then(Indexed::read)
                        {
                            let used = uses.entry(indexed.code).or_insert(written);
                            *used = written.max(*used);
                        }
                        Some(written)
                    }
                    "code" => entry.file_name().to_str().and_then(|name| uses.get(name)).copied(),
                    _ => file.accessed().ok(),
                };
                let last_used = last_used.map_or(written, |used| used.max(written));
                items.push(Item { name: None, bytes: bytes_on_disk(&file), last_used, path: entry.path() });
            }
        }
        items
    }
}

/// A file that `store` has written or `load` has checked. It stays usable if the cache drops it.
pub(crate) struct CodeFile(File);

impl CodeFile {
    pub fn map<C: Compiled>(&self, engine: &Engine) -> wasmtime::Result<C> {
        // SAFETY: only this user can have written the file, and it holds what `store` wrote.
        // Files in the cache are replaced or removed, never changed in place, so the mapping stays valid.
        // Going by descriptor means that the file which was checked is the one which is loaded.
        #[allow(unsafe_code)]
        unsafe {
            C::map(engine, format!("/dev/fd/{}", self.0.as_raw_fd()))
        }
    }

    fn mapped<C: Compiled>(self, engine: &Engine) -> wasmtime::Result<(C, Self)> {
        Ok((self.map(engine)?, self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_spares_a_file_that_is_being_written_but_not_an_abandoned_one() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(CacheDir::new(folder.path().into()).unwrap(), &Engine::default());
        let stage = || tempfile::NamedTempFile::new_in(cache.folder("code").unwrap()).unwrap();
        let (current, abandoned) = (stage(), stage());
        abandoned.as_file().set_modified(SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
        cache.dir.clear();
        assert_eq!([current.path().exists(), abandoned.path().exists()], [true, false]);
    }

    #[test]
    fn another_users_cache_is_neither_read_nor_written() {
        let (folder, digest) = (tempfile::tempdir().unwrap(), digest_of(b""));
        let owners = Cache::new(CacheDir::new(folder.path().into()).unwrap(), &Engine::default());
        owners.write("index/a", digest.as_bytes()).unwrap();
        assert_eq!(owners.read_digest("index/a"), Some(digest));

        let strangers = Cache { user: owners.user + 1, ..owners };
        assert_eq!(strangers.read_digest("index/a"), None);
        assert!(strangers.write("index/b", b"").unwrap_err().to_string().contains("other users"));
    }
}
