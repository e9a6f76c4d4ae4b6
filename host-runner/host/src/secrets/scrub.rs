//! Removes credentials from whatever a service sends back.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::bytes::{Captures, Regex, RegexBuilder};

/// Finds each value literally or in base64, either of them with percent or JSON escapes.
#[derive(Default)]
pub(crate) struct Scrubber {
    /// Names and values, longest value first, so that one inside another leaves no remainder.
    values: Vec<(String, String)>,
    /// Compiled on first use. `None` if that failed, and then everything counts as a match.
    pattern: OnceLock<Option<Regex>>,
}

impl Scrubber {
    pub fn new(values: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self { values, pattern: OnceLock::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn replace<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.values.is_empty() || bytes.is_empty() {
            return Cow::Borrowed(bytes);
        }
        let compile = || {
            let groups: Vec<_> =
                self.values.iter().map(|(_, value)| format!("({})", forms_of(value.as_bytes()))).collect();
            RegexBuilder::new(&groups.join("|")).unicode(false).size_limit(1 << 28).build().ok()
        };
        let Some(pattern) = self.pattern.get_or_init(compile) else { return Cow::Borrowed(b"[redacted]") };
        if !pattern.is_match(bytes) {
            return Cow::Borrowed(bytes);
        }
        pattern.replace_all(bytes, |captures: &Captures<'_>| {
            let found = self.values.iter().zip(captures.iter().skip(1)).find(|(_, group)| group.is_some());
            format!("[redacted:{}]", found.map_or("", |((name, _), _)| name))
        })
    }

    pub fn finds_in(&self, text: &str) -> bool {
        *self.replace(text.as_bytes()) != *text.as_bytes()
    }

    pub fn clean_bytes(&self, bytes: &mut Vec<u8>) {
        let cleaned = self.replace(bytes);
        if !std::ptr::eq(&*cleaned, bytes.as_slice()) {
            *bytes = cleaned.into_owned();
        }
    }

    pub fn clean(&self, text: &mut String) {
        let cleaned = self.replace(text.as_bytes());
        if !std::ptr::eq(&*cleaned, text.as_bytes()) {
            *text = String::from_utf8_lossy(&cleaned).into_owned();
        }
    }

    /// How many bytes at the end of `bytes` could be the start of a value, so that a stream must hold them back.
    pub fn undecided_tail(&self, bytes: &[u8]) -> usize {
        let longest_start = |value: &str| {
            let mut starts = (1..value.len()).rev().filter_map(|end| value.as_bytes().get(..end));
            starts.find(|start| bytes.ends_with(start)).map_or(0, <[u8]>::len)
        };
        self.values.iter().map(|(_, value)| longest_start(value)).max().unwrap_or(0)
    }
}

fn forms_of(value: &[u8]) -> String {
    let literal = value.iter().map(|&byte| escaped(&[byte], true)).collect();
    // Inside a longer text, the value may start at any of three offsets within a base64 group.
    let encoded = (0..3).map(|offset| {
        let text = BASE64_STANDARD_NO_PAD.encode([&vec![0; offset], value].concat());
        // The characters at each end also hold bits of the neighbours.
        let certain = text.bytes().take((offset + value.len()) * 8 / 6).skip((offset * 8).div_ceil(6));
        let either_alphabet = |byte| match byte {
            b'+' => escaped(b"+-", false),
            b'/' => escaped(b"/_", false),
            _ => char::from(byte).to_string(),
        };
        certain.map(either_alphabet).collect::<String>()
    });
    std::iter::once(literal).chain(encoded).collect::<Vec<_>>().join("|")
}

/// A pattern for any of `bytes`, as itself or escaped once or twice.
fn escaped(bytes: &[u8], in_literal: bool) -> String {
    let mut pattern = String::new();
    for &byte in bytes {
        let _ = write!(pattern, r"|\x{byte:02x}|%(?:25)?(?i:{byte:02x})");
        if !byte.is_ascii_alphanumeric() {
            let _ = write!(pattern, r"|\\{{1,3}}(?:\x{byte:02x}|u00(?i:{byte:02x}))");
        }
        pattern.push_str(match byte {
            b' ' if in_literal => r"|\+",
            b'\n' => r"|\\{1,2}n",
            _ => "",
        });
    }
    format!("(?:{})", &pattern[1..])
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn cleaned(value: &str, text: &str) -> String {
        let mut text = text.to_owned();
        Scrubber::new([("K".to_owned(), value.to_owned())]).clean(&mut text);
        text
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..crate::seeded() })]

        #[test]
        fn every_echo_is_removed(value in "[!-~][ -~é]{8,20}", before in "[a-z:]{0,5}", after in "[a-z]{0,4}") {
            let scrubber = Scrubber::new([("K".to_owned(), value.clone())]);
            let whole = format!("{before}{value}{after}");
            let percent = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            for mut echo in [
                whole.clone(),
                percent(&whole),
                url::form_urlencoded::byte_serialize(whole.as_bytes()).collect(),
                serde_json::to_string(&whole).unwrap().replace('/', "\\/"),
                BASE64_STANDARD.encode(&whole),
                BASE64_URL_SAFE.encode(&whole),
                percent(&BASE64_STANDARD.encode(&whole)),
            ] {
                scrubber.clean(&mut echo);
                prop_assert!(echo.contains("[redacted:K]") && !echo.contains(&value), "{}", echo);
            }
        }
    }

    #[test]
    fn other_text_is_untouched() {
        assert_eq!(cleaned("hunter2!", "hunter2 and hunter2!, é"), "hunter2 and [redacted:K], é");
    }

    #[test]
    fn a_stream_holds_back_only_a_possible_start() {
        let scrubber = Scrubber::new([("K".to_owned(), "sk-secret".to_owned())]);
        assert_eq!(["a sk-se", "a sk-x", ""].map(|text| scrubber.undecided_tail(text.as_bytes())), [5, 0, 0]);
    }
}
