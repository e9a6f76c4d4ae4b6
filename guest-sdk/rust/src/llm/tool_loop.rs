//! Lets a model call tools until it answers.

use std::rc::Rc;

use futures::future::{LocalBoxFuture, join_all};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FinishReason, Message, Request, ToolCall, ToolChoice, ToolResult, Usage};
use crate::sys::Host;
use crate::tools::{Definition, Tools};
use crate::{Error, ErrorKind, Failure, Json, Result, json};

type Function<'a> = Box<dyn Fn(Json) -> LocalBoxFuture<'a, Result<String, Failure>> + 'a>;

/// The tools that a model may use: the host's, and the agent's own functions. It can call no others.
///
/// ```
/// # use islet_sdk::prelude::*;
/// #[data]
/// struct Sum {
///     numbers: Vec<f64>,
/// }
///
/// # async fn run(question: String, ctx: &Context) -> AgentResult<String> {
/// let tools = ctx.tools.toolbox().await?
///     .function("sum", "Adds numbers", async |Sum { numbers }| Ok(numbers.iter().sum::<f64>()));
/// ok(ctx.llm.run_tools(question, &tools).await?.text)
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct Toolbox<'a> {
    /// A tool with no function is the host's.
    tools: Vec<(Definition, Option<Function<'a>>)>,
}

impl<'a> Toolbox<'a> {
    /// No tools yet. [`Tools::toolbox`] starts from all of the host's.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds tools from [`Tools::list`]. A tool replaces an earlier one of the same name.
    pub fn host_tools(self, tools: impl IntoIterator<Item = Definition>) -> Self {
        tools.into_iter().fold(self, |toolbox, tool| toolbox.add(tool, None))
    }

    /// Adds a function, whose argument type gives the schema. The model reads a string that it returns as
    /// it is, and anything else as JSON.
    pub fn function<A: DeserializeOwned + JsonSchema, T: Serialize>(
        self,
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl AsyncFn(A) -> Result<T, Failure> + 'a,
    ) -> Self {
        let function = Rc::new(function);
        let erased: Function<'a> = Box::new(move |arguments| {
            let function = function.clone();
            Box::pin(async move {
                let output = function(json::decode(arguments.text(), "the tool's input")?).await?;
                let text = json::encode(&output, "the tool's output")?;
                Ok(serde_json::from_str(&text).unwrap_or(text))
            })
        });
        self.add(Definition::of::<A>(name, description), Some(erased))
    }

    /// What the model is offered.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.tools.iter().map(|(tool, _)| tool)
    }

    fn add(mut self, tool: Definition, function: Option<Function<'a>>) -> Self {
        self.tools.retain(|(other, _)| other.name != tool.name);
        self.tools.push((tool, function));
        self
    }

    async fn answer(&self, host: &Tools, call: &ToolCall) -> ToolResult {
        match self.tools.iter().find(|(tool, _)| tool.name == call.name) {
            Some((_, Some(function))) => match function(call.arguments.clone()).await {
                Ok(content) => call.result(content),
                Err(failure) => call.error(failure.message),
            },
            Some((_, None)) => match host.call(&call.name, &call.arguments).accept_error().await {
                Ok(reply) => {
                    // A tool may give structured content and no text.
                    let content =
                        if reply.text.is_empty() { reply.value.unwrap_or_default() } else { reply.text };
                    ToolResult { is_error: reply.is_error, ..call.result(content) }
                }
                Err(error) => call.error(error.message()),
            },
            None => {
                let names = Vec::from_iter(self.definitions().map(|tool| tool.name.as_str())).join(", ");
                call.error(format!("unknown tool {}; the tools are: {names}", call.name))
            }
        }
    }
}

/// A finished tool loop.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolRun {
    /// The model's answer.
    pub text: String,
    /// The whole conversation, with each tool call and result, and the answer last.
    pub messages: Vec<Message>,
    /// How many turns the model took.
    pub steps: u32,
    /// Tokens spent in all turns.
    pub usage: Usage,
    /// The resolved `provider:model`.
    pub model: String,
    /// Why the last turn ended.
    pub finish_reason: FinishReason,
}

impl ToolRun {
    /// Every tool call of the conversation, in order.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.messages.iter().flat_map(Message::tool_calls)
    }
}

pub(super) async fn run(host: &Host, mut request: Request, toolbox: &Toolbox<'_>) -> Result<ToolRun> {
    let tools = Tools(host.clone());
    let mut usage = Usage::default();
    request.tools.extend(toolbox.definitions().cloned());
    for steps in 1..=request.max_steps {
        let reply = host.generate(request.clone()).await?;
        usage += reply.usage;
        if reply.tool_calls().next().is_none() {
            let mut messages = request.messages;
            messages.push(reply.message);
            let (text, model, finish_reason) = (reply.text, reply.model, reply.finish_reason);
            return Ok(ToolRun { text, messages, steps, usage, model, finish_reason });
        }
        if steps < request.max_steps {
            let results = join_all(reply.tool_calls().map(|call| toolbox.answer(&tools, call))).await;
            request.messages.extend([reply.message, Message::tool_results(results)]);
            // A standing demand for a tool would never let the model answer.
            request.tool_choice = ToolChoice::Auto;
        }
    }
    let message = format!("the model gave no answer within {} steps; raise max_steps", request.max_steps);
    Err(Error::new(ErrorKind::OverBudget, message))
}
