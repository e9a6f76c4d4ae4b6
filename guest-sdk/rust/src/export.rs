//! What `#[agent]` connects: the metadata, and a run from prompt to result.

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{AgentResult, Context, Failure, Success, executor, json};

pub trait Agent {
    fn metadata() -> Metadata;
    /// The data is JSON text.
    fn execute(prompt: String, ctx: Context) -> AgentResult<String>;
}

type Text = &'static str;

/// Schemas and server configs are JSON text, so that an agent with none links no code to print them.
pub struct Metadata {
    pub id: Text,
    pub version: Text,
    pub description: Text,
    pub display_name: Option<Text>,
    pub summary: Option<Text>,
    pub constraints: Option<Text>,
    pub examples: &'static [Text],
    pub input_schema: Option<String>,
    pub output_schema: Option<String>,
    pub use_workspace_skills: bool,
    pub llm: Option<LlmDefaults>,
    pub env: Vec<EnvVar>,
    pub mcp: Vec<(Text, String)>,
    pub http: &'static [Text],
    pub tools: &'static [Text],
}

pub struct LlmDefaults {
    pub provider: Option<Text>,
    pub model: Option<Text>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
}

pub struct EnvVar {
    pub name: Text,
    pub description: Option<Text>,
    pub required: bool,
    pub default: Option<Text>,
    pub validation: Option<Text>,
    /// The provider and the key.
    pub link: Option<(Text, Text)>,
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an agent's input",
    label = "needs `Deserialize` and `JsonSchema`",
    note = "put `#[data]` on the type, or take the prompt as a `String`"
)]
pub trait TypedInput: Sized {
    fn find(prompt: &str, ctx: &Context) -> Result<Self, Failure>;
    fn schema() -> String;
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + JsonSchema> TypedInput for T {
    fn find(prompt: &str, ctx: &Context) -> Result<Self, Failure> {
        Ok(ctx.parse_input(prompt)?)
    }

    fn schema() -> String {
        schema_of::<T>(false)
    }
}

#[diagnostic::on_unimplemented(
    message = "an agent must return `AgentResult<T>` with a `T` that is `Serialize`, not `{Self}`",
    note = "return `ok(data)` or `err(message)`, and put `#[data]` on your own types"
)]
pub trait Outcome {
    fn encode(self) -> AgentResult<String>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Outcome for AgentResult<T> {
    fn encode(self) -> AgentResult<String> {
        let Success { data, reasoning, artifact_refs, outline_refs } = self?;
        Ok(Success { data: json::encode(&data, "the result")?, reasoning, artifact_refs, outline_refs })
    }
}

pub fn run<R: Outcome>(handler: impl Future<Output = R>) -> AgentResult<String> {
    executor::run(handler)?.encode()
}

/// Stands for a handler's return type. `(&returns).schema()` resolves to [`WithSchema`] if the data has a
/// schema and to [`WithoutSchema`] if not, so that any `Serialize` can be returned.
pub struct Returns<R>(PhantomData<R>);

impl<R> Returns<R> {
    pub fn of<F: Future<Output = R>>(_call: impl FnOnce() -> F) -> Self {
        Self(PhantomData)
    }
}

/// An inherent method outranks both traits. It spares the commonest agents the schema generator, which is
/// a third of their size.
impl Returns<AgentResult<String>> {
    pub fn schema(&self) -> Option<String> {
        Some(r#"{"type":"string"}"#.to_owned())
    }
}

pub trait WithSchema {
    fn schema(&self) -> Option<String>;
}

impl<T: JsonSchema> WithSchema for Returns<AgentResult<T>> {
    fn schema(&self) -> Option<String> {
        // The schema of `Value` has only a title, which tells a caller nothing.
        let says_something = |schema: &Value| schema.as_object().is_some_and(|keys| keys.len() > 1);
        Some(json::schema_of::<T>(true)).filter(says_something).map(|schema| schema.to_string())
    }
}

pub trait WithoutSchema {
    fn schema(&self) -> Option<String> {
        None
    }
}

impl<R> WithoutSchema for &Returns<R> {}

pub fn schema_of<T: JsonSchema>(for_output: bool) -> String {
    json::schema_of::<T>(for_output).to_string()
}

/// An argument for a call that is only type-checked.
pub fn never<T>() -> T {
    unreachable!("this call is never made")
}
