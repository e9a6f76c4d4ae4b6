//! `islet mcp`: agents as the tools of an MCP server on stdio.

mod shape;
mod tool;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;
use islet_host::{Event, EventSink, Host, HostOptions, MAX_PAYLOAD, RunOptions};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::mpsc;
use tool::AgentTool;

use crate::agents::{self, AgentSpec};
use crate::build::Form;
use crate::grants::Grants;
use crate::telemetry::Parent;
use crate::{signals, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Components or sources. Without any, the [agents.NAME] tables of --config
    #[arg(value_name = "AGENT")]
    agents: Vec<PathBuf>,
    #[command(flatten)]
    grants: Grants,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let specs = AgentSpec::several(&args.agents, &args.grants)?;
    // A client gives its server only seconds to start, and makes few calls: no snapshot and no pool.
    let agents = agents::load_all(&Host::new(HostOptions::default())?, &specs, Form::Dev).await?;
    let tools = agents.iter().cloned().map(AgentTool::new).collect::<Result<_>>()?;
    let terminated = signals::termination()?;
    let served = tokio::select! {
        served = serve(Front { tools }) => served,
        () = terminated => Ok(()),
    };
    join_all(agents.iter().map(|agent| agent.shutdown())).await;
    served.map(|()| ExitCode::SUCCESS)
}

/// Serves until the client closes stdin.
async fn serve(front: Front) -> Result<()> {
    let (stdin, stdout) = rmcp::transport::io::stdio_pipes();
    match front.serve(AsyncRwTransport::new(stdin, stdout).with_max_line_length(MAX_PAYLOAD)).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => {}
        started => drop(started.context("cannot start an MCP session")?.waiting().await?),
    }
    Ok(())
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
        let parent = Parent::from_headers(|name| context.meta.get(name)?.as_str());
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
                ProgressNotificationParam::new(token.clone(), count).with_message(terminal::describe(&event));
            if context.peer.notify_progress(progress).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(run, notify).0
}
