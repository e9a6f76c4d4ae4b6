//! Friday's execute request, which every front takes, and the guest's context that comes of it.

mod storing;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::storing::StorageRules;
use crate::text::{brief, bytes_without_bom, without_bom};
use crate::world::{Context, Session, Skill, Zone};
use crate::{Failure, FailureKind, MAX_PAYLOAD, json, looks_like_credential};

/// What a caller asks of an agent. Nothing in it can widen a grant or a limit.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(expecting = "an object with a prompt")]
pub struct RunRequest {
    /// The prompt.
    pub prompt: String,
    /// The rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<RequestContext>,
}

/// Friday's context, as JSON. A key that is `null` counts as absent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(expecting = "a context object")]
pub struct RequestContext {
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<BTreeMap<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<RequestSession>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skills: Option<Vec<Skill>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(expecting = "a session object")]
struct RequestSession {
    id: Option<String>,
    workspace_id: Option<String>,
    user_id: Option<String>,
    #[serde(default)]
    datetime: Value,
}

pub(crate) fn bad_input(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Input, message)
}

fn check_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_PAYLOAD { Err(bad_input("the request is over the limit of 32 MiB")) } else { Ok(()) }
}

impl RunRequest {
    /// A prompt with no context.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), context: None }
    }

    /// Reads `{"prompt": ..., "context": ...}`. Unknown keys are ignored, since Friday adds them over time.
    pub fn from_json(body: &[u8]) -> Result<Self, Failure> {
        check_size(body.len())?;
        serde_json::from_slice(bytes_without_bom(body)).map_err(unreadable_request)
    }

    /// As [`from_json`](Self::from_json), for a caller's own request, where an unknown key is a mistake.
    pub fn from_written(body: &[u8]) -> Result<Self, Failure> {
        check_size(body.len())?;
        without_unknown_keys(bytes_without_bom(body), unreadable_request)
    }
}

fn unreadable_request(error: serde_json::Error) -> Failure {
    bad_input(format!("cannot read the request: {}", brief(&error.to_string())))
}

fn without_unknown_keys<T: DeserializeOwned>(
    json: &[u8],
    unreadable: impl Fn(serde_json::Error) -> Failure,
) -> Result<T, Failure> {
    let (mut reader, mut unknown) = (serde_json::Deserializer::from_slice(json), None);
    let note = |path: serde_ignored::Path<'_>| {
        // The library marks each optional value with a `?`.
        let key = path.to_string().replace(".?", "");
        // Friday sends this key, and no SDK reads it.
        if !["llm_config", "context.llm_config"].contains(&key.as_str()) {
            unknown.get_or_insert(key);
        }
    };
    let value = serde_ignored::deserialize(&mut reader, note).map_err(&unreadable)?;
    reader.end().map_err(unreadable)?;
    let keys = "a request has prompt and context; a context has env, config, input, session, output_schema and skills; a session has id, workspace_id, user_id and datetime";
    unknown.map_or(Ok(value), |key| Err(bad_input(format!("unknown key {:?}; {keys}", brief(&key)))))
}

impl RequestContext {
    /// Reads a context that a person wrote, where an unknown key is a mistake.
    pub fn from_written(text: &str) -> Result<Self, Failure> {
        check_size(text.len())?;
        let text = without_bom(text);
        if text.trim().is_empty() {
            return Err(bad_input("it is empty; write {} for no context"));
        }
        let unreadable = |error: serde_json::Error| {
            let hint =
                if error.is_syntax() { "; JSON has no comments, code fences, NaN or Infinity" } else { "" };
            bad_input(brief(&error.to_string()) + hint)
        };
        without_unknown_keys(text.as_bytes(), unreadable)
    }

    /// The names in `env`.
    pub fn env_names(&self) -> impl Iterator<Item = &str> {
        self.env.iter().flatten().map(|(name, _)| name.as_str())
    }

