//! The part of JSON Schema that Anthropic's structured output enforces.

use serde_json::{Map, Value};

const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// Keywords that give a value a shape which the API cannot follow.
const BEYOND_REACH: [&str; 7] = [
    "prefixItems",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "if",
    "$dynamicRef",
    "$recursiveRef",
];

/// `schema` as the API takes it, or `None` if that would keep the model from giving what the schema asks for.
///
/// Objects are closed, and constraints that the API refuses move into descriptions; the host checks them all afterwards.
/// The API itself refuses recursion and schemas past its size limits.
pub(super) fn enforceable(schema: &Value) -> Option<Value> {
    let schema = schema.as_object()?;
    let has = |keyword: &str| schema.contains_key(keyword);
    let is_a = |kind: &str| {
        schema.get("type").is_some_and(|types| {
            types == kind || types.as_array().is_some_and(|types| types.contains(&kind.into()))
        })
    };
    let shapes =
        [has("type") || has("enum") || has("const"), has("$ref"), has("anyOf"), has("oneOf"), has("allOf")];
    if shapes.iter().filter(|&&present| present).count() != 1
        || BEYOND_REACH.into_iter().any(has)
        || (is_a("array") && !has("items"))
    {
        return None;
    }

    let (mut kept, mut described) = (Map::new(), Map::new());
    for (keyword, value) in schema {
        let (keyword, value) = match keyword.as_str() {
            "$schema" | "$id" | "$comment" | "additionalProperties" => continue,
            "properties" | "$defs" | "definitions" => {
                let members = value
                    .as_object()?
                    .iter()
                    .map(|(name, member)| Some((name.clone(), enforceable(member)?)));
                (keyword.as_str(), members.collect::<Option<Value>>()?)
            }
            "anyOf" | "oneOf" => {
                ("anyOf", value.as_array()?.iter().map(enforceable).collect::<Option<Value>>()?)
            }
            "allOf" => match value.as_array()?.as_slice() {
                [only] => ("allOf", vec![enforceable(only)?].into()),
                _ => return None,
            },
            "items" => ("items", enforceable(value)?),
            "type" | "enum" | "const" | "required" | "$ref" | "title" | "description" => {
                (keyword.as_str(), value.clone())
            }
            "format" if FORMATS.iter().any(|format| value == format) => ("format", value.clone()),
            "minItems" if value == 0 || value == 1 => ("minItems", value.clone()),
            _ => {
                described.insert(keyword.clone(), value.clone());
                continue;
            }
        };
        kept.insert(keyword.to_owned(), value);
    }
    if is_a("object") {
        if !names_every_key(schema) {
            return None;
        }
        kept.insert("additionalProperties".to_owned(), false.into());
    }
    if !described.is_empty() {
        let description = format!(
            "{} {}",
            kept.get("description").and_then(Value::as_str).unwrap_or_default(),
            Value::from(described)
        );
        kept.insert("description".to_owned(), description.trim_start().into());
    }
    Some(kept.into())
}

/// Whether closing an object loses nothing. A closed map could only ever be `{}`.
fn names_every_key(schema: &Map<String, Value>) -> bool {
    let properties =
        schema.get("properties").and_then(Value::as_object).filter(|properties| !properties.is_empty());
    let is_named = |name: &Value| {
        properties.zip(name.as_str()).is_some_and(|(properties, name)| properties.contains_key(name))
    };
    let closed =
        schema.get("additionalProperties").map_or(properties.is_some(), |additional| additional == false);
    closed && schema.get("required").and_then(Value::as_array).into_iter().flatten().all(is_named)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refused_constraints_become_descriptions_and_property_names_are_left_alone() {
        let schema = json!({"type": "object", "properties": {
            "minimum": {"type": "integer", "format": "uint8", "minimum": 0, "description": "Age."},
            "oneOf": {"oneOf": [{"const": {"minimum": 1}}, {"type": "string", "format": "date"}]},
        }});
        let expected = json!({"type": "object", "additionalProperties": false, "properties": {
            "minimum": {"type": "integer", "description": r#"Age. {"format":"uint8","minimum":0}"#},
            "oneOf": {"anyOf": [{"const": {"minimum": 1}}, {"type": "string", "format": "date"}]},
        }});
        assert_eq!(enforceable(&schema), Some(expected));
    }

    #[test]
    fn a_shape_that_would_lose_data_is_not_enforced() {
        for open in [
            json!({}),
            json!(true),
            json!({"type": ["object", "null"]}),
            json!({"type": "object", "additionalProperties": {"type": "integer"}}),
            json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["b"]}),
            json!({"type": "object", "properties": {"a": {"type": "string"}}, "oneOf": [{"required": ["a"]}]}),
            json!({"type": "array", "prefixItems": [{"type": "string"}]}),
        ] {
            assert_eq!(enforceable(&json!({"type": "array", "items": open})), None, "{open}");
        }
    }
}
