//! Free-form JSON, which passes through the host as text so that no number loses a digit.

use serde_json::value::RawValue;

/// How deep JSON may nest. Parsers downstream recurse, and commonly stop here.
pub(crate) const MAX_DEPTH: usize = 128;

fn validate(text: String) -> Result<Box<RawValue>, String> {
    RawValue::from_string(text).map_err(|error| format!("is not JSON: {error}"))
}

/// Checks that `text` is JSON within [`MAX_DEPTH`], and removes its insignificant white space.
pub(crate) fn checked(text: String) -> Result<String, String> {
    compact(validate(text)?)
}

/// Whether [`checked`] would take `text`.
pub(crate) fn is_valid(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok_and(|raw| without_space(raw.get()).is_ok())
}

/// As [`checked`], for text that must be an object.
pub(crate) fn checked_object(text: String) -> Result<String, String> {
    compact(object(validate(text)?)?)
}

/// As [`checked`], in the form that serialises as the value which it spells.
pub(crate) fn parse(text: String) -> Result<Box<RawValue>, String> {
    let raw = validate(text)?;
    without_space(raw.get())?.map_or(Ok(raw), validate)
}

/// As [`checked`], for what is known to be JSON.
pub(crate) fn compact(raw: Box<RawValue>) -> Result<String, String> {
    Ok(without_space(raw.get())?.unwrap_or_else(|| into_text(raw)))
}

pub(crate) fn object(raw: Box<RawValue>) -> Result<Box<RawValue>, String> {
    if raw.get().starts_with('{') { Ok(raw) } else { Err("must be a JSON object".to_owned()) }
}

/// The JSON text of a raw value, without a copy.
pub fn into_text(raw: Box<RawValue>) -> String {
    Box::<str>::from(raw).into()
}

/// A model's answer without the code fence that those with no JSON mode tend to put around it.
pub fn unfenced(text: &str) -> &str {
    let body = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    body.map_or(text, |body| body.trim_start_matches("json"))
}

/// About how much memory the values in `text` take once parsed, besides their strings.
pub(crate) fn size_as_tree(text: &str) -> usize {
    const VALUE_BYTES: usize = 128;
    let (mut position, mut values) = (0, 0);
    while let Some(byte) = text.as_bytes().get(position) {
        position += 1;
        match byte {
            b'"' => position = end_of_string(text.as_bytes(), position),
            b'{' | b'[' | b',' | b':' => values += 1,
            _ => {}
        }
    }
    values * VALUE_BYTES
}

/// Checks the depth of valid JSON. Gives `None` if it has no insignificant white space.
fn without_space(text: &str) -> Result<Option<String>, String> {
    let (mut compacted, mut copied, mut position, mut depth) = (String::new(), 0, 0, 0);
    if !text.starts_with(['{', '[']) {
        return Ok(None);
    }
    while let Some(byte) = text.as_bytes().get(position) {
        position += 1;
        match byte {
            b'"' => position = end_of_string(text.as_bytes(), position),
            b'{' | b'[' if depth == MAX_DEPTH => return Err(format!("nests deeper than {MAX_DEPTH} levels")),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b' ' | b'\t' | b'\n' | b'\r' => {
                compacted.push_str(&text[copied..position - 1]);
                copied = position;
            }
            _ => {}
        }
    }
    Ok((copied > 0).then(|| compacted + &text[copied..]))
}

fn end_of_string(bytes: &[u8], mut position: usize) -> usize {
    while let Some(offset) = bytes.get(position..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        position += offset + 1;
        if bytes.get(position - 1) == Some(&b'"') {
            return position;
        }
        position += 1;
    }
    bytes.len()
}

/// Serialises JSON text as the value that it spells, so that journals are readable.
pub(crate) mod inline {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::value::RawValue;

    pub fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        match super::parse(text.to_owned()) {
            Ok(raw) => raw.serialize(serializer),
            // Only a guest's request can be malformed, and those are compared, never read back.
            Err(_) => serializer.serialize_str(text),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(super::into_text)
    }
}

/// As [`inline`], for a field that is left out when absent, so that `null` stays a value.
pub(crate) mod inline_option {
    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(text: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
        super::inline::serialize(text.as_deref().unwrap_or("null"), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
        super::inline::deserialize(deserializer).map(Some)
    }
}

/// Serialises bytes as a string if they are UTF-8 and as `{"base64": ...}` otherwise.
pub(crate) mod bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Form {
        Text(String),
        Binary { base64: String },
    }

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(bytes) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Form::Binary { base64: BASE64_STANDARD.encode(bytes) }.serialize(serializer),
        }
    }

    pub fn serialize_some<S: Serializer>(bytes: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(bytes.as_deref().unwrap_or_default(), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<Vec<u8>>>(deserializer: D) -> Result<T, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Text(text) => Ok(text.into_bytes()),
            Form::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(serde::de::Error::custom),
        }
        .map(T::from)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let leaf =
            prop_oneof![any::<i64>().prop_map(Value::from), r#"[ \n"\\\[\]{}é]{0,8}"#.prop_map(Value::from)];
        leaf.prop_recursive(4, 32, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((r#"[ a"\\]{0,3}"#, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn pretty_text_compacts_to_the_plain_form(value in values()) {
            let pretty = format!(" {value:#}\r\n");
            prop_assert_eq!(into_text(parse(pretty.clone()).unwrap()), value.to_string());
            prop_assert_eq!(checked(pretty).unwrap(), value.to_string());
        }
    }

    #[test]
    fn big_numbers_keep_their_digits() {
        assert_eq!(
            parse("[ 123456789012345678901234567890 ]".into()).unwrap().get(),
            "[123456789012345678901234567890]"
        );
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(nested(MAX_DEPTH)).is_ok());
        assert!(parse(nested(1_000_000)).unwrap_err().contains("nests deeper"));
    }
}
