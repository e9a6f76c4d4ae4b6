//! A tool's reply on its way to the guest. Most are one text, which may be large, in a few bytes of JSON. That
//! text is kept out of the JSON where it can be, so that nobody escapes it only to unescape it again.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::types::{Reply, SplitReply};
use crate::json;

const EMPTY_STRING: &str = r#""""#;

/// A tool's JSON reply. Its serde form is that JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolOutput {
    pub(super) json: String,
    /// The text of an MCP result's only part, if `json` has an empty string in its place.
    pub(super) text: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct McpResult<'a> {
    #[serde(borrow)]
    content: Vec<McpContent<'a>>,
    is_error: Option<bool>,
    structured_content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct McpContent<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    text: Option<&'a RawValue>,
}

impl<'a> McpResult<'a> {
    fn of(json: &'a str) -> Option<Self> {
        // Serde would also fill a struct from an array.
        json.starts_with('{').then(|| serde_json::from_str(json).ok()).flatten()
    }

    fn texts(&self) -> impl Iterator<Item = &'a RawValue> {
        self.content.iter().filter(|part| part.kind == "text").filter_map(|part| part.text)
    }

    /// Where in `json`, from which this was read, the string of its only part stands.
    fn only_text(&self, json: &str) -> Option<Range<usize>> {
        let text = self.texts().next().filter(|_| self.content.len() == 1)?.get();
        let start = text.as_ptr().addr() - json.as_ptr().addr();
        // Serde would also read the part from an array, where a guest would not find the member.
        json.get(..start)?.trim_end().ends_with(':').then(|| start..start + text.len())
    }

    fn joined_text(&self) -> Option<String> {
        let texts = self.texts().map(|text| serde_json::from_str::<String>(text.get()).ok());
        texts.reduce(|all, next| Some(all? + "\n" + &next?)).unwrap_or(Some(String::new()))
    }
}

impl From<String> for ToolOutput {
    fn from(json: String) -> Self {
        Self { json, text: None }
    }
}

impl ToolOutput {
    /// The whole JSON.
    pub fn into_json(self) -> String {
        let place = || McpResult::of(&self.json)?.only_text(&self.json);
        let Some((text, place)) = self.text.as_ref().and_then(|text| Some((text, place()?))) else {
            return self.json;
        };
        let mut json = self.json;
        json.replace_range(place, &serde_json::to_string(text).unwrap_or_default());
        json
    }

    pub(super) fn size(&self) -> usize {
        self.json.len() + self.text.as_ref().map_or(0, String::len)
    }

    pub(super) fn is_error(&self) -> bool {
        McpResult::of(&self.json).is_some_and(|result| result.is_error == Some(true))
    }

    /// The same reply gives the same split, whether it has just arrived or comes from a journal.
    pub(super) fn split(self) -> SplitReply {
        let Self { json: mut raw, text } = self;
        let read = McpResult::of(&raw).and_then(|result| {
            let structured = result.structured_content.map(|value| value.get().to_owned());
            let text = text.or_else(|| result.joined_text())?;
            Some((text, result.only_text(&raw), structured, result.is_error == Some(true)))
        });
        let Some((text, place, value, is_error)) = read else {
            let text = serde_json::from_str(&raw).unwrap_or_else(|_| raw.clone());
            return SplitReply { text, value: Some(raw.clone()), raw, ..SplitReply::default() };
        };
        let text_at = place.and_then(|place| {
            let start = place.start.try_into().ok()?;
            raw.replace_range(place, EMPTY_STRING);
            Some(start)
        });
        let text_is_value = value.is_none() && json::is_valid(&text);
        SplitReply { raw, text_at, text, value, text_is_value, is_error }
    }

    pub(super) fn whole(self) -> Reply {
        let raw = self.clone().into_json();
        let SplitReply { text, value, text_is_value, is_error, .. } = self.split();
        let value = value.or_else(|| text_is_value.then(|| json::checked(text.clone()).ok()).flatten());
        Reply { raw, text, value, is_error }
    }
}

impl Reply {
    /// Reads a tool's raw JSON reply, which may or may not be an MCP result.
    pub fn unwrap(raw: String) -> Self {
        ToolOutput::from(raw).whole()
    }
}

impl Serialize for ToolOutput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json::inline::serialize(&self.clone().into_json(), serializer)
    }
}

impl<'de> Deserialize<'de> for ToolOutput {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        json::inline::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(raw: &str) -> (String, Option<String>, bool) {
        let reply = Reply::unwrap(raw.to_owned());
        assert_eq!(reply.raw, raw);
        (reply.text, reply.value, reply.is_error)
    }

    #[test]
    fn mcp_text_parts_are_joined_and_decoded() {
        let raw = r#"{"content":[{"type":"text","text":"[1,"},{"type":"image","data":""},{"type":"text","text":"2]"}]}"#;
        assert_eq!(read(raw), ("[1,\n2]".into(), Some("[1,2]".into()), false));
    }

    #[test]
    fn structured_content_wins_and_errors_are_marked() {
        let raw = r#"{"content":[{"type":"text","text":"1"}],"structuredContent":{"n":2},"isError":true}"#;
        assert_eq!(read(raw), ("1".into(), Some(r#"{"n":2}"#.into()), true));
    }

    #[test]
    fn other_replies_are_their_own_value() {
        assert_eq!(read(r#""hi""#), ("hi".into(), Some(r#""hi""#.into()), false));
        for raw in [r#"{"stdout":"x"}"#, "[[],true,null]", "null"] {
            assert_eq!(read(raw), (raw.into(), Some(raw.into()), false));
        }
    }

    #[test]
    fn only_a_lone_text_member_is_split_off() {
        let text = json!({"type": "text", "text": "a"});
        for content in [json!([text, text]), json!([["text", "a"]]), json!([{"type": "image", "text": "a"}])]
        {
            let raw = json!({"content": content}).to_string();
            let split = ToolOutput::from(raw.clone()).split();
            assert_eq!((split.raw, split.text_at), (raw, None));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_text_that_is_kept_apart_changes_nothing(text in r#"(?s:.){0,8}|\[1, ?2\]"#, is_error: bool, structured: Option<u8>) {
            let result = |text: &str| {
                let part = json!({"type": "text", "_meta": {"text": ""}, "text": text});
                json!({"structuredContent": structured, "content": [part], "isError": is_error}).to_string()
            };
            let (apart, whole) = (ToolOutput { json: result(""), text: Some(text.clone()) }, ToolOutput::from(result(&text)));
            prop_assert_eq!(serde_json::to_string(&apart).unwrap(), result(&text));
            prop_assert_eq!(apart.clone().whole(), whole.clone().whole());
            let split = apart.split();
            prop_assert_eq!(&split, &whole.split());
            let (before, after) = split.raw.split_at(split.text_at.unwrap() as usize);
            prop_assert_eq!(format!("{before}{}{}", json!(split.text), &after[2..]), result(&text));
        }
    }
}
