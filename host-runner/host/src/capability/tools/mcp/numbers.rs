//! rmcp holds JSON as values, in which an integer beyond 64 bits becomes a float. No digit may change unseen.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use rmcp::model::{CallToolResult, JsonObject};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::text::brief;

/// A JSON string, or a number.
static TOKEN: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|[-0-9][-+.0-9eE]*"#));

/// Refuses arguments that would reach the server changed.
pub(super) fn parse_arguments(json: &str) -> Result<JsonObject, String> {
    let arguments: JsonObject =
        serde_json::from_str(json).map_err(|error| format!("bad tool arguments: {error}"))?;
    if arguments.values().any(may_be_rounded) {
        let tokens = TOKEN.as_ref().map_err(ToString::to_string)?.find_iter(json);
        if let Some(integer) = tokens.map(|token| token.as_str()).find(|token| would_change(token)) {
            return Err(format!(
                "the integer {} is too large for an MCP call; pass it as a string",
                brief(integer)
            ));
        }
    }
    Ok(arguments)
}

/// A server repeats its structured content as text, so digits lost from the first can come from the second.
pub(super) fn exact_structured_content(result: &CallToolResult) -> Option<&str> {
    let value = result.structured_content.as_ref().filter(|value| may_be_rounded(value))?;
    let mut texts = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()));
    texts.find(|text| serde_json::from_str::<Value>(text).is_ok_and(|repeated| repeated == *value))
}

/// The JSON of `result`, with `exact` in place of its structured content.
pub(super) fn result_text(result: &CallToolResult, exact: Option<&str>) -> serde_json::Result<String> {
    let json = serde_json::to_string(result)?;
    let Some(exact) = exact else { return Ok(json) };
    let mut members: BTreeMap<&str, &RawValue> = serde_json::from_str(&json)?;
    members.insert("structuredContent", serde_json::from_str(exact)?);
    serde_json::to_string(&members)
}

fn may_be_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= i64::MAX as f64)
        }
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(members) => members.values().any(may_be_rounded),
        _ => false,
    }
}

fn would_change(token: &str) -> bool {
    let is_integer = token.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let fits = token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok();
    is_integer && !fits && token.parse::<f64>().is_ok_and(|float| float.to_string() != token)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn numbers_that_fit_and_digits_in_strings_pass(signed: i64, unsigned: u64, digits: u128, float in 1e19..1e300) {
            let json = format!(r#"{{"a":[{signed},{unsigned},{float:e},{float}],"b":"\"{digits}"}}"#);
            prop_assert_eq!(&parse_arguments(&json).unwrap()["a"][1], unsigned);
        }

        #[test]
        fn an_integer_that_would_be_rounded_is_refused(digits in "-?[1-9][0-9]{20,40}1") {
            let json = format!(r#"{{"a":"\\","b":[{digits}]}}"#);
            prop_assert!(parse_arguments(&json).unwrap_err().contains(&digits));
        }
    }

    #[test]
    fn structured_content_keeps_the_digits_of_its_text() {
        let data = r#"{"n":123456789012345678901234567891}"#;
        let reply =
            format!(r#"{{"content":[{{"type":"text","text":{data:?}}}],"structuredContent":{data}}}"#);
        let result = serde_json::from_str(&reply).unwrap();
        assert_eq!(result_text(&result, exact_structured_content(&result)).unwrap(), reply);
    }
}
