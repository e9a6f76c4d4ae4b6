//! The cases, as `tests/conformance/cases` spells them. `docs/conformance.md` describes the format.

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use islet_host::config::{Config, Span};
use islet_host::protocol::CallError;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::exact;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/conformance");

/// How the runner reaches the guest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    Friday,
}

/// One file of cases.
pub struct Group {
    pub name: String,
    /// Whether it tests what an SDK adds to the WIT, so that a guest may lack it.
    pub is_sdk_level: bool,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupFile {
    sdk: bool,
    cases: Vec<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// With none, the case is about the metadata.
    steps: Option<Value>,
    prompt: String,
    #[serde(deserialize_with = "present")]
    context: Option<Value>,
    grants: Map<String, Value>,
    pub calls: Vec<Call>,
    pub expect: Map<String, Value>,
    runs: Option<usize>,
    /// Whether each of the runs has to give other data.
    pub distinct: bool,
}

/// A call that the guest has to make, and its answer. With no reply or error it waits to be cancelled.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub to: Capability,
    /// The fields to compare.
    #[serde(default)]
    pub request: Map<String, Value>,
    /// What happens before the answer, in order.
    #[serde(default)]
    pub first: Vec<Beat>,
    #[serde(default, deserialize_with = "present")]
    pub reply: Option<Value>,
    pub error: Option<CallError>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Capability {
    Llm,
    Http,
    Tool,
    Tools,
}

/// A piece of text to stream, or a gate to wait at.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Beat {
    Piece(String),
    /// Until this many calls have arrived.
    AwaitCalls(usize),
    /// Until this many calls have been cancelled.
    AwaitCancelled(usize),
    /// Until the guest has sent this progress.
    AwaitEvent(String),
}

/// Tells `null` from an absent key.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Case {
    /// A run that expects nothing, for asking the guest something.
    pub fn asking(steps: Value) -> Self {
        Self { steps: Some(steps), ..Self::default() }
    }

    /// Friday's execute request. The first line of its prompt is the steps.
    pub fn request(&self) -> Option<String> {
        let mut request = Map::new();
        request.insert(
            "prompt".into(),
            format!("{}\n{}", exact::text(self.steps.as_ref()?), self.prompt).into(),
        );
        request.extend(self.context.clone().map(|context| ("context".into(), context)));
        Some(exact::text(&request.into()))
    }

    pub fn runs(&self) -> usize {
        self.runs.unwrap_or(1)
    }

    /// The suite's grants, with each table that the case gives in place of the suite's.
    pub fn config(&self, timeout: Span) -> Result<Config> {
        let allow = json!({"http": ["api.islet.invalid"], "tools": ["t_*", "*_artifact"], "env": ["REGION", "TICKET", "EXTRA_*"]});
        let suite = [("allow".to_owned(), allow), ("env".to_owned(), json!({"TEAM": "blue"}))];
        let mut config: Config =
            serde_json::from_value(suite.into_iter().chain(self.grants.clone()).collect())?;
        config.limits.timeout = Some(timeout);
        Ok(config)
    }

    fn read(mut written: Map<String, Value>, route: Route) -> Result<Self> {
        let changes = written.remove("friday").filter(|_| route == Route::Friday);
        let mut case = expand(written.into())?;
        if let Some(changes) = changes {
            let mut changes: Map<String, Value> = serde_json::from_value(expand(changes)?)?;
            ensure!(changes.shift_remove("why").is_some(), "`friday` has to say `why`");
            changes.into_iter().try_for_each(|(pointer, value)| set(&mut case, &pointer, value))?;
        }
        let mut case: Self = serde_json::from_value(case)?;
        if route == Route::Friday {
            // The daemon's envelope has no place for the kind of a failure.
            case.expect.remove("kind");
        }
        Ok(case)
    }
}

fn set(case: &mut Value, pointer: &str, value: Value) -> Result<()> {
    let nowhere = || format!("the case has no place {pointer}");
    let (parent, key) = pointer.rsplit_once('/').with_context(nowhere)?;
    match case.pointer_mut(parent) {
        Some(Value::Object(members)) => drop(members.insert(key.to_owned(), value)),
        _ => *case.pointer_mut(pointer).with_context(nowhere)? = value,
    }
    Ok(())
}

/// Writes out each `{"$repeat": [text or list, count]}` and `{"$join": [texts or lists]}`.
fn expand(value: Value) -> Result<Value> {
    let members: Map<String, Value> = match value {
        Value::Array(items) => return items.into_iter().map(expand).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, member)| Ok((key, expand(member)?))).collect::<Result<_>>()?
        }
        scalar => return Ok(scalar),
    };
    if let Some(operands) = members.get("$repeat") {
        return Ok(match <(Value, usize)>::deserialize(operands)? {
            (Value::String(text), count) => text.repeat(count).into(),
            (Value::Array(items), count) => std::iter::repeat_n(items, count).flatten().collect(),
            _ => bail!("$repeat takes text or a list"),
        });
    }
    match members.get("$join") {
        Some(parts) if parts.get(0).is_some_and(Value::is_array) => {
            Ok(Vec::<Vec<Value>>::deserialize(parts)?.concat().into())
        }
        Some(parts) => Ok(Vec::<String>::deserialize(parts)?.concat().into()),
        None => Ok(members.into()),
    }
}

/// Every group, by name, with each case as it stands on `route`.
pub fn groups(route: Route) -> Result<Vec<Group>> {
    let read = |file: &include_dir::File<'_>| {
        let name = file.path().with_extension("").display().to_string();
        let GroupFile { sdk, cases } =
            serde_json::from_value(exact::parse(str::from_utf8(file.contents())?)?)?;
        let case = |(index, written)| {
            let case = Case::read(written, route).with_context(|| format!("case {index}"))?;
            anyhow::Ok(Case { name: format!("{name}/{}", case.name), ..case })
        };
        let cases = cases.into_iter().enumerate().map(case).collect::<Result<_>>()?;
        anyhow::Ok(Group { name, is_sdk_level: sdk, cases })
    };
    FILES
        .files()
        .map(|file| read(file).with_context(|| format!("cannot read {}", file.path().display())))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_case_has_its_own_name_and_an_outcome_on_both_routes() {
        for route in [Route::Direct, Route::Friday] {
            let mut names = HashSet::new();
            for case in groups(route).unwrap().into_iter().flat_map(|group| group.cases) {
                let outcomes =
                    ["data", "error", "metadata"].iter().filter(|key| case.expect.contains_key(**key));
                assert_eq!(outcomes.count(), 1, "{}", case.name);
                assert!(!case.distinct || case.runs() > 1, "{}", case.name);
                case.config(Span::OFF).unwrap();
                assert!(names.insert(case.name));
            }
            assert!(names.len() >= 100);
        }
    }

    #[test]
    fn a_change_for_friday_has_to_land_somewhere_and_say_why() {
        let read = |friday| {
            let written = serde_json::from_value(json!({"expect": {"data": [1]}, "friday": friday})).unwrap();
            Case::read(written, Route::Friday)
        };
        assert_eq!(read(json!({"why": "", "/expect/data/0": 2})).unwrap().expect["data"], json!([2]));
        assert!(read(json!({"why": "", "/expect/data/1": 2})).is_err());
        assert!(read(json!({"/expect/data/0": 2})).is_err());
    }
}
