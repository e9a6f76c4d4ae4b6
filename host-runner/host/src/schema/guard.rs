//! Rewrites a schema of any draft as a flat one of draft 2020-12, in which every subschema is behind a meter.
//!
//! Only known keywords are carried over, and references are resolved here, so the validator never sees a URL.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::keywords::REQUIRED;
use super::meter::METER;
use super::pattern::Patterns;
use crate::text::brief;

const MAX_SUBSCHEMAS: usize = 10_000;

/// A reference can point into any part of the schema, and so have that part copied once more.
const MAX_COPIED_BYTES: usize = 2 << 20;

/// Subschemas that `unevaluatedProperties` and `unevaluatedItems` look into, which the validator compiles again.
const MAX_REVISITS: usize = 2_000;

/// The validator compiles nested subschemas on the stack, and those behind references from a queue.
const MAX_INLINE_DEPTH: usize = 4;

const ASSERTIONS: [&str; 17] = [
    "type",
    "enum",
    "const",
    "required",
    "multipleOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
];

/// Keywords whose subschemas apply to the same value as their parent.
const IN_PLACE: [&str; 10] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "dependentRequired",
    "dependencies",
];
const ON_CHILDREN: [&str; 10] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
];

/// Keywords whose subschemas are the members of an object.
const BY_NAME: [&str; 7] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependentRequired",
    "dependencies",
    "$defs",
    "definitions",
];

/// A subschema, and the nearest one around it with an `$id`, where its JSON pointers start.
#[derive(Clone, Copy)]
struct Place<'a> {
    schema: &'a Value,
    resource: &'a Value,
}

impl<'a> Place<'a> {
    fn enter(self, schema: &'a Value) -> Self {
        let is_resource = schema.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#'));
        Self { schema, resource: if is_resource { schema } else { self.resource } }
    }

    fn children(self, keywords: &[&str]) -> Vec<Self> {
        let mut children = Vec::new();
        for &keyword in keywords {
            match self.schema.get(keyword) {
                Some(Value::Object(members)) if BY_NAME.contains(&keyword) => {
                    children.extend(members.values())
                }
                Some(Value::Array(items)) => children.extend(items),
                single => children.extend(single),
            }
        }
        children.into_iter().map(|child| self.enter(child)).collect()
    }
}

#[derive(Default)]
struct Rewriter<'a> {
    /// By `$id`, and by `#` and anchor.
    named: HashMap<String, Place<'a>>,
    /// What goes in `$defs`, under its index.
    definitions: Vec<Place<'a>>,
    indexes: HashMap<*const Value, usize>,
    /// Before draft 2019-09, keywords beside `$ref` do not count.
    lone_references: bool,
    subschemas: usize,
    copied_bytes: usize,
    revisits: usize,
    patterns: Patterns<'a>,
}

/// The error says why the schema is unusable.
pub(super) fn guarded(schema: &Value) -> Result<Value, String> {
    let root = Place { schema, resource: schema };
    let lone_references =
        schema.get("$schema").and_then(Value::as_str).is_some_and(|draft| draft.contains("/draft-0"));
    let mut rewriter = Rewriter { named: names(root), lone_references, ..Rewriter::default() };
    let mut guarded = rewriter.define(root);
    let mut definitions = Map::new();
    while let Some(&place) = rewriter.definitions.get(definitions.len()) {
        definitions.insert(definitions.len().to_string(), rewriter.rewrite(place, 0)?);
    }
    guarded.insert("$defs".to_owned(), definitions.into());
    Ok(guarded.into())
}

