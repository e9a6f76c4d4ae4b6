//! The stored form: `ID/artifact.json` and `ID/content.EXT`. A guest chooses nothing of a path but the extension.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::MAX_PAYLOAD;
use crate::text::{brief, read_at_most, without_bom};

/// Version 1 has no `workspace`, so any caller may read it.
const FORMAT_VERSION: u32 = 2;
const RECORD: &str = "artifact.json";

pub(super) struct Draft {
    pub title: String,
    pub summary: String,
    pub mime_type: Option<String>,
    pub original_name: Option<String>,
    pub content: Vec<u8>,
}

/// An artifact as the tools show it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Artifact {
    id: String,
    #[serde(rename = "type")]
    kind: String,
    pub revision: u32,
    title: String,
    summary: String,
    data: Data,
    created_at: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "file", rename_all = "camelCase")]
struct Data {
    mime_type: String,
    size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_name: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    extension: String,
    workspace: Option<String>,
    artifact: Artifact,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub(super) struct Store {
    folder: PathBuf,
    workspace: String,
}

impl Store {
    pub fn new(folder: PathBuf, workspace: String) -> Self {
        Self { folder, workspace }
    }

    pub fn create(&self, draft: Draft) -> Result<Artifact, String> {
        let Draft { title, summary, mime_type, original_name, content } = draft;
        let extension = extension_for(original_name.as_deref(), mime_type.as_deref())
            .unwrap_or_else(|| if as_text(&content).is_some() { "txt" } else { "bin" })
            .to_owned();
        let mime_type =
            mime_type.unwrap_or_else(|| mime_guess::from_ext(&extension).first_or_octet_stream().to_string());
        let artifact = Artifact {
            id: Uuid::new_v4().to_string(),
            kind: "file".to_owned(),
            revision: 1,
            title,
            summary,
            data: Data { mime_type, size: content.len(), original_name },
            created_at: format!("{:.3}", jiff::Timestamp::now()),
        };
        let record =
            Record { version: FORMAT_VERSION, extension, workspace: Some(self.workspace.clone()), artifact };
        self.write(&record, &content)
            .map_err(|error| format!("cannot write to the artifacts folder: {}", error.kind()))?;
        Ok(record.artifact)
    }

    pub fn get(&self, id: &str) -> Result<(Artifact, Vec<u8>), String> {
        let folder = Uuid::try_parse(id)
            .ok()
            .map(|id| self.folder.join(id.to_string()))
            .filter(|folder| folder.exists());
        // Another workspace does not learn that the id exists.
        let unknown = || format!("there is no artifact with the id {:?}", brief(id));
        let unreadable = |error| format!("cannot read artifact {id}: {error}");
        let folder = folder.ok_or_else(unknown)?;
        let record = read_record(&folder).map_err(unreadable)?;
        if record.workspace.as_ref().is_some_and(|owner| *owner != self.workspace) {
            return Err(unknown());
        }
        let content = record.content_file().and_then(|name| read_bounded(&folder.join(name)));
        Ok((record.artifact, content.map_err(unreadable)?))
    }

    /// The artifact's folder appears whole or not at all.
    fn write(&self, record: &Record, content: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut staging =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(&self.folder)?;
        let json = serde_json::to_vec_pretty(record)?;
        for (name, bytes) in [(record.content_file()?.as_str(), content), (RECORD, &json)] {
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(staging.path().join(name))?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        fs::rename(&staging, self.folder.join(&record.artifact.id))?;
        staging.disable_cleanup(true);
        Ok(())
    }
}

impl Record {
    fn content_file(&self) -> io::Result<String> {
        is_extension(&self.extension)
            .then(|| format!("content.{}", self.extension))
            .ok_or_else(|| io::Error::other("its extension is not plain letters and digits"))
    }
}

fn read_record(folder: &Path) -> io::Result<Record> {
    let json = String::from_utf8(read_bounded(&folder.join(RECORD))?).map_err(io::Error::other)?;
    let Versioned { version } = serde_json::from_str(without_bom(&json))?;
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(io::Error::other(format!(
            "it has format version {version}, and this Islet reads 1 to {FORMAT_VERSION}"
        )));
    }
    Ok(serde_json::from_str(without_bom(&json))?)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(path, MAX_PAYLOAD as u64)?.ok_or_else(|| io::ErrorKind::FileTooLarge.into())
}

pub(super) fn as_text(content: &[u8]) -> Option<&str> {
    str::from_utf8(content).ok().filter(|text| !text.contains('\0'))
}

/// The extension that lets a person open the file with the right program.
fn extension_for<'a>(name: Option<&'a str>, mime_type: Option<&'a str>) -> Option<&'a str> {
    let named = name.and_then(|name| name.rsplit_once('.')).map(|(_, extension)| extension);
    let usual = || {
        let essence = mime_type?.split(';').next()?.trim();
        let known = mime_guess::get_mime_extensions_str(essence)?;
        // The list is alphabetical, so its first for plain text is `asm`.
        let preferred = ["txt", "md", "bin", essence.rsplit('/').next()?];
        preferred.into_iter().find(|extension| known.contains(extension)).or(known.first().copied())
    };
    named.filter(|text| is_extension(text)).or_else(|| usual().filter(|text| is_extension(text)))
}

fn is_extension(text: &str) -> bool {
    (1..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_or_type_puts_a_separator_in_the_path(name in r"[a./\\\x00é]{0,12}", mime in r"(text|\*|\.\.)/(plain|\*|[a./]{0,6})") {
            let extension = extension_for(Some(&name), Some(&mime)).unwrap_or("bin");
            prop_assert!(!extension.contains(['/', '\\', '.', '\0']), "{}", extension);
        }
    }

    #[test]
    fn common_types_get_their_usual_extension() {
        let types =
            ["text/plain; charset=utf-8", "text/markdown", "text/html", "application/json", "image/svg+xml"];
        assert_eq!(
            types.map(|mime| extension_for(None, Some(mime)).unwrap()),
            ["txt", "md", "html", "json", "svg"]
        );
    }
}
