//! How a run ended, and the two forms that this takes on the wire.

use std::borrow::Cow;
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::world::{ArtifactRef, Extras, OutlineRef};
use crate::{Failure, FailureKind, Usage};

/// How a run ended. Its serde form is the object that `islet run --json` prints.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The data, or why there is none.
    pub result: Result<Success, Failure>,
    /// What the run spent.
    pub usage: Usage,
}

/// How one attempt of a durable run ended, from [`Agent::attempt`](crate::Agent::attempt).
#[derive(Debug, Clone)]
pub enum Attempt {
    /// The run is over.
    Finished(Outcome),
    /// The run only waits, so it has left the host. Resuming its journal goes on with it.
    Suspended(Suspension),
}

/// What a suspended run waits for. The first of these to end is reason to resume it.
#[derive(Debug, Clone)]
pub struct Suspension {
    /// The end of its sleep or timeout.
    pub until: Option<SystemTime>,
    /// Each call that waits for an answer, by its number, with the `wait` of its line in the journal.
    pub waits: Vec<(u32, Box<RawValue>)>,
    /// What the run has spent so far.
    pub usage: Usage,
}

impl Attempt {
    /// For a run that was given no leave to suspend.
    pub(crate) fn into_outcome(self) -> Outcome {
        match self {
            Self::Finished(outcome) => outcome,
            Self::Suspended(Suspension { usage, .. }) => Outcome { result: Err(Failure::suspended()), usage },
        }
    }
}

/// What a successful run gives.
#[derive(Debug, Clone)]
pub struct Success {
    /// Compact JSON.
    pub data: Box<RawValue>,
    /// Reasoning and references.
    pub extras: Extras,
}

/// Friday's reply to an execute request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "tag", content = "val", rename_all = "lowercase")]
pub enum Envelope {
    /// The JSON of `{data, reasoning?, artifactRefs?, outlineRefs?}`.
    Ok(String),
    /// The message.
    Err(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wire<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    ok: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Cow<'a, RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    artifact_refs: Cow<'a, [ArtifactRef]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    outline_refs: Cow<'a, [OutlineRef]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, Failure>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

impl<'a> Wire<'a> {
    fn of(Success { data, extras }: &'a Success) -> Self {
        Self {
            data: Some(Cow::Borrowed(data)),
            reasoning: extras.reasoning.as_deref().map(Cow::Borrowed),
            artifact_refs: Cow::Borrowed(&extras.artifact_refs),
            outline_refs: Cow::Borrowed(&extras.outline_refs),
            ..Self::default()
        }
    }

    fn into_success(self) -> Success {
        let extras = Extras {
            reasoning: self.reasoning.map(Cow::into_owned),
            artifact_refs: self.artifact_refs.into_owned(),
            outline_refs: self.outline_refs.into_owned(),
        };
        Success { data: self.data.map(Cow::into_owned).unwrap_or_default(), extras }
    }
}

impl Outcome {
    /// Friday's form, which has no place for the usage or the failure's kind.
    pub fn to_envelope(&self) -> Envelope {
        match &self.result {
            Ok(success) => serde_json::to_string(&Wire::of(success))
                .map_or_else(|error| Envelope::Err(error.to_string()), Envelope::Ok),
            Err(failure) => Envelope::Err(failure.message.clone()),
        }
    }

    /// Reads Friday's form, given the parts that travel beside it.
    pub fn from_envelope(envelope: Envelope, kind: FailureKind, usage: Usage) -> serde_json::Result<Self> {
        let result = match envelope {
            Envelope::Ok(json) => Ok(serde_json::from_str::<Wire<'_>>(&json)?.into_success()),
            Envelope::Err(message) => Err(Failure::new(kind, message)),
        };
        Ok(Self { result, usage })
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { result: Err(failure), usage: Usage::default() }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let wire = match &self.result {
            Ok(success) => Wire { usage: Some(self.usage), ..Wire::of(success) },
            Err(failure) => {
                let usage = Some(self.usage).filter(|usage| *usage != Usage::default());
                Wire { error: Some(Cow::Borrowed(failure)), usage, ..Wire::default() }
            }
        };
        Wire { ok: Some(self.result.is_ok()), ..wire }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Outcome {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut wire = Wire::deserialize(deserializer)?;
        let usage = wire.usage.unwrap_or_default();
        match (wire.ok, wire.error.take()) {
            (Some(true), None) => Ok(Self { result: Ok(wire.into_success()), usage }),
            (Some(false), Some(failure)) => Ok(Self { result: Err(failure.into_owned()), usage }),
            _ => Err(serde::de::Error::custom("expected ok with data, or an error")),
        }
    }
}
