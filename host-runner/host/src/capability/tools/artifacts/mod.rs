//! Friday's artifact tools, on a local folder. As there, a tool's failure is a reply with `isError`.

mod store;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use store::{Draft, Store};

use super::backend::{ARTIFACT_TOOLS, Tool};
use crate::world::CallError;
use crate::world::ToolDefinition;

const CREATE: &str = ARTIFACT_TOOLS[0];
const GET: &str = ARTIFACT_TOOLS[1];

static CREATE_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let data = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["file"]},
            "content": {"type": "string", "description": "The text, or the bytes in base64"},
            "mimeType": {"type": "string"},
            "originalName": {"type": "string", "description": "A file name, such as report.md"},
            "contentEncoding": {"type": "string", "enum": ["base64"], "description": "Leave out for text"},
        },
        "required": ["type", "content"],
    });
    json!({
        "type": "object",
        "properties": {
            "data": data,
            "title": {"type": "string", "minLength": 1, "maxLength": 200},
            "summary": {"type": "string", "minLength": 10, "maxLength": 500},
        },
        "required": ["data", "title", "summary"],
    })
});

static GET_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "type": "object",
        "properties": {"artifactId": {"type": "string"}, "revision": {"type": "integer", "minimum": 1}},
        "required": ["artifactId"],
    })
});

#[derive(Deserialize)]
struct Create {
    data: File,
    title: String,
    summary: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    content: String,
    mime_type: Option<String>,
    original_name: Option<String>,
    content_encoding: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Get {
    artifact_id: String,
    revision: Option<f64>,
}

pub(super) struct Artifacts(Arc<Store>);

impl Artifacts {
    /// The folder is made when the first artifact is.
    pub fn new(folder: PathBuf, workspace: String) -> Self {
        Self(Arc::new(Store::new(folder, workspace)))
    }

    pub fn tools() -> [Tool; 2] {
        let tool = |name: &str, description: &str, schema: &Value| Tool {
            definition: ToolDefinition {
                name: name.into(),
                description: description.into(),
                input_schema: schema.to_string(),
            },
            repeatable: name == GET,
        };
        [
            tool(CREATE, "Save a file as an artifact, and get its id.", &CREATE_SCHEMA),
            tool(GET, "Read an artifact by its id.", &GET_SCHEMA),
        ]
    }

    /// `name` is one of [`ARTIFACT_TOOLS`].
    pub async fn call(&self, name: &str, arguments: &RawValue) -> Result<String, CallError> {
        let (store, arguments, creates) = (self.0.clone(), arguments.to_owned(), name == CREATE);
        let work = move || {
            let (outcome, error) = match creates {
                true => (create(&store, &arguments), "Failed to create artifact"),
                false => (get(&store, &arguments), "Failed to retrieve artifact"),
            };
            let is_error = outcome.is_err();
            let body = outcome.unwrap_or_else(|details| json!({"error": error, "details": details}));
            json!({"content": [{"type": "text", "text": body.to_string()}], "isError": is_error}).to_string()
        };
        tokio::task::spawn_blocking(work).await.map_err(|error| CallError::Other(error.to_string()))
    }
}

fn create(store: &Store, arguments: &RawValue) -> Result<Value, String> {
    let Create { data, title, summary } = checked(arguments, &CREATE_SCHEMA)?;
    let mut content = data.content.into_bytes();
    if data.content_encoding.is_some() {
        // Many encoders wrap their lines.
        content.retain(|byte| !byte.is_ascii_whitespace());
        content = STANDARD_PAD_INDIFFERENT
            .decode(content)
            .map_err(|error| format!("content is not base64: {error}"))?;
    }
    let draft =
        Draft { title, summary, mime_type: data.mime_type, original_name: data.original_name, content };
    store.create(draft).map(|artifact| json!(artifact))
}

fn get(store: &Store, arguments: &RawValue) -> Result<Value, String> {
    let Get { artifact_id, revision } = checked(arguments, &GET_SCHEMA)?;
    let (artifact, content) = store.get(&artifact_id)?;
    if revision.is_some_and(|revision| revision != f64::from(artifact.revision)) {
        return Err(format!("artifact {artifact_id} has only revision {}", artifact.revision));
    }
    let (key, text) = match store::as_text(&content) {
        Some(text) => ("contents", text),
        None => ("hint", "The content is binary, so it is not included."),
    };
    let mut reply = json!(artifact);
    if let Some(members) = reply.as_object_mut() {
        members.insert(key.to_owned(), text.into());
    }
    Ok(reply)
}

fn checked<T: DeserializeOwned>(arguments: &RawValue, schema: &Value) -> Result<T, String> {
    let arguments: Value = serde_json::from_str(arguments.get()).map_err(|error| error.to_string())?;
    jsonschema::validate(schema, &arguments).map_err(|error| {
        let place = format!("arguments{}", error.instance_path()).replace('/', ".");
        format!("{place}: {}", error.masked())
    })?;
    serde_json::from_value(arguments).map_err(|error| error.to_string())
}
