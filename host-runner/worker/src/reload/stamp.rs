//! Telling whether a file has changed, without reading it.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A summary of a file's metadata, which differs after any change to the file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    bytes: u64,
    /// The inode's change time, which unlike the modification time no tool can set back.
    pub changed: SystemTime,
}

impl From<std::fs::Metadata> for FileStamp {
    fn from(file: std::fs::Metadata) -> Self {
        let since_epoch = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Self { inode: file.ino(), bytes: file.len(), changed: SystemTime::UNIX_EPOCH + since_epoch }
    }
}
