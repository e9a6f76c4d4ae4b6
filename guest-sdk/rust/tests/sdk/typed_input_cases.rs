//! The conformance cases for typed input, which every SDK's tests read.

use std::collections::BTreeMap;

use islet_sdk::prelude::*;

const TABLE: &str = include_str!("../../../../tests/conformance/cases/typed-input.json");

#[data]
struct Order {
    item: String,
    quantity: i64,
}

#[data]
#[serde(default)]
struct Options {
    limit: i64,
    sort: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { limit: 10, sort: "asc".into() }
    }
}

#[data]
#[serde(tag = "operation", rename_all = "lowercase")]
enum Operation {
    Add { a: i64, b: i64 },
    Negate { value: i64 },
}

fn spelled(text: &Value) -> String {
    match (&text["$join"], &text["$repeat"]) {
        (Value::Array(parts), _) => parts.iter().map(spelled).collect(),
        (_, Value::Array(operands)) => spelled(&operands[0]).repeat(operands[1].as_u64().unwrap() as usize),
        _ => text.as_str().unwrap().to_owned(),
    }
}

fn outcome(case: &Value) -> islet_sdk::Result<Value> {
    let ctx = Context::default().with_input(case.pointer("/context/input").cloned().unwrap_or(json!({})));
    let prompt = case.get("prompt").map(spelled).unwrap_or_default();
    Ok(match case["steps"][0]["read"].as_str().unwrap() {
        "order" => json!([(ctx.parse_input::<Order>(&prompt)?)]),
        "options" => json!([(ctx.parse_input::<Options>(&prompt)?)]),
        "operation" => json!([(ctx.parse_input::<Operation>(&prompt)?)]),
        "prices" => json!([(ctx.parse_input::<BTreeMap<String, f64>>(&prompt)?)]),
        other => panic!("there is no type {other}"),
    })
}

#[test]
fn every_case_passes() {
    let table: Value = serde_json::from_str(TABLE).unwrap();
    let failure = |case: &Value| {
        let (outcome, expect) = (outcome(case), &case["expect"]);
        let passes = match &outcome {
            Ok(data) => *data == expect["data"],
            Err(error) => expect["error"]["$contains"]
                .as_array()
                .is_some_and(|parts| parts.iter().all(|part| error.message().contains(&spelled(part)))),
        };
        (!passes).then(|| format!("{}: {outcome:?}", case["name"]))
    };
    let failures: Vec<_> = table["cases"].as_array().unwrap().iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}
