//! Chooses the object that a typed handler is given.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde_json::Value;

use super::{Input, config_of, scan};
use crate::json::{self, Members};
use crate::{Error, Result};

pub(crate) fn find<T: DeserializeOwned + JsonSchema>(input: &Input, prompt: &str) -> Result<T> {
    let defaults = serde_json::from_str::<T>("{}").ok();
    let fields = LazyCell::new(field_names::<T>);
    let mut nearest: Option<(usize, &str, &str)> = None;
    for (place, text) in candidates(input, prompt) {
        // A type that needs no field fits any object, so there the object has to name one.
        let related = || defaults.is_none() || fields.is_empty() || likeness(text, &fields) > 0;
        if related()
            && let Ok(value) = serde_json::from_str(text)
        {
            return Ok(value);
        }
        let score = likeness(text, &fields);
        if nearest.is_none_or(|(best, ..)| score > best) {
            nearest = Some((score, place, text));
        }
    }
    match (nearest, defaults) {
        (None, Some(defaults)) => Ok(defaults),
        (Some((0, ..)), Some(defaults)) if !fields.is_empty() => Ok(defaults),
        (Some((_, place, text)), _) => {
            json::decode(text, format_args!("no input fits {}: the nearest, {place},", T::schema_name()))
        }
        (None, None) => Err(Error::decode(format!(
            "no input fits {}: the input and the prompt hold no JSON object with its fields ({})",
            T::schema_name(),
            Vec::from_iter(fields.iter().cloned()).join(", "),
        ))),
    }
}

/// Each object that might be the input, in order, with where it was found.
fn candidates<'a>(input: &'a Input, prompt: &'a str) -> impl Iterator<Item = (&'static str, &'a str)> {
    let raw = input.raw().text();
    let config = config_of(&Members::of(raw));
    let documents = config.into_iter().flat_map(|config| Members::of(config).0);
    let from_prompt = scan::objects(prompt).flat_map(|object| {
        let wrapped = std::iter::once_with(|| config_of(&Members::of(object))).flatten();
        std::iter::once(object).chain(wrapped).map(|text| ("an object in the prompt", text))
    });
    (config.map(|text| ("input.config", text)).into_iter())
        .chain(documents.map(|(_, text)| ("an object in input.config", text)))
        .chain([("the input", raw)])
        .chain(from_prompt)
        .filter(|(_, text)| scan::has_members(text))
}

/// How many of `fields` the object has. Broken JSON is judged by its quoted words, so that a typo in
/// the real input is reported instead of passed over.
fn likeness(text: &str, fields: &BTreeSet<String>) -> usize {
    match serde_json::from_str::<Members>(text) {
        Ok(members) => members.0.iter().filter(|(key, _)| fields.contains(key)).count(),
        Err(_) => text.split('"').filter(|word| fields.contains(*word)).count(),
    }
}

/// The keys that `T` reads. Serde lists them, aliases included, for a plain struct; for an enum or a
/// struct with flattened parts only the schema does.
fn field_names<T: DeserializeOwned + JsonSchema>() -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    drop(T::deserialize(StructFields(&mut names)));
    if names.is_empty() {
        schema_properties(&json::schema_of::<T>(false), &mut names);
    }
    names
}

fn schema_properties(schema: &Value, names: &mut BTreeSet<String>) {
    names.extend(
        schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|p| p.keys().cloned()),
    );
    let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
    branches.flatten().for_each(|branch| schema_properties(branch, names));
}

/// A deserializer that only notes which fields a struct asks for.
struct StructFields<'a>(&'a mut BTreeSet<String>);

impl<'de> Deserializer<'de> for StructFields<'_> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> serde_json::Result<V::Value> {
        Err(Self::Error::custom("no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        self.0.extend(fields.iter().map(|field| (*field).to_owned()));
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
