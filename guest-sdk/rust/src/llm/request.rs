//! What a model is asked, and the options that shape it.

use std::time::Duration;

use serde::Serialize;

use super::{IntoMessages, Message, Response, Role, ToolRun};
use crate::tools::Definition;
use crate::{Call, Json, json};

const DEFAULT_MAX_STEPS: u32 = 10;

/// A generation that has not been awaited yet.
pub type Generate<'a, T> = Call<'a, Request, T>;

/// What is sent. The methods of [`Generate`] fill it in, and tests read it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// `provider:model`.
    pub model: Option<String>,
    /// The most tokens to generate.
    pub max_tokens: Option<u32>,
    /// 0 to 2.
    pub temperature: Option<f64>,
    /// The JSON Schema of the object to generate.
    pub output_schema: Option<Json>,
    /// The tools that the model may ask for.
    pub tools: Vec<Definition>,
    /// Whether it must.
    pub tool_choice: ToolChoice,
    /// Tuning options, such as `topP`.
    pub provider_options: Option<Json>,
    /// For the whole call.
    pub timeout: Option<Duration>,
    pub(super) max_steps: u32,
}

/// Whether the model must use a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must answer without a tool.
    Forbidden,
    /// It must call at least one.
    Required,
    /// It must call this one.
    Named(String),
}

impl Request {
    pub(super) fn new(messages: impl IntoMessages) -> Self {
        Self { messages: messages.into_messages(), max_steps: DEFAULT_MAX_STEPS, ..Self::default() }
    }
}

impl<T> Generate<'_, T> {
    /// Adds instructions, after any that open the conversation.
    pub fn system(self, instructions: impl Into<String>) -> Self {
        self.with(|request| {
            let at = request.messages.iter().take_while(|message| message.role == Role::System).count();
            request.messages.insert(at, Message::system(instructions));
        })
    }

    /// Picks a model, as `provider:model`. The default is the agent's; the operator's `--model` wins.
    pub fn model(self, model: impl Into<String>) -> Self {
        self.with(|request| request.model = Some(model.into()))
    }

    /// Limits the reply. Cut text has [`FinishReason::Length`](super::FinishReason::Length); a cut object
    /// or tool call is an error.
    pub fn max_tokens(self, max_tokens: u32) -> Self {
        self.with(|request| request.max_tokens = Some(max_tokens))
    }

    /// Sets the temperature, 0 to 2.
    pub fn temperature(self, temperature: f64) -> Self {
        self.with(|request| request.temperature = Some(temperature))
    }

    /// Offers tools that the agent will answer itself. See also [`Llm::run_tools`](super::Llm::run_tools).
    pub fn tools(self, tools: impl IntoIterator<Item = Definition>) -> Self {
        self.with(|request| request.tools.extend(tools))
    }

    /// Sets whether the model must use a tool. In a tool loop, a demand holds for the first turn.
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        self.with(|request| request.tool_choice = choice)
    }

    /// Passes tuning options in camelCase, such as `json!({"topP": 0.9})`.
    pub fn provider_options(self, options: impl Serialize) -> Self {
        self.try_with(|request| {
            request.provider_options = Some(Json::from_text(json::encode(&options, "provider_options")?));
            Ok(())
        })
    }

    /// Limits each call to the model, with its retries and repair. The default is 10 minutes.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|request| request.timeout = Some(limit))
    }
}

impl<T> Generate<'_, Response<T>> {
    /// Sets the JSON Schema that the reply must fit, in place of the type's own.
    pub fn schema(self, schema: impl Serialize) -> Self {
        self.try_with(|request| {
            request.output_schema = Some(Json::from_text(json::encode(&schema, "the schema")?));
            Ok(())
        })
    }
}

impl Generate<'_, ToolRun> {
    /// Limits the model's turns. The default is 10. If the last one still asks for tools, they are not run
    /// and the loop fails with [`ErrorKind::OverBudget`](crate::ErrorKind::OverBudget).
    pub fn max_steps(self, max_steps: u32) -> Self {
        self.with(|request| request.max_steps = max_steps)
    }
}
