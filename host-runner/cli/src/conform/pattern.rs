//! Matching what happened against what a case expects, and showing the difference.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use similar::TextDiff;

/// Longer strings are shown by their start and digest.
const MAX_SHOWN_CHARS: usize = 400;

pub fn matches(pattern: &Value, actual: &Value) -> bool {
    settle(pattern, actual) == *actual
}

/// A unified diff from `pattern` to `actual`, unless they match.
pub fn difference(pattern: &Value, actual: &Value) -> Option<String> {
    let settled = settle(pattern, actual);
    (settled != *actual).then(|| {
        let [expected, actual] = [&settled, actual].map(|value| format!("{:#}\n", shortened(value)));
        TextDiff::from_lines(&expected, &actual).unified_diff().context_radius(6).to_string()
    })
}

/// The pattern with each part that matches replaced by what it matched, so that only faults differ.
fn settle(pattern: &Value, actual: &Value) -> Value {
    match (pattern, actual) {
        (Value::Object(wanted), _) if holds(wanted, actual) => actual.clone(),
        (Value::Object(wanted), Value::Object(found)) => {
            if let Some(Value::Object(some)) = wanted.get("$has") {
                let all = found.clone().into_iter().chain(some.clone());
                return settle(&Value::Object(all.collect()), actual);
            }
            let shared = found.iter().filter_map(|(key, value)| Some((key, settle(wanted.get(key)?, value))));
            let missing = wanted.iter().filter(|(key, _)| !found.contains_key(*key));
            let members = shared.chain(missing.map(|(key, value)| (key, value.clone())));
            Value::Object(members.map(|(key, value)| (key.clone(), value)).collect())
        }
        (Value::Array(wanted), Value::Array(found)) => {
            let found = found.iter().map(Some).chain(std::iter::repeat(None));
            let item = |(wanted, found): (&Value, Option<&Value>)| {
                found.map_or_else(|| wanted.clone(), |found| settle(wanted, found))
            };
            wanted.iter().zip(found).map(item).collect()
        }
        // Languages differ on whether to write 2.0 or 2. An expected integer has to keep its digits.
        (Value::Number(wanted), Value::Number(found))
            if wanted.is_f64() && wanted.as_f64() == found.as_f64() =>
        {
            actual.clone()
        }
        _ => pattern.clone(),
    }
}

/// Whether `wanted` is an operator, other than `$has`, that `actual` satisfies.
fn holds(wanted: &Map<String, Value>, actual: &Value) -> bool {
    let Some((operator, operand)) = wanted.iter().next().filter(|_| wanted.len() == 1) else { return false };
    match (operator.as_str(), operand, actual) {
        ("$contains", Value::Array(parts), Value::String(text)) => {
            parts.iter().all(|part| part.as_str().is_some_and(|part| text.contains(part)))
        }
        ("$oneOf", Value::Array(choices), _) => choices.iter().any(|choice| matches(choice, actual)),
        ("$above", Value::Number(bound), Value::Number(number)) => number.as_f64() > bound.as_f64(),
        _ => false,
    }
}

fn shortened(value: &Value) -> Value {
    match value {
        Value::String(text) if text.chars().count() > MAX_SHOWN_CHARS => {
            let start: String = text.chars().take(MAX_SHOWN_CHARS).collect();
            let digest = hex::encode(Sha256::digest(text));
            format!("{start}... ({} bytes, SHA-256 {digest:.12})", text.len()).into()
        }
        Value::Array(items) => items.iter().map(shortened).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key, shortened(value))).collect(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_accepts_and_rejects() {
        for (pattern, good, bad) in [
            (json!({"a": 1, "b": 2}), json!({"b": 2, "a": 1}), json!({"a": 1, "b": 2, "c": 3})),
            (json!({"a": null}), json!({"a": null}), json!({})),
            (json!([1]), json!([1]), json!([1, 2])),
            (json!([1, null]), json!([1, null]), json!([1])),
            (json!(2.0), json!(2), json!("2")),
            (
                json!(9_007_199_254_740_993_u64),
                json!(9_007_199_254_740_993_u64),
                json!(9_007_199_254_740_992.0),
            ),
            (json!({"$contains": ["a", "b"]}), json!("ba"), json!("a")),
            (json!({"$oneOf": [1, {"$above": 5}]}), json!(6), json!(5)),
            (json!({"$has": {"a": null}}), json!({"a": null, "b": 1}), json!({"b": 1})),
        ] {
            assert_eq!(difference(&pattern, &good), None);
            assert!(difference(&pattern, &bad).is_some(), "{pattern} matched {bad}");
        }
    }

    #[test]
    fn a_diff_shows_only_the_fault_even_at_the_end_of_a_long_string() {
        let long = "x".repeat(10_000);
        let pattern = json!({"fine": {"$contains": ["a"]}, "text": format!("{long}1")});
        let diff = difference(&pattern, &json!({"fine": "cat", "text": format!("{long}2")})).unwrap();
        assert!(diff.contains("\n   \"fine\": \"cat\"") && diff.contains("\n-  \"text\""), "{diff}");
        assert!(diff.len() < 1500);
    }
}
