//! What an agent returns.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The outcome of a run: data with optional extras, or a message. It is a plain `Result`, so `?` works.
pub type AgentResult<T = Value> = Result<Success<T>, Failure>;

/// Succeeds with `data`. To add reasoning or refs, build a [`Success`].
pub fn ok<T: Serialize>(data: T) -> AgentResult<T> {
    Ok(Success::new(data))
}

/// Fails with a message for people.
pub fn err<T>(message: impl Display) -> Result<T, Failure> {
    Err(Failure { message: message.to_string() })
}

/// The data of a successful run, and what goes with it.
///
/// ```
/// # use islet_sdk::prelude::*;
/// # fn run() -> AgentResult<u32> {
/// Ok(Success::new(42).reasoning("Six times seven").outline(OutlineRef::new("maths", "The answer")))
/// # }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Success<T> {
    /// The result proper.
    pub data: T,
    /// How the agent reached it.
    pub reasoning: Option<String>,
    /// Stored artifacts that the result refers to.
    pub artifact_refs: Vec<ArtifactRef>,
    /// Entries for the outline of a conversation.
    pub outline_refs: Vec<OutlineRef>,
}

impl<T> Success<T> {
    /// Data with no extras yet.
    pub fn new(data: T) -> Self {
        Self { data, reasoning: None, artifact_refs: Vec::new(), outline_refs: Vec::new() }
    }

    /// Says how the agent reached the result.
    #[must_use]
    pub fn reasoning(mut self, reasoning: impl Into<String>) -> Self {
        self.reasoning = Some(reasoning.into());
        self
    }

    /// Adds an artifact ref.
    #[must_use]
    pub fn artifact(mut self, artifact: ArtifactRef) -> Self {
        self.artifact_refs.push(artifact);
        self
    }

    /// Adds an outline ref.
    #[must_use]
    pub fn outline(mut self, outline: OutlineRef) -> Self {
        self.outline_refs.push(outline);
        self
    }
}

/// Why a run failed. `?` makes one from any error or string, with the error's causes in the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) message: String,
}

impl Failure {
    /// What the caller is told.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            // Many errors already end with their cause.
            let cause = cause.to_string();
            if !message.ends_with(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self { message }
    }
}

/// A stored artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct ArtifactRef {
    /// What `get_artifact` takes.
    pub id: String,
    /// Such as `file`.
    #[serde(rename = "type")]
    pub kind: String,
    /// A line about the content.
    pub summary: String,
}

impl ArtifactRef {
    /// Refers to an artifact that already exists.
    pub fn new(id: impl Into<String>, kind: impl Into<String>, summary: impl Into<String>) -> Self {
        Self { id: id.into(), kind: kind.into(), summary: summary.into() }
    }
}

/// An entry for the outline of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutlineRef {
    /// Where the entry is from, such as `github`.
    pub service: String,
    /// The heading.
    pub title: String,
    /// The text under the heading.
    pub content: Option<String>,
    /// An artifact to link to.
    pub artifact_id: Option<String>,
    /// The text of that link.
    pub artifact_label: Option<String>,
    /// `type` on the wire.
    pub kind: Option<String>,
}

impl OutlineRef {
    /// An entry with only a heading.
    pub fn new(service: impl Into<String>, title: impl Into<String>) -> Self {
        Self { service: service.into(), title: title.into(), ..Self::default() }
    }

    /// Sets the text under the heading.
    #[must_use]
    pub fn content(self, content: impl Into<String>) -> Self {
        Self { content: Some(content.into()), ..self }
    }

    /// Links to an artifact.
    #[must_use]
    pub fn artifact(self, artifact: &ArtifactRef, label: impl Into<String>) -> Self {
        Self { artifact_id: Some(artifact.id.clone()), artifact_label: Some(label.into()), ..self }
    }
}
