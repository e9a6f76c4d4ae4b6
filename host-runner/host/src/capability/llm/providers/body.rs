//! Request bodies that borrow their text, so that a large prompt is copied once and a guest's JSON keeps its digits.

use std::borrow::Cow;

use serde::ser::{Error, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::capability::llm::backend::Generation;
use crate::capability::llm::types::{Message, Part, Role};
use crate::world::CallError;

pub(super) enum Json<'a> {
    /// Left out of the object that holds it.
    Absent,
    Text(Cow<'a, str>),
    /// JSON text, sent as the value that it spells.
    Raw(&'a str),
    Value(Cow<'a, Value>),
    List(Vec<Json<'a>>),
    Object(Vec<(&'static str, Json<'a>)>),
}

/// A [`Json::Object`] of values that convert to [`Json`]. A field whose value is `None` is left out.
macro_rules! object {
    ($($name:tt: $value:expr),* $(,)?) => {{
        let mut fields = Vec::new();
        $($crate::capability::llm::providers::body::Json::add_to($value.into(), &mut fields, $name);)*
        $crate::capability::llm::providers::body::Json::Object(fields)
    }};
}
pub(super) use object;

impl<'a> Json<'a> {
    pub(super) fn add_to(self, fields: &mut Vec<(&'static str, Self)>, name: &'static str) {
        if !matches!(self, Self::Absent) {
            fields.push((name, self));
        }
    }

    pub(super) fn list(items: impl IntoIterator<Item = Json<'a>>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// `Absent` in place of a list or object with nothing in it.
    pub(super) fn unless_empty(self) -> Self {
        match &self {
            Self::List(items) if items.is_empty() => Self::Absent,
            Self::Object(fields) if fields.is_empty() => Self::Absent,
            _ => self,
        }
    }

    pub(super) fn into_bytes(self) -> Result<Vec<u8>, CallError> {
        serde_json::to_vec(&self)
            .map_err(|error| CallError::InvalidRequest(format!("the request holds invalid JSON: {error}")))
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => serializer.serialize_none(),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Raw(text) => {
                serde_json::from_str::<&RawValue>(text).map_err(S::Error::custom)?.serialize(serializer)
            }
            Self::Value(value) => value.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

macro_rules! conversions {
    ($($source:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$source> for Json<'a> {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    &'a str => |text| Json::Text(Cow::Borrowed(text)),
    &'a String => |text: &'a String| Json::Text(Cow::Borrowed(text)),
    String => |text| Json::Text(Cow::Owned(text)),
    &'a Value => |value| Json::Value(Cow::Borrowed(value)),
    Value => |value| Json::Value(Cow::Owned(value)),
    bool => |value| Value::from(value).into(),
    u32 => |value| Value::from(value).into(),
    f64 => |value| Value::from(value).into(),
}

impl<'a, T: Into<Json<'a>>> From<Option<T>> for Json<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

impl Generation {
    /// Refuses the request if it has an option that the provider would reject or ignore.
    pub(super) fn refuse_options(&self, lacking: &[&str]) -> Result<(), CallError> {
        match lacking.iter().find(|&&name| self.options.contains_key(name)) {
            Some(name) => Err(CallError::Unsupported(format!(
                "{} has no option {name}; leave it out",
                self.model.provider.prefix()
            ))),
            None => Ok(()),
        }
    }

    /// The reasoning effort, under either of its names.
    pub(super) fn effort(&self) -> Option<&Value> {
        self.options.get("reasoningEffort").or(self.options.get("effort"))
    }

    /// The text of every system message, for providers that take it apart from the conversation.
    pub(super) fn system_texts(&self) -> impl Iterator<Item = Json<'_>> {
        let parts = self
            .messages
            .iter()
            .filter(|message| message.role == Role::System)
            .flat_map(|message| &message.parts);
        parts.filter_map(|part| match part {
            Part::Text(text) if !text.is_empty() => Some(text.into()),
            _ => None,
        })
    }

    /// The conversation as turns that alternate, each with whether it is the model's. Empty ones are left out.
    pub(super) fn alternating_turns<'a>(
        &'a self,
        spell: impl Fn(&'a Message) -> Result<Vec<Json<'a>>, CallError>,
    ) -> Result<Vec<(bool, Vec<Json<'a>>)>, CallError> {
        let mut turns: Vec<(bool, Vec<Json<'a>>)> = Vec::new();
        for message in self.messages.iter().filter(|message| message.role != Role::System) {
            let (from_model, parts) = (message.role == Role::Assistant, spell(message)?);
            match turns.last_mut() {
                Some((last_from_model, earlier)) if *last_from_model == from_model => earlier.extend(parts),
                _ if parts.is_empty() => {}
                _ => turns.push((from_model, parts)),
            }
        }
        Ok(turns)
    }
}