    /// The first name in `env` whose variable looks like a credential.
    pub fn credential_name(&self) -> Option<&str> {
        let is_credential =
            |name, value: &Value| value.as_str().is_some_and(|it| looks_like_credential(name, it));
        self.env
            .iter()
            .flatten()
            .find(|(name, value)| is_credential(name, value))
            .map(|(name, _)| name.as_str())
    }

    /// Takes out the variables on offer, which policy cuts down before a guest sees any.
    pub(crate) fn take_env(&mut self) -> Result<BTreeMap<String, String>, Failure> {
        let offered = self.env.take().into_iter().flatten().filter(|(_, value)| !value.is_null());
        offered
            .map(|(name, value)| match value {
                Value::String(text) => Ok((name, text)),
                _ => Err(bad_input(format!("context.env.{} must be a string", brief(&name)))),
            })
            .collect()
    }

    pub(crate) fn into_context(
        self,
        env: Vec<(String, String)>,
        started: jiff::Timestamp,
    ) -> Result<Context, Failure> {
        let object = |key: &str, raw: Option<Box<RawValue>>| {
            let checked = raw.map(|raw| json::compact(json::object(raw)?)).transpose();
            checked.map_err(|fault| bad_input(format!("context.{key} {fault}")))
        };
        Ok(Context {
            env,
            config: object("config", self.config)?.unwrap_or_else(|| "{}".to_owned()),
            input: object("input", self.input)?.unwrap_or_else(|| "{}".to_owned()),
            session: self.session.map(|session| session.into_session(started)).transpose()?,
            output_schema: object("output_schema", self.output_schema)?,
            skills: self.skills.unwrap_or_default(),
        })
    }
}

impl RequestSession {
    fn into_session(self, started: jiff::Timestamp) -> Result<Session, Failure> {
        let is_iso = |text: &String| jiff::fmt::temporal::Pieces::parse(text).is_ok();
        let (datetime, zone) = match self.datetime {
            Value::Null => (None, None),
            Value::String(text) if text.is_empty() => (None, None),
            Value::String(text) if is_iso(&text) => (Some(text), None),
            // Friday passes this object on unchecked, so a flaw in it must not fail the job.
            Value::Object(parts) => {
                let part = |key: &str| match parts.get(key)? {
                    Value::String(text) => Some(text.clone()),
                    Value::Number(number) => Some(number.to_string()),
                    _ => None,
                };
                let zone = Zone {
                    timezone: part("timezone").unwrap_or_default(),
                    local_date: part("localDate").unwrap_or_default(),
                    local_time: part("localTime").unwrap_or_default(),
                    timezone_offset: part("timezoneOffset").unwrap_or_default(),
                    latitude: part("latitude"),
                    longitude: part("longitude"),
                };
                (part("timestamp").filter(is_iso), Some(zone))
            }
            _ => {
                return Err(bad_input(
                    "context.session.datetime must be ISO 8601 text, such as 2026-06-01T12:00:00Z, or Friday's object",
                ));
            }
        };
        Ok(Session {
            id: self.id.unwrap_or_default(),
            workspace_id: self.workspace_id.unwrap_or_default(),
            user_id: self.user_id.unwrap_or_default(),
            datetime: datetime.unwrap_or_else(|| format!("{started:.3}")),
            zone,
        })
    }
}

/// Refuses a prompt and context that are too large together.
pub(crate) fn check_input_size(prompt: &str, context: &Context) -> Result<(), Failure> {
    check_size(prompt.len() + context.config.len() + context.input.len())
}

#[cfg(test)]
mod tests {
    use super::RequestContext;

    #[test]
    fn what_people_write_in_place_of_json_is_named() {
        for (text, cause) in [(" \n", "empty"), ("// a\n{}", "comments"), (r#"{"config":{"a":NaN}}"#, "NaN")]
        {
            assert!(RequestContext::from_written(text).unwrap_err().message.contains(cause), "{text}");
        }
    }
}
