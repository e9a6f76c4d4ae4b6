//! The tools that the operator granted: MCP servers, artifacts and, under Friday, the platform's.
//!
//! ```
//! # use islet_sdk::prelude::*;
//! # async fn run(ctx: &Context) -> AgentResult {
//! let now: Value = ctx.tools.call("get_current_time", json!({"timezone": "Asia/Tokyo"})).await?.json()?;
//! let saved = ctx.tools.create_artifact("Tokyo", "The time in Tokyo", now.to_string()).await?;
//! Ok(Success::new(now).artifact(saved))
//! # }
//! ```

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::llm::Toolbox;
use crate::sys::Host;
use crate::{ArtifactRef, Call, Error, ErrorKind, Json, Result, json};

/// Lists and calls tools.
#[derive(Clone, Debug, Default)]
pub struct Tools(pub(crate) Host);

impl Tools {
    /// The granted tools. With no grant, the list is empty.
    pub async fn list(&self) -> Result<Vec<Definition>> {
        self.0.list_tools().await
    }

    /// All granted tools, ready for [`Llm::run_tools`](crate::llm::Llm::run_tools).
    pub async fn toolbox<'a>(&self) -> Result<Toolbox<'a>> {
        Ok(Toolbox::new().host_tools(self.list().await?))
    }

    /// Calls a tool with an object of arguments, or `()` for none. A failure that the tool reports is an
    /// [`ErrorKind::Tool`] error, unless you [`accept_error`](Call::accept_error).
    pub fn call(&self, name: impl Into<String>, arguments: impl Serialize) -> Call<'_, Request, Reply> {
        let request = Request { name: name.into(), ..Request::default() };
        let call = Call::new(request, async |request: Request| {
            let (name, accept_error) = (request.name.clone(), request.accept_error);
            let reply = self.0.call_tool(request).await?;
            if reply.is_error && !accept_error {
                return Err(Error::new(ErrorKind::Tool, format!("the tool {name} failed: {}", reply.text)));
            }
            Ok(reply)
        });
        call.try_with(|request| {
            let text = json::encode(&arguments, "the tool's input")?;
            if text != "null" {
                request.arguments = Json::from_text(text);
            }
            Ok(())
        })
    }

    /// Stores text or bytes, and gives the ref to return with the result. Friday wants a title of 1 to 200
    /// characters and a summary of 10 to 500.
    pub fn create_artifact(
        &self,
        title: impl Into<String>,
        summary: impl Into<String>,
        content: impl Into<Vec<u8>>,
    ) -> Call<'_, NewArtifact, ArtifactRef> {
        let (content, content_encoding) = match String::from_utf8(content.into()) {
            Ok(text) => (text, None),
            Err(binary) => (BASE64_STANDARD.encode(binary.as_bytes()), Some("base64")),
        };
        let data = File { kind: "file", content, content_encoding, mime_type: None, original_name: None };
        Call::new(
            NewArtifact { data, title: title.into(), summary: summary.into() },
            async |new: NewArtifact| {
                let stored: Artifact = self.call("create_artifact", &new).await?.json()?;
                let or = |text: String, sent: &str| if text.is_empty() { sent.to_owned() } else { text };
                Ok(ArtifactRef::new(
                    stored.id,
                    or(stored.kind, new.data.kind),
                    or(stored.summary, &new.summary),
                ))
            },
        )
    }

    /// Reads a stored artifact.
    pub async fn get_artifact(&self, id: &str) -> Result<Artifact> {
        self.call("get_artifact", json!({"artifactId": id})).await?.json()
    }
}

/// A tool, as the host lists it and as a model is offered it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Definition {
    /// What a call names.
    pub name: String,
    /// What it does, for a model to read.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub input_schema: Json,
}

impl Definition {
    /// A tool whose arguments are an `A`.
    pub fn of<A: JsonSchema>(name: impl Into<String>, description: impl Into<String>) -> Self {
        let mut schema = json::schema_of::<A>(false);
        // Providers take only object schemas, and that of `Value` or of an enum does not say `object`.
        if let Some(keywords) = schema.as_object_mut() {
            keywords.entry("type").or_insert_with(|| "object".into());
        }
        Self { name: name.into(), description: description.into(), input_schema: schema.into() }
    }
}

/// What is sent to a tool. Tests read it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: Json,
    /// For the whole call.
    pub timeout: Option<Duration>,
    accept_error: bool,
}

impl Call<'_, Request, Reply> {
    /// Limits the call. The default is an hour, since a tool may wait for a person.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|request| request.timeout = Some(limit))
    }

    /// Gives a failure that the tool reports as a [`Reply`] with `is_error` set.
    pub fn accept_error(self) -> Self {
        self.with(|request| request.accept_error = true)
    }
}

/// What a tool answered.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The text parts, joined by newlines.
    pub text: String,
    /// As the tool gave it: for MCP, `{content, isError?, structuredContent?}`.
    pub raw: Json,
    /// Whether the tool reported a failure.
    pub is_error: bool,
    pub(crate) value: Option<String>,
}

impl Reply {
    /// The structured content, or else the text, decoded from JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        json::decode(self.value.as_ref().unwrap_or(&self.text), "the tool's reply")
    }

    /// Makes the reply of a tool that failed, as a test does to script one.
    pub fn error(text: impl Into<String>) -> Self {
        Self::scripted(text.into(), true)
    }

    fn scripted(text: String, is_error: bool) -> Self {
        let raw = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        Self { text, raw: raw.into(), is_error, value: None }
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::scripted(text.to_owned(), false)
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self::scripted(value.to_string(), false)
    }
}

/// An artifact that is about to be stored.
#[derive(Clone, Debug, Serialize)]
pub struct NewArtifact {
    data: File,
    title: String,
    summary: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(rename = "type")]
    kind: &'static str,
    content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    mime_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_encoding: Option<&'static str>,
}

impl Call<'_, NewArtifact, ArtifactRef> {
    /// Sets the media type, such as `text/markdown`.
    pub fn mime_type(self, mime_type: impl Into<String>) -> Self {
        self.with(|artifact| artifact.data.mime_type = Some(mime_type.into()))
    }

    /// Sets the name that a download gets.
    pub fn file_name(self, name: impl Into<String>) -> Self {
        self.with(|artifact| artifact.data.original_name = Some(name.into()))
    }
}

/// A stored artifact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// What a ref names.
    pub id: String,
    /// Such as `file`.
    #[serde(rename = "type", default)]
    pub kind: String,
    /// The heading.
    #[serde(default)]
    pub title: String,
    /// A line about the content.
    #[serde(default)]
    pub summary: String,
    /// What the store knows about the file.
    #[serde(default)]
    pub data: Value,
    /// The content, if it is text.
    pub contents: Option<String>,
}
