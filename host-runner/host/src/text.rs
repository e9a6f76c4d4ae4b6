//! Other people's text: read as they saved it, and made fit for a message.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The start of `text`, so that a guest cannot make a message as large as its input.
pub(crate) fn brief(text: &str) -> String {
    cut(text, 200)
}

/// At most `max_bytes` of `text`, with a mark where it was cut.
pub(crate) fn cut(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// An error with its causes, since libraries often keep the useful part in the innermost.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<_> =
        std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}

const BOM: &str = "\u{feff}";

/// The text of a file without the byte order mark that some editors add.
pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix(BOM).unwrap_or(text)
}

pub(crate) fn bytes_without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes)
}

/// All of a file, or `None` if it is longer than `max_bytes`.
pub(crate) fn read_at_most(path: &Path, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= max_bytes).then_some(bytes))
}

/// The same text with `\n` for each line ending, so that a value of several lines is alike however it was saved.
pub(crate) fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Such as `1 tool` or `2 tools`.
pub(crate) fn counted(count: u64, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

/// Such as `5 B` or `1.50 KiB`.
pub(crate) fn byte_count(bytes: usize) -> String {
    format!("{:.2}", bytesize::ByteSize(bytes as u64).display().iec())
}
