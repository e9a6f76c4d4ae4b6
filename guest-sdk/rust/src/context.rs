//! What a run is given.

use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use crate::http::Http;
use crate::llm::Llm;
use crate::sys::Host;
use crate::tools::Tools;
use crate::{Error, ErrorKind, Input, Json, Result, Stream};

/// Everything that a run is given besides its prompt.
///
/// Outside the host, `Context::default()` has no tools and a silent stream, and its calls fail with
/// [`ErrorKind::Unsupported`]. The `testing` module makes one with scripted replies.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Context {
    /// The variables that the operator granted.
    pub env: Env,
    /// A JSON object of settings.
    pub config: Json,
    /// Who is calling, and when.
    pub session: Option<Session>,
    /// The JSON Schema that the caller expects of the data.
    pub output_schema: Option<Json>,
    /// Instructions that the workspace shares, if the agent sets `use_workspace_skills`.
    pub skills: Vec<Skill>,
    /// Structured input.
    pub input: Input,
    /// Language models.
    pub llm: Llm,
    /// HTTP, to the granted hosts.
    pub http: Http,
    /// The granted tools.
    pub tools: Tools,
    /// Live progress.
    pub stream: Stream,
}

impl Context {
    /// Finds a `T` in [`input`](Self::input) or in `prompt`, as a handler with a typed parameter does.
    ///
    /// The first of these that fits wins: `input.config`, each object in it, `input` itself, then each
    /// JSON object in the prompt from left to right, followed by its `config` member. An object with none
    /// of `T`'s fields never wins, and a `T` whose fields are all optional needs no object at all.
    pub fn parse_input<T: DeserializeOwned + JsonSchema>(&self, prompt: &str) -> Result<T> {
        crate::input::find(&self.input, prompt)
    }
}

/// The variables that the operator granted. A secret is a placeholder that works in granted requests.
#[derive(Clone, Default)]
pub struct Env {
    pub(crate) vars: Vec<(String, String)>,
    pub(crate) host: Host,
}

impl Env {
    /// The value of `name`. If there is none, the host tells the operator which flag would grant it.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.iter().find(|(key, _)| *key == name).map(|(_, value)| value);
        if value.is_none() {
            self.host.missing_env(name);
        }
        value
    }

    /// The value of `name`, or an error that says how to grant it.
    pub fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| {
            Error::new(
                ErrorKind::Denied,
                format!("the variable {name} is not set; grant it with --env {name}"),
            )
        })
    }

    /// Every name and value, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.vars.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// Shows names only, so that logging a context leaks no value.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(name, _)| name)).finish()
    }
}

impl Serialize for Env {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Who is calling, and when. An id that the caller left out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Session {
    /// The session's id.
    pub id: String,
    /// The workspace's id.
    pub workspace_id: String,
    /// The user's id.
    pub user_id: String,
    /// ISO 8601: the caller's timestamp or, if it sent none, the start of the run in UTC.
    pub datetime: String,
    /// The caller's local time and place, if it sent them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
}

/// The caller's local time and place, unchecked. A part that it left out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Zone {
    /// An IANA name, such as `Europe/Paris`.
    pub timezone: String,
    /// The date, as the caller wrote it.
    pub local_date: String,
    /// The time, as the caller wrote it.
    pub local_time: String,
    /// Such as `+02:00`.
    pub timezone_offset: String,
    /// In degrees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latitude: Option<String>,
    /// In degrees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longitude: Option<String>,
}

/// Instructions that a workspace shares with its agents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Skill {
    /// The skill's name.
    pub name: String,
    /// When it applies.
    pub description: String,
    /// What to do.
    pub instructions: String,
}
