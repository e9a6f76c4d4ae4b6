//! One agent as a tool: its definition, the request that arguments make, and the result of an outcome.

use std::sync::Arc;

use islet_host::{Agent, Failure, FailureKind, Outcome, RunOptions, RunRequest};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, MetaObject, Tool};
use serde_json::{Value, json};

use super::shape::Shape;

pub struct AgentTool {
    agent: Agent,
    input: Shape,
    output: Option<Shape>,
}

impl AgentTool {
    pub fn new(agent: Agent) -> Result<Self, Failure> {
        let metadata = agent.metadata();
        let shape = |schema: &Option<String>, member| {
            let schema = schema.as_deref().map(serde_json::from_str).transpose();
            let unreadable = |error| {
                Failure::new(FailureKind::Config, format!("{}: cannot read its schema: {error}", metadata.id))
            };
            schema.map(|schema| schema.map(|schema| Shape::of(schema, member))).map_err(unreadable)
        };
        let input = shape(&metadata.input_schema, "input")?.unwrap_or_else(Shape::prompt);
        let output = shape(&metadata.output_schema, "result")?;
        Ok(Self { agent, input, output })
    }

    pub fn name(&self) -> &str {
        &self.agent.metadata().id
    }

    pub fn definition(&self) -> Tool {
        let metadata = self.agent.metadata();
        let mut paragraphs = vec![metadata.description.clone()];
        paragraphs
            .extend(metadata.constraints.iter().map(|constraints| format!("Constraints: {constraints}")));
        paragraphs.extend(metadata.examples.iter().map(|example| format!("Example: {example}")));
        let mut tool = Tool::new(metadata.id.clone(), paragraphs.join("\n\n"), self.input.schema.clone());
        tool.title.clone_from(&metadata.display_name);
        tool.output_schema = self.output.as_ref().map(|shape| Arc::new(shape.schema.clone()));
        tool
    }

    /// Bad arguments are a result too, so that the model that sent them can correct them.
    pub async fn call(&self, arguments: JsonObject, options: RunOptions) -> CallToolResult {
        let outcome = match self.request(arguments) {
            Ok(request) => self.agent.run(request, options).await,
            Err(fault) => Failure::new(FailureKind::Input, fault).into(),
        };
        self.result(&outcome).with_meta(details(outcome))
    }

    fn request(&self, arguments: JsonObject) -> Result<RunRequest, String> {
        match self.input.extract(arguments)? {
            Value::String(text) => Ok(RunRequest::new(text)),
            _ if self.agent.metadata().input_schema.is_none() => {
                Err("the argument `prompt` must be a string".to_owned())
            }
            // Both places, as in a Friday job, since agents look in either.
            object @ Value::Object(_) => {
                let request = json!({"prompt": object.to_string(), "context": {"input": {"config": object}}});
                serde_json::from_value(request).map_err(|error| error.to_string())
            }
            other => Ok(RunRequest::new(other.to_string())),
        }
    }

    fn result(&self, outcome: &Outcome) -> CallToolResult {
        let json = match &outcome.result {
            Ok(success) => success.data.get(),
            Err(failure) => return CallToolResult::error(vec![ContentBlock::text(&failure.message)]),
        };
        let data = serde_json::from_str::<Value>(json).ok();
        let mut result = CallToolResult::success(vec![ContentBlock::text(
            data.as_ref().and_then(Value::as_str).unwrap_or(json),
        )]);
        result.structured_content = match &self.output {
            Some(shape) => data.map(|data| shape.embed(data)),
            None => data,
        }
        .filter(Value::is_object);
        result
    }
}

/// What `islet run --json` prints, without the data.
fn details(mut outcome: Outcome) -> Option<MetaObject> {
    if let Ok(success) = &mut outcome.result {
        success.data = Box::default();
    }
    let mut details = serde_json::to_value(outcome).ok()?;
    details.as_object_mut()?.shift_remove("data");
    Some(MetaObject(JsonObject::from_iter([("islet".to_owned(), details)])))
}
