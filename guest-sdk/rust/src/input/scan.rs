//! Finds the JSON objects in a prompt. `docs/capabilities/context.md` has the rule, which every SDK follows.

const WHITESPACE: [char; 4] = [' ', '\t', '\r', '\n'];

pub(super) struct Span<'a> {
    pub(super) text: &'a str,
    /// How deep its objects and arrays nest.
    pub(super) depth: usize,
}

/// The outermost balanced `{...}` spans of `text` that open like a JSON object with members, from the
/// left. They may still be broken.
///
/// The time is linear. A walk that fails marks each brace that it left open, and no walk starts from a
/// marked one. A later walk can start inside one of its strings, but then has strings and the rest
/// swapped for good, so two failing walks at most cross any position.
pub(super) fn object_spans(text: &str) -> impl Iterator<Item = Span<'_>> {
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
                Ok((end, depth)) => {
                    from = end;
                    return Some(Span { text: text.get(start..end)?, depth });
                }
                Err(still_open) => {
                    unclosed.resize(text.len(), false);
                    for brace in still_open {
                        if let Some(mark) = unclosed.get_mut(brace) {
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
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start_matches(WHITESPACE).starts_with('"'))
}

/// Where the span that opens at `start` ends and its depth, or the braces still open where it turned into prose.
fn span_end(text: &[u8], start: usize) -> Result<(usize, usize), Vec<usize>> {
    let mut still_open = Vec::new();
    let (mut at, mut arrays, mut depth) = (start, 0_usize, 0);
    while let Some(byte) = text.get(at) {
        match byte {
            b'{' => {
                still_open.push(at);
                depth = depth.max(still_open.len() + arrays);
            }
            b'[' => {
                arrays += 1;
                depth = depth.max(still_open.len() + arrays);
            }
            b']' => arrays = arrays.saturating_sub(1),
            b'}' if still_open.len() == 1 => return Ok((at + 1, depth)),
            b'}' => drop(still_open.pop()),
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
    Err(still_open)
}

/// The quote that closes the string at `start`, unless the opening one was a stray.
pub(super) fn closing_quote(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += text.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n'))?;
        match text.get(at)? {
            b'"' => {
                let may_follow =
                    matches!(text.get(at + 1)?, b',' | b':' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n');
                return may_follow.then_some(at);
            }
            b'\\' if text.get(at + 1) != Some(&b'\n') => at += 2,
            _ => return None,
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
        object_spans(text).map(|span| span.text).collect()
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
                if start >= from && has_members(&text[start..]) && let Ok((end, _)) = span_end(text.as_bytes(), start) {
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
