//! Files that other processes read or write at the same time.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// How a file stands. It differs after any change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    bytes: u64,
    /// The inode's change time, which unlike the modification time no tool can set back.
    pub changed: SystemTime,
}

impl From<std::fs::Metadata> for Stamp {
    fn from(file: std::fs::Metadata) -> Self {
        let since_epoch = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Self { inode: file.ino(), bytes: file.len(), changed: SystemTime::UNIX_EPOCH + since_epoch }
    }
}

/// Puts `content` in place in one step, so that nobody reads half of it. The umask applies to `mode`.
pub fn replace(target: &Path, mut content: impl Read, mode: u32) -> io::Result<()> {
    let target = std::path::absolute(target)?;
    let folder = target.parent().unwrap_or(&target);
    std::fs::create_dir_all(folder)?;
    let mut staged =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    io::copy(&mut content, staged.as_file_mut())?;
    staged.persist(&target)?;
    Ok(())
}
