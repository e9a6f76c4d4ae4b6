//! Finds the JSON objects in prose.

/// The outermost balanced `{...}` spans of `text` that open like a JSON object, from left to right.
///
/// Time is linear. A scan that fails rules out every brace that it left open, and a brace that it took
/// for part of a string starts a scan whose strings are exactly the gaps between the first one's. So no
/// byte is read by more than two scans that fail and one that succeeds.
pub(super) fn objects(text: &str) -> impl Iterator<Item = &str> {
    let mut unclosed = Vec::new();
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + text.get(from..)?.find('{')?;
            from = start + 1;
            if unclosed.get(start) == Some(&true)
                || !text.get(from..)?.trim_ascii_start().starts_with(['"', '}'])
            {
                continue;
            }
            match span_end(text.as_bytes(), start) {
                Ok(end) => {
                    from = end;
                    return text.get(start..end);
                }
                Err(open) => {
                    unclosed.resize(text.len(), false);
                    for at in open {
                        if let Some(mark) = unclosed.get_mut(at) {
                            *mark = true;
                        }
                    }
                }
            }
        }
    })
}

/// Where the span that opens at `start` ends, or the braces still open where it turned into prose.
fn span_end(text: &[u8], start: usize) -> Result<usize, Vec<usize>> {
    let mut open = Vec::new();
    let mut at = start;
    while let Some(byte) = text.get(at) {
        match byte {
            b'{' => open.push(at),
            b'}' if open.len() == 1 => return Ok(at + 1),
            b'}' => drop(open.pop()),
            b'"' => match closing_quote(text, at) {
                Some(end) => at = end,
                None => break,
            },
            // Stopping at a backtick keeps anything before a code fence from swallowing it.
            b'`' | b'\\' => break,
            _ => {}
        }
        at += 1;
    }
    Err(open)
}

/// The quote that closes the string at `start`, unless the opening one was a stray.
fn closing_quote(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        match text.get(at)? {
            b'"' => return b",:]} \t\r\n".contains(text.get(at + 1)?).then_some(at),
            b'\n' => return None,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}
