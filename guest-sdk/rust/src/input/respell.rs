//! Rewrites the JSON that Python and JavaScript read and Serde refuses. Lines keep their numbers.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::scan::closing_quote;
use crate::json;

/// Puts U+FFFD for each escaped half of a surrogate pair that stands alone, which a `String` cannot hold.
pub(super) fn lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE: usize = r"\ud800".len();
    let mut mended = Cow::Borrowed(text);
    if !text.contains(r"\u") {
        return mended;
    }
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + ESCAPE)?.strip_prefix(r"\u")?, 16).ok();
    let mut at = 0;
    while let Some(&byte) = text.as_bytes().get(at) {
        if byte != b'\\' {
            at += 1;
            continue;
        }
        at += match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + ESCAPE), Some(0xdc00..=0xdfff)) => 2 * ESCAPE,
            Some(0xd800..=0xdfff) => {
                mended.to_mut().replace_range(at..at + ESCAPE, r"\ufffd");
                ESCAPE
            }
            _ => 2,
        };
    }
    mended
}

/// The object with only the last of each repeated key, and with whole numbers such as `2.0` as integers.
/// `None` if it is not JSON, or has neither.
pub(super) fn for_serde(object: &str) -> Option<String> {
    if !json::is_valid(object) {
        return None;
    }
    let mut respelled = Vec::with_capacity(object.len());
    // Of each open object, its keys and where in `respelled` they start.
    let mut open: Vec<Vec<(String, usize)>> = Vec::new();
    let mut last_string = ("", 0);
    for token in tokens(object) {
        match token {
            "{" => open.push(Vec::new()),
            ":" => open.last_mut()?.push((serde_json::from_str(last_string.0).ok()?, last_string.1)),
            "}" => blank_overridden(open.pop()?, &mut respelled),
            _ if token.starts_with('"') => last_string = (token, respelled.len()),
            _ => {}
        }
        respelled.extend_from_slice(as_integer(token).as_deref().unwrap_or(token).as_bytes());
    }
    String::from_utf8(respelled).ok().filter(|respelled| respelled != object)
}

/// Splits valid JSON into strings, numbers and single characters.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match rest.as_bytes().first()? {
            b'"' => closing_quote(rest.as_bytes(), 0)? + 1,
            b'-' | b'0'..=b'9' => {
                rest.find(|symbol| !matches!(symbol, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'))?
            }
            _ => 1,
        };
        let token;
        (token, rest) = rest.split_at_checked(length)?;
        Some(token)
    })
}

/// Turns into white space each member whose key comes again.
fn blank_overridden(keys: Vec<(String, usize)>, text: &mut [u8]) {
    let (mut later, mut next_start) = (BTreeSet::new(), text.len());
    for (key, start) in keys.into_iter().rev() {
        if !later.insert(key) {
            let member = text.get_mut(start..next_start).unwrap_or_default();
            member.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
        }
        next_start = start;
    }
}

fn as_integer(token: &str) -> Option<String> {
    let is_float = token == "-0" || (!token.starts_with('"') && token.contains(['.', 'e', 'E']));
    let number: f64 = is_float.then(|| serde_json::from_str(token).ok())??;
    (number.fract() == 0.0 && number.abs() < u64::MAX as f64).then(|| (number as i128).to_string())
}
