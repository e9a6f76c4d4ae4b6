//! Structured input.

mod respell;
mod scan;
mod typed;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
pub(crate) use typed::find;

use crate::json::{self, Members};
use crate::tools::Tools;
use crate::{ArtifactRef, Error, Json, Result};

/// What the caller sent besides the prompt: Friday's `task`, `config`, `artifactRefs`, `body` and
/// `headers`. A name is looked up in `config` first, then at the top level.
///
/// ```
/// # use islet_sdk::prelude::*;
/// # async fn run(ctx: &Context) -> AgentResult<usize> {
/// let repo: String = ctx.input.require("repo")?;
/// let limit: u32 = ctx.input.get("limit")?.unwrap_or(10);
/// let rows: Vec<Value> = ctx.input.artifact_json("report").await?;
/// # ok(rows.len()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Input {
    raw: Json,
    /// Where each name's value is in `raw`. Found once, since each search reads all of the input.
    places: OnceCell<BTreeMap<String, Range<usize>>>,
    tools: Tools,
}

impl Input {
    pub(crate) fn new(raw: Json, tools: Tools) -> Self {
        Self { raw, places: OnceCell::new(), tools }
    }

    /// The whole input object.
    pub fn raw(&self) -> &Json {
        &self.raw
    }

    /// The input's `config` member, or an empty object.
    pub fn config(&self) -> Json {
        config_of(&Members::of(self.raw.text()))
            .map(|text| Json::from_text(text.to_owned()))
            .unwrap_or_default()
    }

    /// The value of `name`, or `None` if it is absent or `null`. A value of another type is an error.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        self.lookup(name).map_or(Ok(None), |text| json::decode(text, format_args!("the input `{name}`")))
    }

    /// The value of `name`, which must be present.
    pub fn require<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<T> {
        let text = self.lookup(name).ok_or_else(|| Error::decode(format!("the input has no `{name}`")))?;
        json::decode(text, format_args!("the input `{name}`"))
    }

    /// The artifacts that the value of `name` refers to, or with `None` the whole input, each once.
    pub fn artifact_refs<'n>(&self, name: impl Into<Option<&'n str>>) -> Result<Vec<ArtifactRef>> {
        let value: Value = match name.into() {
            Some(name) => self.get(name)?.unwrap_or_default(),
            None => self.raw.parse()?,
        };
        let mut refs = Vec::new();
        collect_refs(&value, &mut refs);
        let mut seen = BTreeSet::new();
        refs.retain(|artifact| seen.insert(artifact.id.clone()));
        Ok(refs)
    }

    /// Fetches [those artifacts](Self::artifact_refs) together and decodes their contents: one ref gives
    /// its value, and several give a list. Contents that are not JSON count as a string.
    pub async fn artifact_json<'n, T: DeserializeOwned>(
        &self,
        name: impl Into<Option<&'n str>>,
    ) -> Result<T> {
        let name = name.into();
        let place = name.map_or_else(|| "the input".to_owned(), |name| format!("the input `{name}`"));
        let refs = self.artifact_refs(name)?;
        let texts = try_join_all(refs.iter().map(|artifact| self.contents_as_json(&artifact.id))).await?;
        match texts.as_slice() {
            [] => Err(Error::decode(format!("{place} refers to no artifact"))),
            [text] => json::decode(text, format_args!("the artifact in {place}")),
            _ => json::decode(
                &format!("[{}]", texts.join(",")),
                format_args!("the list of artifacts in {place}"),
            ),
        }
    }

    async fn contents_as_json(&self, id: &str) -> Result<String> {
        let contents = self.tools.get_artifact(id).await?.contents;
        let text = contents.ok_or_else(|| Error::decode(format!("the artifact {id} holds no text")))?;
        let unmarked = text.trim_start_matches('\u{feff}');
        Ok(if json::is_valid(unmarked) { unmarked.to_owned() } else { Value::String(text).to_string() })
    }

    fn lookup(&self, name: &str) -> Option<&str> {
        let text = self.raw.text();
        let find_all = || {
            let top = Members::of(text);
            let config = config_of(&top).map(Members::of).unwrap_or_default();
            let place = |(name, value): (String, &str)| {
                let start = value.as_ptr().addr() - text.as_ptr().addr();
                (name, start..start + value.len())
            };
            // Of equal names, the last is kept.
            let mut places = BTreeMap::new();
            places.extend(top.0.into_iter().chain(config.0).map(place));
            places
        };
        text.get(self.places.get_or_init(find_all).get(name)?.clone())
    }
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw.serialize(serializer)
    }
}

fn config_of<'a>(object: &Members<'a>) -> Option<&'a str> {
    object.get("config").filter(|text| text.starts_with('{'))
}

fn collect_refs(value: &Value, refs: &mut Vec<ArtifactRef>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_refs(item, refs)),
        Value::Object(members) => {
            let listed = members.get("artifactRefs").and_then(Value::as_array).into_iter().flatten();
            refs.extend(members.get("artifactRef").into_iter().chain(listed).filter_map(artifact_ref));
            // An artifact's own content may mention others, which are not this run's input.
            let children = members.iter().filter(|(key, _)| *key != "artifactContent");
            children.for_each(|(_, child)| collect_refs(child, refs));
        }
        _ => {}
    }
}

fn artifact_ref(value: &Value) -> Option<ArtifactRef> {
    let text = |key: &str| value.get(key)?.as_str().filter(|text| !text.is_empty());
    let id = ["id", "artifactId", "artifact_id"].into_iter().find_map(text)?;
    Some(ArtifactRef::new(id, text("type").unwrap_or("Artifact"), text("summary").unwrap_or_default()))
}
