//! Journals as JSON Lines.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Entry, FORMAT_VERSION, Header, Input, JournalSink, rewind};
use crate::text::{brief, bytes_without_bom, read_at_most};
use crate::{Failure, FailureKind, Outcome, RunRequest};

const MAX_FILE_BYTES: u64 = 1 << 30;

/// A journal that has been read back.
#[derive(Debug, Clone)]
pub struct Recording {
    /// The first line.
    pub header: Header,
    /// The rest.
    pub entries: Vec<Entry<'static>>,
}

impl Recording {
    /// Reads a file that [`RecordingFile`] wrote.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let in_file = |fault: &dyn std::fmt::Display| {
            Failure::new(FailureKind::Input, format!("{}: {fault}", path.display()))
        };
        let bytes = read_at_most(path, MAX_FILE_BYTES).map_err(|error| in_file(&error))?;
        let bytes = bytes.ok_or_else(|| in_file(&"a recording is at most 1 GiB"))?;
        Self::parse(&bytes).map_err(|failure| in_file(&failure))
    }

    /// Reads JSON Lines. A last line that a kill cut short is left out.
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        let unreadable = |message: String| Failure::new(FailureKind::Input, message);
        let mut lines = bytes_without_bom(bytes)
            .split_inclusive(|&byte| byte == b'\n')
            .zip(1..)
            .filter(|(line, _)| !line.trim_ascii().is_empty());
        let header = parse_header(lines.next().map_or(&[], |(line, _)| line)).map_err(unreadable)?;
        let mut entries = Vec::new();
        for (line, number) in lines {
            match serde_json::from_slice(line) {
                Ok(Entry::IsletJournal(_)) => {
                    return Err(unreadable(format!("line {number} starts a second recording")));
                }
                Ok(entry) => entries.push(entry),
                Err(_) if !line.ends_with(b"\n") => break,
                Err(error) => {
                    return Err(unreadable(format!(
                        "line {number} is damaged: {}",
                        brief(&error.to_string())
                    )));
                }
            }
        }
        Ok(Self { header, entries: rewind::resolve(entries) })
    }

    /// The JSON Lines that [`parse`](Self::parse) reads.
    pub fn to_lines(&self) -> Result<Vec<u8>, Failure> {
        let mut lines = Entry::IsletJournal(Box::new(self.header.clone())).to_line()?;
        for entry in &self.entries {
            lines.append(&mut entry.to_line()?);
        }
        Ok(lines)
    }

    /// Makes the journal of a durable run into a recording that replays, by adding its request and outcome.
    pub fn of_durable_run(mut self, request: RunRequest, outcome: Option<Outcome>) -> Result<Self, Failure> {
        let mut requested = request.context.unwrap_or_default();
        let offered = requested.take_env()?.into_iter().collect();
        let variables = self.header.variables.take().unwrap_or(offered);
        let context = requested.into_context(variables, self.header.start_time()?)?;
        self.header.input = Some(Box::new(Input { prompt: request.prompt, context }));
        let at = self.entries.iter().filter_map(Entry::at).max().unwrap_or(0);
        self.entries.extend(outcome.map(|outcome| Entry::End { at, outcome: Cow::Owned(outcome) }));
        Ok(self)
    }
}

fn parse_header(line: &[u8]) -> Result<Header, String> {
    #[derive(Deserialize)]
    struct First<T> {
        islet_journal: T,
    }
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let first: First<Versioned> = serde_json::from_slice(line)
        .map_err(|error| {
        let cause = match std::str::from_utf8(line) {
            Ok(text) if text.trim_end().contains('\r') => "its lines end in CR alone".to_owned(),
            Ok(_) => brief(&error.to_string()),
            Err(_) => "it is not UTF-8 text".to_owned(),
        };
        format!("this is not a recording, or its first line is damaged: {cause}; make one with `islet run --record`")
    })?;
    match first.islet_journal.version {
        1..=FORMAT_VERSION => match serde_json::from_slice::<First<Header>>(line) {
            Ok(first) => Ok(first.islet_journal),
            Err(error) => Err(format!("the first line is damaged: {}", brief(&error.to_string()))),
        },
        version => Err(format!(
            "the recording has format {version}, and this release reads 1 to {FORMAT_VERSION}; upgrade Islet"
        )),
    }
}

/// Writes a journal to a file that only its owner can read, a whole line at a time.
pub struct RecordingFile {
    path: PathBuf,
    /// Made with the first entry, so that a run which never starts leaves an earlier recording alone.
    file: Mutex<Option<File>>,
    written: AtomicU64,
}

impl RecordingFile {
    /// Replaces `path` once the run starts.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), file: Mutex::new(None), written: AtomicU64::new(0) }
    }

    fn write(&self, line: &[u8]) -> std::io::Result<()> {
        if self.written.fetch_add(line.len() as u64, Ordering::Relaxed) + line.len() as u64 > MAX_FILE_BYTES {
            return Err(std::io::Error::other("a recording is at most 1 GiB"));
        }
        let mut slot = self.file.lock();
        let file = match &mut *slot {
            Some(file) => file,
            None => slot.insert(self.create()?),
        };
        file.write_all(line)
    }

    /// A new file, since others may already have an old one open or be allowed to read it.
    fn create(&self) -> std::io::Result<File> {
        if self.path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        let path = std::path::absolute(&self.path)?;
        Ok(tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?.persist(&path)?)
    }
}

impl JournalSink for RecordingFile {
    fn append(&self, entry: &Entry<'_>) -> Result<(), Failure> {
        let unwritable = |error| {
            Failure::new(FailureKind::Host, format!("cannot record to {}: {error}", self.path.display()))
        };
        self.write(&entry.to_line()?).map_err(unwritable)
    }

    fn flush(&self) -> BoxFuture<'static, Result<(), Failure>> {
        Box::pin(std::future::ready(Ok(())))
    }
}
