//! Stderr, for a person. Nothing reaches it unescaped.

mod progress;
pub mod spinner;
pub mod stderr;

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::progress::RunProgress;

static LOGS_JSON: AtomicBool = AtomicBool::new(false);

/// From now on stderr is for a program: lines go through the log, with no colour or spinner.
pub fn switch_to_json() {
    LOGS_JSON.store(true, Ordering::Relaxed);
    console::set_colors_enabled_stderr(false);
}

/// Whether every line on stderr must be JSON.
pub fn logs_json() -> bool {
    LOGS_JSON.load(Ordering::Relaxed)
}

/// Text with the characters that could steer a terminal, or reorder what it shows, spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        // JSON's form, so that JSON stays valid.
        let _ = if steers(c) { write!(shown, "\\u{:04x}", u32::from(c)) } else { shown.write_char(c) };
    }
    Cow::Owned(shown)
}

/// Writes a line to stderr. Its later lines are indented, so that a guest's text cannot pass for the host's.
pub fn line(prefix: impl std::fmt::Display, text: &str) {
    if logs_json() {
        return tracing::info!("{prefix}{text}");
    }
    let line = format!("{prefix}{}\n", printable(text.trim_end()).replace('\n', "\n  "));
    spinner::around(|| stderr::write(&line, |message| format!("warning: {message}\n")));
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\rb\u{9b}\u{202e}\r\n\té"), "a\\u001b[2J\\u000db\\u009b\\u202e\n\té");
    }
}
