//! Listing the granted tools.

use std::sync::{Arc, Once};
use std::time::Duration;

use serde::Serialize;
use tracing::Span;

use super::Toolbox;
use crate::budget::Counter;
use crate::capability::{Admission, CallContext, Capability, Ending, Import, RunContext, Weight, call_span};
use crate::grants::Ask;
use crate::json;
use crate::text::{brief, counted};
use crate::world::{CallError, ToolDefinition, size_of_texts};

/// A server's first start may download it.
const TIMEOUT: Duration = Duration::from_mins(2);

pub(crate) struct ToolList {
    toolbox: Arc<Toolbox>,
    explained: Once,
}

#[derive(Clone, Serialize)]
pub(crate) struct Request {}

impl ToolList {
    pub fn new(toolbox: Arc<Toolbox>) -> Self {
        Self { toolbox, explained: Once::new() }
    }
}

impl Capability for ToolList {
    type Request = Request;
    type Call = ();

    const LABEL: &str = "tool";
    const ACTION: &str = "listing tools";
    const OPERATION: &str = "list_tools";
    const COUNTER: Counter = Counter::Unreported { did: "listed its tools", limit: 1000 };

    fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>> {
        Some(match (interface, name) {
            ("tools", "start-list") => import.start::<Self, _>(|()| Request {}),
            ("tools", "finish-list") => import.finish::<Self, _>(|tools| tools),
            _ => return None,
        })
    }

    /// Listing has no grant of its own.
    fn asks(&self) -> Vec<Ask> {
        Vec::new()
    }

    fn idle_grants(&self) -> Vec<String> {
        Vec::new()
    }

    fn weigh(_: &Request) -> Weight {
        Weight::default()
    }

    fn is_repeatable(_: &Request) -> bool {
        true
    }

    fn admit(&self, _: Request, _: &RunContext) -> Result<Admission<()>, CallError> {
        Ok(Admission::new((), None, TIMEOUT))
    }

    fn span((): &()) -> Span {
        call_span!("list_tools",)
    }

    async fn perform(&self, (): &mut (), context: CallContext<'_>) -> Result<Vec<ToolDefinition>, CallError> {
        let Toolbox { tools, grants } = &*self.toolbox;
        let tools =
            if grants.is_empty() { Vec::new() } else { tools.of(&context.run.caller).await.list().await? };
        self.explained
            .call_once(|| grants.explain_listing(tools.iter().map(|it| it.definition.name.as_str())));
        Ok(tools.into_iter().map(|tool| tool.definition).filter(|tool| grants.includes(&tool.name)).collect())
    }

    fn scrub(tools: Vec<ToolDefinition>, run: &RunContext) -> Result<Vec<ToolDefinition>, CallError> {
        let scrub = |mut tool: ToolDefinition| {
            for text in [&mut tool.name, &mut tool.description, &mut tool.input_schema] {
                run.scrub(text);
            }
            let unusable = |fault| {
                CallError::upstream(None, format!("the schema of tool {:?} {fault}", brief(&tool.name)))
            };
            tool.input_schema = json::checked(tool.input_schema).map_err(unusable)?;
            Ok(tool)
        };
        tools.into_iter().map(scrub).collect()
    }

    fn record(_: &Span, _: &Vec<ToolDefinition>) -> Option<String> {
        None
    }

    fn reply_size(tools: &Vec<ToolDefinition>) -> usize {
        size_of_texts(tools.iter().flat_map(ToolDefinition::texts))
    }

    fn describe_request(_: &str) -> serde_json::Result<String> {
        Ok("(list)".to_owned())
    }

    fn describe_reply(tools: &Vec<ToolDefinition>) -> Ending {
        Ending::Replied(counted(tools.len() as u64, "tool"))
    }
}
