//! Other people's text, made fit for a message.

use std::error::Error;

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

/// The text of a file without the byte order mark that some editors add.
pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The same text with `\n` for each line ending, so that a value of several lines is alike however it was saved.
pub(crate) fn with_plain_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
