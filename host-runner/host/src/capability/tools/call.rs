//! Calling a tool.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::Span;

use super::Toolbox;
use super::output::ToolOutput;
use super::types::Request;
use crate::budget::Counter;
use crate::capability::{
    Admission, CallContext, Caller, Capability, Ending, Import, RunContext, Weight, call_span,
};
use crate::config::Limits;
use crate::grants::Ask;
use crate::text::{brief, byte_count};
use crate::world::CallError;
use crate::{MAX_PAYLOAD, json};

/// MCP asks servers to keep to 128.
const MAX_NAME_BYTES: usize = 256;
/// A tool may wait for a person.
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);

pub(crate) struct ToolCall(Arc<Toolbox>);

#[derive(Deserialize)]
pub(crate) struct Call {
    name: String,
    arguments: Box<RawValue>,
    #[serde(skip)]
    caller: Arc<Caller>,
}

impl ToolCall {
    pub fn new(toolbox: Arc<Toolbox>) -> Self {
        Self(toolbox)
    }
}

impl Capability for ToolCall {
    type Request = Request;
    type Call = Call;

    const LABEL: &str = "tool";
    const ACTION: &str = "the tool call";
    const OPERATION: &str = "execute_tool";
    const COUNTER: Counter = Counter::Reported {
        name: "tool",
        noun: "tool",
        count: |usage| &mut usage.tool_calls,
        limit: Limits::max_tool_calls,
    };

    fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>> {
        Some(match (interface, name) {
            ("tools", "start") => import.start::<Self, _>(|(request,)| request),
            ("tools", "finish") => import.finish::<Self, _>(ToolOutput::whole),
            ("tools", "finish-split") => import.finish::<Self, _>(ToolOutput::split),
            _ => return None,
        })
    }

    fn asks(&self) -> Vec<Ask> {
        self.0.grants.asks()
    }

    fn idle_grants(&self) -> Vec<String> {
        self.0.grants.idle()
    }

    async fn shutdown(&self) {
        self.0.tools.shutdown().await;
    }

    fn weigh(Request { name, arguments, .. }: &Request) -> Weight {
        Weight { bytes: name.len() + arguments.len(), parsed: json::size_as_tree(arguments) }
    }

    /// Only its server can say.
    fn is_repeatable(_: &Request) -> bool {
        false
    }

    fn admit(&self, request: Request, run: &RunContext) -> Result<Admission<Call>, CallError> {
        let Request { name, arguments, timeout_ms } = request;
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(CallError::invalid(format!("a tool's name is 1 to {MAX_NAME_BYTES} bytes long")));
        }
        self.0.grants.check(&name)?;
        run.secrets.check_absent(arguments.as_bytes(), "in a tool's arguments")?;
        let arguments = json::parse(arguments).and_then(json::object).map_err(|fault| {
            CallError::invalid(format!("the value of the arguments for {:?} {fault}", brief(&name)))
        })?;
        Ok(Admission::new(Call { name, arguments, caller: run.caller.clone() }, timeout_ms, DEFAULT_TIMEOUT))
    }

    async fn may_repeat(&self, call: &Call) -> bool {
        let tools = self.0.tools.of(&call.caller).await.list().await.unwrap_or_default();
        tools.iter().any(|tool| tool.repeatable && tool.definition.name == call.name)
    }

    fn span(call: &Call) -> Span {
        call_span!(
            "execute_tool",
            otel.name = format!("execute_tool {}", call.name),
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = call.name,
        )
    }

    async fn perform(&self, call: &mut Call, _: CallContext<'_>) -> Result<ToolOutput, CallError> {
        let output = self.0.tools.of(&call.caller).await.call_for_output(&call.name, &call.arguments).await?;
        if output.size() > MAX_PAYLOAD { Err(CallError::too_large("the tool's reply")) } else { Ok(output) }
    }

    fn scrub(
        ToolOutput { mut json, mut text }: ToolOutput,
        run: &RunContext,
    ) -> Result<ToolOutput, CallError> {
        text.iter_mut().chain([&mut json]).for_each(|part| run.scrub(part));
        let unusable = |fault| CallError::upstream(None, format!("the tool's reply {fault}"));
        Ok(ToolOutput { json: json::checked(json).map_err(unusable)?, text })
    }

    fn record(_: &Span, output: &ToolOutput) -> Option<String> {
        output.is_error().then(|| "tool_error".to_owned())
    }

    fn reply_size(output: &ToolOutput) -> usize {
        output.size()
    }

    fn describe_request(json: &str) -> serde_json::Result<String> {
        serde_json::from_str(json).map(|Call { name, arguments, .. }| format!("{name} {arguments}"))
    }

    fn describe_reply(output: &ToolOutput) -> Ending {
        match output.clone().split() {
            reply if reply.is_error => Ending::Failed { kind: "tool error".to_owned(), message: reply.text },
            reply => Ending::Replied(byte_count(reply.text.len())),
        }
    }
}
