//! Chooses an agent's input. `docs/capabilities/context.md` has the rule, which every SDK follows.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};
use serde_json::Value;

use super::{Input, config_of, respell, scan};
use crate::json::{self, Members};
use crate::{Error, Result};

/// The most that `serde_json` reads.
const MAX_DEPTH: usize = 127;

#[derive(Clone, Copy)]
struct Candidate<'a> {
    place: &'static str,
    text: &'a str,
    too_deep: bool,
}

pub(crate) fn find<T: DeserializeOwned + JsonSchema>(input: &Input, prompt: &str) -> Result<T> {
    let raw = respell::lone_surrogates(input.raw().text());
    let prompt = respell::lone_surrogates(prompt);
    let defaults = serde_json::from_str::<T>("{}").ok();
    let fields = LazyCell::new(field_names::<T>);
    let (mut best, mut nearest) = (0, None);
    for candidate in candidates(&raw, &prompt) {
        let likeness = LazyCell::new(|| likeness(candidate, &fields));
        // Where the type needs a field, whatever fits has one, and counting them can wait.
        if !candidate.too_deep
            && (defaults.is_none() || *likeness > 0)
            && let Ok(value) = serde_json::from_str(candidate.text)
        {
            return Ok(value);
        }
        if *likeness == 0 {
            continue;
        }
        let respelled = if candidate.too_deep { None } else { respell::for_serde(candidate.text) };
        if let Some(value) = respelled.as_deref().and_then(|text| serde_json::from_str(text).ok()) {
            return Ok(value);
        }
        if *likeness > best {
            (best, nearest) = (*likeness, Some((candidate, respelled)));
        }
    }
    let name = T::schema_name();
    match nearest {
        Some((Candidate { place, too_deep: true, .. }, _)) => Err(Error::decode(format!(
            "no input fits {name}: the JSON of the nearest, {place}, is nested too deeply: the limit is {MAX_DEPTH} levels"
        ))),
        Some((Candidate { place, text, .. }, respelled)) => json::decode(
            respelled.as_deref().unwrap_or(text),
            format_args!("no input fits {name}: the nearest, {place},"),
        ),
        None => defaults.ok_or_else(|| {
            Error::decode(format!(
                "no input fits {name}: the input and the prompt hold no JSON object with its fields ({})",
                Vec::from_iter(fields.iter().cloned()).join(", "),
            ))
        }),
    }
}

/// Each object that might be the input, in order.
fn candidates<'a>(raw: &'a str, prompt: &'a str) -> impl Iterator<Item = Candidate<'a>> {
    let at = |place| move |text| Candidate { place, text, too_deep: false };
    let config = config_of(&Members::of(raw));
    let from_prompt = scan::object_spans(prompt).flat_map(move |scan::Span { text, depth }| {
        let in_prompt = at("an object in the prompt");
        let too_deep = depth > MAX_DEPTH;
        // Only an escape could disguise the key, and a search is far faster than a parse.
        let may_wrap = move |text: &&str| !too_deep && (text.contains("\"config\"") || text.contains('\\'));
        let wrapped = std::iter::once(text).filter(may_wrap).filter_map(|text| config_of(&Members::of(text)));
        std::iter::once(Candidate { too_deep, ..in_prompt(text) }).chain(wrapped.map(in_prompt))
    });
    (config.map(at("input.config")).into_iter())
        .chain(config.into_iter().flat_map(documents).map(at("an object in input.config")))
        .chain([at("the input")(raw)])
        .chain(from_prompt)
        .filter(|candidate| scan::has_members(candidate.text))
}

/// The values in `config`. JavaScript lists those that are named like an array's items first, and cannot
/// do otherwise. A repeated name has its first place and its last value.
fn documents(config: &str) -> impl Iterator<Item = &str> {
    let (mut places, mut ordered) = (BTreeMap::new(), BTreeMap::new());
    for (position, (name, text)) in Members::of(config).0.into_iter().enumerate() {
        let index = name.parse::<u32>().ok().filter(|index| index.to_string() == name).unwrap_or(u32::MAX);
        ordered.insert((index, *places.entry(name).or_insert(position)), text);
    }
    ordered.into_values()
}

/// How many of `fields` it has. Broken JSON is judged by its quoted words, so that a typo is reported.
fn likeness(candidate: Candidate<'_>, fields: &BTreeSet<String>) -> usize {
    if fields.is_empty() {
        return 1;
    }
    match serde_json::from_str::<Members>(candidate.text) {
        Ok(members) if !candidate.too_deep => {
            fields.iter().filter(|field| members.get(field).is_some()).count()
        }
        _ => fields.iter().filter(|field| candidate.text.contains(&format!("\"{field}\""))).count(),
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
