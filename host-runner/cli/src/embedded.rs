//! The folders that the binary carries: the SDKs, their builders and the WIT.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::Dir;

/// Every file in the folder, without what tools leave beside sources.
pub fn files<'a>(folder: &'a Dir<'a>) -> Vec<&'a include_dir::File<'a>> {
    let is_litter =
        |inner: &Dir<'_>| ["__pycache__", "node_modules"].iter().any(|name| inner.path().ends_with(name));
    folder.files().chain(folder.dirs().filter(|inner| !is_litter(inner)).flat_map(files)).collect()
}

/// Writes the folder into `target`.
pub fn unpack(folder: &Dir<'_>, target: &Path) -> Result<()> {
    for file in files(folder) {
        let path = target.join(file.path().strip_prefix(folder.path())?);
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        fs::write(&path, file.contents()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
