//! JSON on its way in and out.

mod strict;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;
use std::ops::Deref;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Error, ErrorKind, Result};

/// JSON that is parsed only when it is read. It dereferences to a [`Value`], so `json["key"]` works.
///
/// [`parse`](Self::parse) and serialising work on the text, so they keep integers of any size.
#[derive(Clone)]
pub struct Json {
    text: Cow<'static, str>,
    missing: Option<Box<MissingString>>,
    value: OnceCell<Value>,
}

/// A string that belongs where the text has `""`. Putting it there is left until someone reads the text.
#[derive(Clone)]
struct MissingString {
    at: usize,
    string: String,
    whole_text: OnceCell<String>,
}

impl Json {
    pub(crate) fn from_text(text: impl Into<Cow<'static, str>>) -> Self {
        Self { text: text.into(), missing: None, value: OnceCell::new() }
    }

    /// `text` with `string` in place of the `""` that starts at byte `at`.
    #[cfg(target_family = "wasm")]
    pub(crate) fn with_string_at(text: String, at: usize, string: String) -> Self {
        let missing = MissingString { at, string, whole_text: OnceCell::new() };
        Self { missing: Some(Box::new(missing)), ..Self::from_text(text) }
    }

    /// The JSON text.
    pub fn text(&self) -> &str {
        let Some(MissingString { at, string, whole_text }) = self.missing.as_deref() else {
            return &self.text;
        };
        whole_text.get_or_init(|| {
            let (before, after) = self.text.split_at(at + 1);
            [before].into_iter().chain(json_escape::escape_str(string)).chain([after]).collect()
        })
    }

    /// Decodes the whole value as a `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        decode(self.text(), "the JSON")
    }
}

/// The empty object.
impl Default for Json {
    fn default() -> Self {
        Self::from_text("{}")
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self { text: value.to_string().into(), missing: None, value: value.into() }
    }
}

/// Panics on a number beyond the range of `f64`, which a `Value` cannot hold.
impl Deref for Json {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value.get_or_init(|| or_panic(self.parse()))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl PartialEq<Value> for Json {
    fn eq(&self, other: &Value) -> bool {
        **self == *other
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(self.text()).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

/// Builds a [`Value`] from JSON with Rust expressions in it. A key is a literal, a variable or `(expr)`.
///
/// Unlike `serde_json::json!`, which writes `null`, it panics on NaN and infinity.
///
/// ```
/// let city = "Oslo";
/// let value = islet_sdk::json!({"city": city, "days": [1, 1 + 1], "note": null});
/// assert_eq!(value.to_string(), r#"{"city":"Oslo","days":[1,2],"note":null}"#);
/// ```
#[macro_export]
macro_rules! json {
    (@members [$($done:expr,)*]) => { [$($done),*] };
    (@members [$($done:expr,)*] $key:tt : $value:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@members [$($done,)* (::std::string::String::from($key), $crate::json!($value)),] $($($rest)*)?)
    };
    (@members $done:tt $key:tt : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@members $done $key : $value $(, $($rest)*)?)
    };
    (@items [$($done:expr,)*]) => { ::std::vec![$($done),*] };
    (@items [$($done:expr,)*] $item:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@items [$($done,)* $crate::json!($item),] $($($rest)*)?)
    };
    (@items $done:tt $item:expr $(, $($rest:tt)*)?) => { $crate::json!(@items $done $item $(, $($rest)*)?) };
    (null) => { $crate::Value::Null };
    ({ $($members:tt)* }) => {
        $crate::Value::Object($crate::serde_json::Map::from_iter($crate::json!(@members [] $($members)*)))
    };
    ([ $($items:tt)* ]) => { $crate::Value::Array($crate::json!(@items [] $($items)*)) };
    ($value:expr) => { $crate::__private::to_value(&$value) };
}

/// Converts one expression inside [`json!`].
#[track_caller]
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Value {
    or_panic(strict::to_value(value))
}

/// For the places whose signature has no room for an error.
#[track_caller]
#[expect(clippy::panic)]
pub(crate) fn or_panic<T>(result: Result<T, impl fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// Writes `value` as JSON, refusing NaN and infinity. `what` names it in the error.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T, what: &str) -> Result<String> {
    strict::to_string(value)
        .map_err(|error| Error::new(ErrorKind::InvalidRequest, format!("{what} is not valid JSON: {error}")))
}

/// Reads `text` as a `T`. The error names `what` and the path of the field at fault.
pub(crate) fn decode<'a, T: Deserialize<'a>>(text: &'a str, what: impl fmt::Display) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path is slow, so only a failure pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let reason = tracked.err().map_or_else(|| error.to_string(), |tracked| tracked.to_string());
        let problem = if is_valid(text) { "does not fit" } else { "is not valid JSON" };
        Error::decode(format!("{what} {problem}: {reason}"))
    })
}

pub(crate) fn is_valid(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// The schema of what `T` reads, or with `for_output` of what it writes, as one object with no `$ref`
/// unless the type is recursive: several providers follow no references.
pub(crate) fn schema_of<T: JsonSchema>(for_output: bool) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let settings = if for_output { settings.for_serialize() } else { settings };
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The members of a JSON object, in order and still as text.
#[derive(Default)]
pub(crate) struct Members<'a>(pub(crate) Vec<(String, &'a str)>);

impl<'a> Members<'a> {
    /// Empty unless `text` is an object.
    pub(crate) fn of(text: &'a str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rev().find(|(key, _)| key == name).map(|(_, value)| *value)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}
