//! Compiled code, kept between launches. The cache is only ever a shortcut: any fault in it means compiling again.
//!
//! `code/DIGEST` holds compiled code under its own digest, so damage shows. `index/DIGEST-ENGINE` names the
//! code for a component. `digests/STAMP` remembers a file's digest by its inode and times, because hashing
//! a large component would take longer than the rest of a launch. `metadata/DIGEST-RELEASE` spares a launch the
//! instance that would give it, and holds its own digest before its JSON.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, Mode, OFlags, openat};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

use crate::world;

/// A file changed this recently could change again without its times showing it.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// How long the cache keeps what is not used.
pub const CACHE_RETENTION: Duration = Duration::from_hours(30 * 24);

/// `ISLET_CACHE_DIR`, or else `islet` in the user's cache folder.
pub fn default_cache_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("ISLET_CACHE_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(dirs::cache_dir()?.join("islet"))).and_then(|dir| std::path::absolute(dir).ok())
}

pub(crate) fn digest_of(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) struct Cache {
    root: PathBuf,
    engine_key: u64,
    user: u32,
}

impl Cache {
    pub fn new(cache_dir: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            root: cache_dir.join("compiled"),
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
        let mut digest = [0; 64];
        self.open(name).ok()?.read_exact(&mut digest).ok()?;
        String::from_utf8(digest.to_vec())
            .ok()
            .filter(|digest| digest.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let folder = self.folder(name.split_once('/').map_or(name, |(folder, _)| folder))?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.persist(self.root.join(name))?;
        Ok(())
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

    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let code_digest = self.read_digest(&self.index(digest))?;
        let mut file = self.open(&format!("code/{code_digest}")).ok()?;
        let stood = file.metadata().ok()?;
        if self.known_digest(&stood).as_ref() != Some(&code_digest) {
            let mut code = Vec::new();
            file.read_to_end(&mut code).ok().filter(|_| digest_of(&code) == code_digest)?;
            self.remember_digest(&stood, &code_digest);
        }
        // SAFETY: only this user can have written the file, and its digest shows that it is what `store` wrote.
        // Files in the cache are replaced, never changed in place, so the mapping stays valid.
        // Going by descriptor means that the file which was checked is the one which is loaded.
        #[allow(unsafe_code)]
        unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", file.as_raw_fd())) }.ok()
    }

    pub fn store(&self, digest: &str, code: &[u8]) -> io::Result<()> {
        let code_digest = digest_of(code);
        self.write(&format!("code/{code_digest}"), code)?;
        self.write(&self.index(digest), code_digest.as_bytes())?;
        self.prune();
        Ok(())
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
    }

    fn prune(&self) {
        let files = ["code", "index", "digests", "metadata"]
            .into_iter()
            .flat_map(|folder| self.folder(folder).and_then(fs::read_dir))
            .flatten()
            .flatten();
        for file in files {
            let last_used = file.metadata().and_then(|file| Ok(file.accessed()?.max(file.modified()?)));
            if last_used.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > CACHE_RETENTION)) {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_users_cache_is_neither_read_nor_written() {
        let (folder, digest) = (tempfile::tempdir().unwrap(), digest_of(b""));
        let owners = Cache::new(folder.path(), &Engine::default());
        owners.write("index/a", digest.as_bytes()).unwrap();
        assert_eq!(owners.read_digest("index/a"), Some(digest));

        let strangers = Cache { user: owners.user + 1, ..owners };
        assert_eq!(strangers.read_digest("index/a"), None);
        assert!(strangers.write("index/b", b"").unwrap_err().to_string().contains("other users"));
    }
}