fn names(root: Place<'_>) -> HashMap<String, Place<'_>> {
    let keywords = [&IN_PLACE[..], &ON_CHILDREN, &["$defs", "definitions"]].concat();
    let (mut named, mut pending) = (HashMap::new(), vec![root]);
    while let Some(place) = pending.pop() {
        let text = |keyword| place.schema.get(keyword).and_then(Value::as_str);
        named.extend(text("$id").map(|id| (id.trim_end_matches('#').to_owned(), place)));
        named.extend(text("$anchor").map(|anchor| (format!("#{anchor}"), place)));
        pending.extend(place.children(&keywords));
    }
    named
}

impl<'a> Rewriter<'a> {
    fn define(&mut self, place: Place<'a>) -> Map<String, Value> {
        let index = *self.indexes.entry(place.schema).or_insert_with(|| {
            self.definitions.push(place);
            self.definitions.len() - 1
        });
        Map::from_iter([("$ref".to_owned(), format!("#/$defs/{index}").into())])
    }

    fn target(&self, from: Place<'a>) -> Result<Option<Place<'a>>, String> {
        let Some(reference) = from.schema.get("$ref") else { return Ok(None) };
        let reference = reference.as_str().ok_or("it has a $ref that is not a string")?;
        let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let resource = if document.is_empty() {
            Some(from.resource)
        } else {
            self.named.get(document).map(|place| place.schema)
        };
        let resource = resource
            .ok_or_else(|| format!("it may not refer to another document, as {:?} does", brief(reference)))?;
        let target = match resource.pointer(&percent_decode_str(fragment).decode_utf8_lossy()) {
            Some(schema) => Some(Place { schema, resource }.enter(schema)),
            None => self.named.get(&format!("#{fragment}")).copied(),
        };
        target.map(Some).ok_or_else(|| format!("it refers to {:?}, which it does not hold", brief(reference)))
    }

    fn rewrite(&mut self, place: Place<'a>, depth: usize) -> Result<Value, String> {
        self.subschemas += 1;
        if self.subschemas > MAX_SUBSCHEMAS {
            return Err(format!("it has more than {MAX_SUBSCHEMAS} subschemas"));
        }
        let keywords = match place.schema {
            Value::Object(_) if depth > MAX_INLINE_DEPTH => return Ok(self.define(place).into()),
            Value::Object(keywords) => keywords,
            Value::Bool(_) => return Ok(behind_meter(Map::new(), place.schema.clone())),
            other => return Err(format!("it has {} where a schema belongs", brief(&other.to_string()))),
        };
        let mut kept = self.target(place)?.map(|target| self.define(target)).unwrap_or_default();
        let mut meter = Map::new();
        if kept.is_empty() || !self.lone_references {
            for (keyword, value) in keywords {
                self.rewrite_keyword(place, keyword, value, depth, &mut kept, &mut meter)?;
            }
        }
        modernise(&mut kept);
        Ok(behind_meter(meter, kept.into()))
    }

    fn rewrite_keyword(
        &mut self,
        place: Place<'a>,
        keyword: &'a str,
        value: &'a Value,
        depth: usize,
        kept: &mut Map<String, Value>,
        meter: &mut Map<String, Value>,
    ) -> Result<(), String> {
        match (keyword, value) {
            ("$dynamicRef" | "$recursiveRef", _) => {
                return Err(format!("it uses {keyword}, which is not supported; use $ref"));
            }
            ("unevaluatedProperties" | "unevaluatedItems", _) => self.count_revisits(place)?,
            ("pattern", Value::String(pattern)) => {
                drop(meter.insert("string".to_owned(), self.patterns.admit([pattern])?.into()))
            }
            ("patternProperties", Value::Object(members)) => {
                drop(meter.insert("keys".to_owned(), self.patterns.admit(members.keys())?.into()))
            }
            _ => {}
        }
        if ASSERTIONS.contains(&keyword) || matches!(keyword, "format" | "dependencies" | "dependentRequired")
        {
            self.copied_bytes += value.to_string().len();
            if self.copied_bytes > MAX_COPIED_BYTES {
                return Err("it is too large once its references are resolved".to_owned());
            }
        }
        let mut child = |schema| self.rewrite(place.enter(schema), depth + 1);
        let rewritten = match (keyword, value) {
            ("uniqueItems", Value::Bool(true)) | ("pattern", Value::String(_)) => value.clone(),
            // To check this format is to compile the reply as a pattern.
            ("format", _) if value != "regex" => value.clone(),
            // Bare, these give one fault that names the surplus.
            ("additionalProperties" | "unevaluatedProperties" | "unevaluatedItems", Value::Bool(_)) => {
                value.clone()
            }
            _ if ASSERTIONS.contains(&keyword) => value.clone(),
            _ if !IN_PLACE.contains(&keyword) && !ON_CHILDREN.contains(&keyword) => return Ok(()),
            (_, Value::Object(members)) if BY_NAME.contains(&keyword) => {
                let mut member = |value: &'a Value| match value {
                    Value::Array(_) if keyword.starts_with("depend") => {
                        Ok(behind_meter(Map::new(), Value::from_iter([(REQUIRED, value.clone())])))
                    }
                    _ => child(value),
                };
                members
                    .iter()
                    .map(|(name, value)| Ok((name.as_str(), member(value)?)))
                    .collect::<Result<_, String>>()?
            }
            (_, Value::Array(items)) => items.iter().map(child).collect::<Result<_, _>>()?,
            _ => child(value)?,
        };
        let keyword = match keyword {
            "required" => REQUIRED,
            "dependentRequired" => "dependencies",
            other => other,
        };
        match kept.insert(keyword.to_owned(), rewritten) {
            Some(_) => {
                Err("it has dependentRequired beside dependencies, which is its older name".to_owned())
            }
            None => Ok(()),
        }
    }

    fn count_revisits(&mut self, place: Place<'a>) -> Result<(), String> {
        let mut pending = vec![place];
        while let Some(place) = pending.pop() {
            self.revisits += 1;
            if self.revisits > MAX_REVISITS {
                return Err(format!(
                    "it combines more than {MAX_REVISITS} subschemas under unevaluatedProperties or unevaluatedItems"
                ));
            }
            pending.extend(place.children(&IN_PLACE).into_iter().chain(self.target(place)?));
        }
        Ok(())
    }
}

fn behind_meter(limits: Map<String, Value>, schema: Value) -> Value {
    Value::from_iter([("if", Value::from_iter([(METER, limits)])), ("then", schema)])
}

/// Respells what older drafts say differently.
fn modernise(keywords: &mut Map<String, Value>) {
    let additional_items = keywords.remove("additionalItems");
    if keywords.get("items").is_some_and(Value::is_array) {
        let tuple = keywords.insert("items".to_owned(), additional_items.unwrap_or(json!(true)));
        keywords.extend(tuple.map(|tuple| ("prefixItems".to_owned(), tuple)));
    }
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = keywords.get(exclusive) {
            keywords.remove(exclusive);
            let bound = if is_exclusive { keywords.remove(inclusive) } else { None };
            keywords.extend(bound.map(|bound| (exclusive.to_owned(), bound)));
        }
    }
}
