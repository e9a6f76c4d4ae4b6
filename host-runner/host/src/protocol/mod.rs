//! The types of the WIT world. `wit/` documents each field, and Wasmtime checks these against every
//! component at load. Their serde form is the journal's, so it is a stored format.
#![allow(missing_docs, reason = "wit/ is the reference")]

mod call;
mod context;
mod error;
mod extras;
pub mod http;
pub mod llm;
mod metadata;
mod model;
pub mod tools;

pub use call::Reply;
pub(crate) use call::{CallKind, Request};
pub use context::{Context, Session, Skill, Zone};
pub use error::{CallError, UpstreamFailure};
pub use extras::{ArtifactRef, Extras, OutlineRef};
pub use metadata::{DeclaredServer, EnvVar, LinkRef, LlmDefaults, Metadata, is_agent_id};
pub(crate) use metadata::{is_server_id, is_variable_name};
pub use model::{ModelId, Provider};

/// Serialises bytes as a string if they are UTF-8 and as `{"base64": ...}` otherwise.
mod bytes_form {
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

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        match Form::deserialize(deserializer)? {
            Form::Text(text) => Ok(text.into_bytes()),
            Form::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(serde::de::Error::custom),
        }
    }
}

/// The memory that a list of strings takes, counting the strings themselves so that empty ones cost too.
fn size_of_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.len() + size_of::<String>()).sum()
}

fn both<A>((name, value): &(A, A)) -> [&A; 2] {
    [name, value]
}
