//! JSON trees that keep every digit. An integer beyond 64 bits is held as `{"$digits": "..."}`.

use anyhow::Result;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

const DIGITS: &str = "$digits";

/// `Value` rounds a long integer, so each level is split while it is still text.
pub fn parse(text: &str) -> Result<Value> {
    let rounded: Value = serde_json::from_str(text)?;
    if !has_float(&rounded) {
        return Ok(rounded);
    }
    Ok(match rounded {
        Value::Array(_) => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items.into_iter().map(|item| parse(item.get())).collect::<Result<_>>()?
        }
        Value::Object(mut members) => {
            let texts: std::collections::HashMap<String, &RawValue> = serde_json::from_str(text)?;
            for (key, member) in texts {
                members.insert(key, parse(member.get())?);
            }
            members.into()
        }
        _ if text.contains(['.', 'e', 'E']) => rounded,
        _ => json!({DIGITS: text.trim()}),
    })
}

fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(members) => members.values().any(has_float),
        _ => value.is_f64(),
    }
}

/// Compact JSON, with long integers as numbers again.
pub fn text(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(",");
    match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(text).collect())),
        Value::Object(members) => digits(members).map(str::to_owned).unwrap_or_else(|| {
            let member = |(key, value): (&String, &Value)| format!("{}:{}", json!(key), text(value));
            format!("{{{}}}", joined(members.iter().map(member).collect()))
        }),
        _ => value.to_string(),
    }
}

fn digits(members: &Map<String, Value>) -> Option<&str> {
    members.get(DIGITS)?.as_str()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn digits_and_order_survive(integer in "-?[1-9][0-9]{0,40}", key: String) {
            let key = serde_json::json!(format!("k{key}"));
            let json = format!(r#"{{"z":[{integer},0.5],{key}:{{"n":{integer}}},"a":"1.0"}}"#);
            prop_assert_eq!(super::text(&super::parse(&json).unwrap()), json);
        }
    }
}
