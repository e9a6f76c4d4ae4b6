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
            if unclosed.get(start) == Some(&true) || !has_members(text.get(start..)?) {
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

/// Whether `text` opens like a JSON object that is not empty.
pub(super) fn has_members(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|rest| rest.trim_ascii_start().starts_with('"'))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn found(text: &str) -> Vec<&str> {
        objects(text).collect()
    }

    /// An object whose strings are full of the characters that matter to the scan.
    fn object() -> impl Strategy<Value = Value> {
        let text = || {
            prop::collection::vec(prop::sample::select(&['{', '}', '"', '\\', '`', '\n', ':', 'é'][..]), 0..6)
        };
        let text = move || text().prop_map(String::from_iter);
        let members = move |value| {
            prop::collection::vec((text().prop_map(|key| format!("k{key}")), value), 1..4)
                .prop_map(Value::from_iter)
        };
        let leaf = prop_oneof![any::<i32>().prop_map(Value::from), text().prop_map(Value::from)];
        let value = leaf.prop_recursive(3, 12, 3, move |inner| {
            prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), members(inner)]
        });
        members(value.boxed())
    }

    fn prose(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat())
    }

    const ANYTHING: &[&str] = &["{", "}", "\"", "\\", "`", "\n", ":", ",", " ", "é", "{\"a\":", "{}"];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn objects_amid_plain_prose_are_found_in_order(
            parts in prop::collection::vec((prose(&["}", "\"", "\\", "`", "\n", "word "]), object()), 0..4),
        ) {
            let text: String = parts.iter().map(|(prose, object)| format!("{prose}{object:#}")).collect();
            let expected: Vec<_> = parts.iter().map(|(_, object)| format!("{object:#}")).collect();
            prop_assert_eq!(found(&text), expected);
        }

        #[test]
        fn stray_braces_and_quotes_hide_nothing(
            before in prose(&["{", "\"", "\\", "`", "\n", ":", " ", "word", "{\"a\":"]), object in object(),
        ) {
            let (text, object) = (format!("{before}{object}"), object.to_string());
            prop_assert_eq!(found(&text).pop(), Some(object.as_str()));
        }

        #[test]
        fn a_fenced_object_is_always_found(before in prose(ANYTHING), object in object(), after in prose(ANYTHING)) {
            let (text, object) = (format!("{before}```json\n{object}\n```{after}"), object.to_string());
            prop_assert!(found(&text).contains(&object.as_str()));
        }

        #[test]
        fn ruling_braces_out_changes_no_result(text in prose(ANYTHING)) {
            let (mut expected, mut from) = (Vec::new(), 0);
            for (start, _) in text.match_indices('{') {
                if start >= from && has_members(&text[start..]) && let Ok(end) = span_end(text.as_bytes(), start) {
                    expected.push(&text[start..end]);
                    from = end;
                }
            }
            prop_assert_eq!(found(&text), expected);
        }
    }

    #[test]
    fn braces_around_prose_hide_nothing_but_broken_json_stays_whole() {
        assert_eq!(found(r#"{see {"a":1} here} {"b":{"c":2},}"#), [r#"{"a":1}"#, r#"{"b":{"c":2},}"#]);
    }

    /// A quadratic scan of any of these would take hours.
    #[test]
    fn megabytes_of_unclosed_braces_hide_nothing() {
        for unit in ["{", "{\"", "{\"a\":", "{\"{\":", "{\"\\\"", "\" {\" "] {
            let text = unit.repeat((1 << 20) / unit.len()) + "{\"a\":1}";
            assert_eq!(found(&text), ["{\"a\":1}"], "after many of {unit}");
        }
    }
}
