//! The MCP front: agents as the tools of an MCP server.

mod shape;
mod tool;

use std::sync::Arc;

use islet_host::{Agent, Event, EventSink, Failure, FailureKind, MAX_PAYLOAD, RunOptions};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use self::tool::AgentTool;
use crate::agents::refuse_duplicate_ids;
use crate::trace_context::TraceParent;

/// Offers each agent as a tool to one client, such as on stdin and stdout, until the client closes `input`.
pub async fn serve(
    agents: &[Agent],
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), Failure> {
    refuse_duplicate_ids(agents)?;
    let front = Front { tools: agents.iter().cloned().map(AgentTool::new).collect::<Result<_, _>>()? };
    let fault =
        match front.serve(AsyncRwTransport::new(input, output).with_max_line_length(MAX_PAYLOAD)).await {
            Ok(session) => session.waiting().await.err().map(|error| error.to_string()),
            Err(ServerInitializeError::ConnectionClosed(_)) => None,
            Err(error) => Some(format!("cannot start an MCP session: {error}")),
        };
    fault.map_or(Ok(()), |message| Err(Failure::new(FailureKind::Config, message)))
}

struct Front {
    tools: Vec<AgentTool>,
}

impl ServerHandler for Front {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("islet", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(AgentTool::definition).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || {
            let names: Vec<_> = self.tools.iter().map(AgentTool::name).collect();
            ErrorData::invalid_params(
                format!("there is no such tool; the tools are {}", names.join(", ")),
                None,
            )
        };
        let tool = self.tools.iter().find(|tool| tool.name() == request.name).ok_or_else(unknown)?;
        let call = call_with_progress(tool, request.arguments.unwrap_or_default(), &context);
        let parent = TraceParent::from_headers(|name| context.meta.get(name)?.as_str());
        // Dropping the run stops it.
        let result = context.ct.run_until_cancelled(parent.adopt(call)).await;
        result
            .map(CallToolResponse::Complete)
            .ok_or_else(|| ErrorData::internal_error("the run was cancelled", None))
    }
}

/// Every notification is written before the result, since a client ignores those that come after.
async fn call_with_progress(
    tool: &AgentTool,
    arguments: JsonObject,
    context: &RequestContext<RoleServer>,
) -> CallToolResult {
    let Some(token) = context.meta.get_progress_token() else {
        return tool.call(arguments, RunOptions::default()).await;
    };
    // `None` marks the end of the run.
    let (sender, mut events) = mpsc::unbounded_channel::<Option<Event>>();
    let queue = sender.clone();
    let sink: EventSink = Arc::new(move |event| drop(queue.send(Some(event))));
    let run = async {
        let result = tool.call(arguments, RunOptions { events: Some(sink), ..RunOptions::default() }).await;
        let _ = sender.send(None);
        result
    };
    let notify = async {
        let mut count = 0.0;
        while let Some(event) = events.recv().await.flatten() {
            count += 1.0;
            let progress =
                ProgressNotificationParam::new(token.clone(), count).with_message(event.describe());
            if context.peer.notify_progress(progress).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(run, notify).0
}
