//! Writing files that other processes may be reading.

use std::fs::Permissions;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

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

/// Replaces `path` with a file that only its owner can read. No reader sees half of it.
pub fn write_private(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    std::io::Write::write_all(&mut file, bytes)?;
    Ok(file.persist(path).map(drop)?)
}
