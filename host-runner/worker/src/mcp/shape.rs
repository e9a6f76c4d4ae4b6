//! An agent's input and output in the shape that MCP wants, which is always an object.

use rmcp::model::JsonObject;
use serde_json::{Value, json};

/// An object schema, and where the agent's own value sits in an object that fits it.
pub struct Shape {
    pub schema: JsonObject,
    /// `None` if the value is the object itself.
    member: Option<&'static str>,
}

impl Shape {
    /// For an agent that takes plain text.
    pub fn prompt() -> Self {
        let text = [("type", "string"), ("description", "What to ask the agent")];
        Self::of(text.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect(), "prompt")
    }

    /// `schema` itself if it describes a plain object, and otherwise an object with it as `member`.
    pub fn of(mut schema: JsonObject, member: &'static str) -> Self {
        // MCP allows these at the top, but the model APIs behind its clients do not.
        let is_union = ["oneOf", "anyOf", "allOf", "enum", "not"].iter().any(|key| schema.contains_key(*key));
        if schema.get("type").is_some_and(|kind| kind == "object") && !is_union {
            return Self { schema, member: None };
        }
        let mut outer = JsonObject::new();
        // With an `$id`, a schema's references mean the same wherever it stands.
        if !schema.contains_key("$id") {
            rebase_references(&mut schema, member);
            outer.extend(
                ["$schema", "$defs", "definitions"]
                    .into_iter()
                    .filter_map(|key| schema.shift_remove_entry(key)),
            );
        }
        let wrapper = [
            ("type", json!("object")),
            ("properties", json!({member: schema})),
            ("required", json!([member])),
        ];
        outer.extend(wrapper.map(|(key, value)| (key.to_owned(), value)));
        Self { schema: outer, member: Some(member) }
    }

    /// The agent's value, from a tool's arguments.
    pub fn extract(&self, mut object: JsonObject) -> Result<Value, String> {
        match self.member {
            Some(member) => {
                object.remove(member).ok_or_else(|| format!("the argument `{member}` is missing"))
            }
            None => Ok(object.into()),
        }
    }

    /// A tool's structured content, from the agent's value.
    pub fn embed(&self, value: Value) -> Value {
        match self.member {
            Some(member) => Value::from_iter([(member, value)]),
            None => value,
        }
    }
}

/// Points references to where their targets are once the schema is a member. Definitions stay at the top.
fn rebase_references(schema: &mut JsonObject, member: &str) {
    let mut pending: Vec<_> = schema.iter_mut().map(|(key, value)| (key.as_str(), value)).collect();
    while let Some(entry) = pending.pop() {
        match entry {
            ("$ref", Value::String(target)) => {
                let is_definition = target.starts_with("#/$defs/") || target.starts_with("#/definitions/");
                if (target == "#" || target.starts_with("#/")) && !is_definition {
                    target.replace_range(..1, &format!("#/properties/{member}"));
                }
            }
            (_, Value::Object(members)) => {
                pending.extend(members.iter_mut().map(|(key, value)| (key.as_str(), value)))
            }
            (_, Value::Array(items)) => pending.extend(items.iter_mut().map(|item| ("", item))),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shaped(schema: Value) -> Value {
        Shape::of(serde_json::from_value(schema).unwrap(), "input").schema.into()
    }

    #[test]
    fn a_plain_object_keeps_its_schema() {
        let schema = json!({"type": "object", "properties": {"next": {"$ref": "#"}}});
        assert_eq!(shaped(schema.clone()), schema);
    }

    #[test]
    fn references_keep_their_targets_inside_the_wrapper() {
        let tree = json!({"type": "array", "items": {"$ref": "#"}});
        let outer =
            shaped(json!({"oneOf": [{"$ref": "#/$defs/Tree"}, {"type": "null"}], "$defs": {"Tree": tree}}));

        let follow =
            |place| outer.pointer(&outer.pointer(place).unwrap()["$ref"].as_str().unwrap()[1..]).unwrap();
        assert_eq!(follow("/properties/input/oneOf/0")["type"], "array");
        assert_eq!(follow("/$defs/Tree/items")["oneOf"][1]["type"], "null");
    }
}
