//! Stand-ins for the keywords of which the library's version can be made to take quadratic time or memory in one step.

use std::collections::HashSet;

use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

/// What `required` is renamed to, since the library's other keywords read it under its own name.
pub(super) const REQUIRED: &str = "x-required";

/// `required` as one fault. The library gives one for each name, each with a copy of the object.
pub(super) struct Required(pub(super) Vec<String>);

impl Required {
    fn missing<'a>(&'a self, instance: &'a Value) -> impl Iterator<Item = &'a String> {
        self.0.iter().filter(|&name| instance.as_object().is_some_and(|members| !members.contains_key(name)))
    }
}

impl<'i> Keyword<'i> for Required {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        let missing: Vec<_> = self.missing(instance).take(20).collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(ValidationError::custom(format!("required properties are missing: {missing:?}")))
        }
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        self.missing(instance).next().is_none()
    }
}

/// `uniqueItems` in linear time. The library's hashes all nestings of empty arrays alike, and so compares every pair.
pub(super) struct UniqueItems;

impl<'i> Keyword<'i> for UniqueItems {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance)
            .then_some(())
            .ok_or_else(|| ValidationError::custom("the items must all differ"))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let mut seen = HashSet::new();
        instance.as_array().into_iter().flatten().all(|item| seen.insert(canonical(item).to_string()))
    }
}

/// The one spelling of all values that JSON Schema holds equal.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(members) => {
            let mut members: serde_json::Map<_, _> =
                members.iter().map(|(key, member)| (key.clone(), canonical(member))).collect();
            members.sort_keys();
            members.into()
        }
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0);
            whole
                .and_then(|float| serde_json::Number::from_i128(float as i128))
                .map_or_else(|| value.clone(), Value::Number)
        }
        _ => value.clone(),
    }
}
