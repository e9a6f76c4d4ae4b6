//! One connection to one server, on which calls overlap.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, ClientRequest, ContentBlock,
    ErrorCode, ErrorData, Implementation, PaginatedRequestParams, PingRequest, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Listing;
use super::environment::Resolved;
use super::failure::{CallFailure, Fault};
use super::numbers;
use super::process::Process;
use super::transport::{self, ConnectionState};
use crate::MAX_PAYLOAD;
use crate::capability::tools::backend::Tool;
use crate::capability::tools::output::ToolOutput;
use crate::config::McpServer;
use crate::text::cut;
use crate::world::CallError;
use crate::world::ToolDefinition;

/// How long a listing is trusted where word of a change may not arrive.
const LISTING_LIFETIME: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 10_000;
/// How long closing waits for an HTTP server to take note.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Service = RunningService<RoleClient, ClientConfig>;

/// Dropping it ends the connection and the process.
pub(in crate::capability::tools) struct Session {
    connection: Connection,
    peer: Peer<RoleClient>,
    service: Mutex<Option<Service>>,
    answer_timeout: Duration,
    listed_at: Mutex<Instant>,
    /// Takes no new calls, while those in flight go on.
    retired: Arc<AtomicBool>,
    health_check: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// The part of a session that exists before the server has answered.
struct Connection {
    id: String,
    resolved: Resolved,
    state: Arc<ConnectionState>,
    process: Option<Process>,
}

impl Session {
    pub(super) async fn open(
        id: &str,
        config: &McpServer,
        answer_timeout: Duration,
    ) -> Result<(Arc<Self>, Listing), CallError> {
        let resolved = Resolved::new(config, |name| std::env::var(name).ok())
            .map_err(|fault| CallError::Other(format!("MCP server {id} {fault}")))?;
        let mut connection = Connection { id: id.to_owned(), resolved, state: Arc::default(), process: None };
        let start = async {
            let service = match connection.connect(config, ClientLifecycleMode::Initialize).await {
                Err(fault) if fault.rejects_handshake() => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    connection.connect(config, ClientLifecycleMode::Discover { preferred_versions }).await?
                }
                outcome => outcome?,
            };
            connection.list(service.peer()).await.map(|tools| (service, tools))
        };
        let (service, tools) = match timeout(answer_timeout, start).await {
            Ok(Ok(started)) => started,
            Ok(Err(fault)) => {
                let fault = connection.examine(fault).await;
                return Err(CallError::upstream(fault.status(), connection.start_up_message(&fault.cause())));
            }
            Err(_) => {
                return Err(CallError::TimedOut(
                    connection.start_up_message(&format!("no answer in {answer_timeout:?}")),
                ));
            }
        };
        let session = Self {
            connection,
            peer: service.peer().clone(),
            service: Some(service).into(),
            answer_timeout,
            listed_at: Instant::now().into(),
            retired: Arc::default(),
            health_check: Mutex::default(),
        };
        Ok((Arc::new(session), tools))
    }

    pub(super) fn is_open(&self) -> bool {
        !(self.connection.state.ended.is_cancelled() || self.retired.load(Ordering::Acquire))
    }

    pub(super) fn needs_listing(&self) -> bool {
        // An HTTP server's notifications need a stream that it may not offer, and later versions need a subscription.
        let announces = || {
            self.connection.process.is_some()
                && self.peer.peer_info().is_some_and(|info| info.protocol_version.has_initialize())
        };
        self.connection.state.tools_changed.load(Ordering::Acquire)
            || (self.listed_at.lock().elapsed() > LISTING_LIFETIME && !announces())
    }

    pub(super) async fn list(&self) -> Result<Listing, Fault> {
        *self.listed_at.lock() = Instant::now();
        self.connection.list(&self.peer).await
    }

    /// Dropping the future sends `notifications/cancelled`.
    pub async fn call(&self, tool: &str, arguments: &RawValue) -> Result<ToolOutput, CallFailure> {
        let arguments = numbers::parse_arguments(arguments.get())
            .map_err(|fault| CallFailure::Final(CallError::InvalidRequest(fault)))?;
        let mut abandoned = HealthCheckOnDrop(Some(self));
        let outcome =
            self.peer.call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments)).await;
        abandoned.0 = None;
        match outcome {
            Ok(result) => {
                self.reply(result).map_err(|error| CallFailure::Final(CallError::Other(error.to_string())))
            }
            Err(error) => Err(self.failure(error.into()).await),
        }
    }

    pub(super) async fn close(&self) {
        let service = self.service.lock().take();
        if let Some(mut service) = service {
            let _ = service.close_with_timeout(CLOSE_TIMEOUT).await;
        }
        self.connection.end().await;
    }

    fn reply(&self, mut result: CallToolResult) -> serde_json::Result<ToolOutput> {
        let Resolved { messages, results, .. } = &self.connection.resolved;
        let redactor = if result.is_error == Some(true) { messages } else { results };
        if redactor.hides_anything() {
            let mut value = serde_json::to_value(result)?;
            redactor.hide_within(&mut value);
            result = serde_json::from_value(value)?;
        }
        let exact = numbers::exact_structured_content(&result).map(str::to_owned);
        let text = match result.content.as_mut_slice() {
            [ContentBlock::Text(only)] => Some(std::mem::take(&mut only.text)),
            _ => None,
        };
        Ok(ToolOutput { json: numbers::result_text(&result, exact.as_deref())?, text })
    }

    async fn failure(&self, fault: Fault) -> CallFailure {
        let fault = match fault {
            Fault::Refused(error) if self.is_forgotten(&error).await => {
                Fault::NotDelivered(error.message.into_owned())
            }
            Fault::Lost(_) => self.connection.examine(fault).await,
            fault => fault,
        };
        let message = |what| self.connection.message(what, &fault.cause());
        CallFailure::Final(match &fault {
            Fault::NotDelivered(_) => {
                self.retired.store(true, Ordering::Release);
                return CallFailure::NotDelivered(CallError::upstream(None, message("cannot be reached")));
            }
            Fault::Lost(_) => CallError::OutcomeUnknown(message("did not answer, and the tool may have run")),
            Fault::Refused(error) if error.code == ErrorCode::INVALID_PARAMS => {
                CallError::InvalidRequest(message("refused the call"))
            }
            Fault::Refused(_) | Fault::BadAnswer(..) => {
                CallError::upstream(fault.status(), message("failed"))
            }
        })
    }

    /// Many HTTP servers answer an unknown session with an error, not the 404 that MCP asks for.
    /// If a ping gets the same error, it did not come from the tool.
    async fn is_forgotten(&self, error: &ErrorData) -> bool {
        self.connection.process.is_none()
            && error.message.to_lowercase().contains("session")
            && matches!(ping(&self.peer).await, Err(ServiceError::McpError(again)) if again == *error)
    }

    /// Retires the session unless the server answers a ping, so that one hang does not fail every later run.
    fn check_health(&self) {
        let mut running = self.health_check.lock();
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if running.as_ref().is_some_and(|check| !check.is_finished()) {
            return;
        }
        let (id, peer, retired, answer_timeout) =
            (self.connection.id.clone(), self.peer.clone(), self.retired.clone(), self.answer_timeout);
        *running = Some(AbortOnDropHandle::new(runtime.spawn(async move {
            if timeout(answer_timeout, ping(&peer)).await.is_err() {
                tracing::warn!("MCP server {id} has stopped answering, so the next call starts it afresh");
                retired.store(true, Ordering::Release);
            }
        })));
    }
}

struct HealthCheckOnDrop<'a>(Option<&'a Session>);

impl Drop for HealthCheckOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.check_health();
        }
    }
}

async fn ping(peer: &Peer<RoleClient>) -> Result<(), ServiceError> {
    peer.send_request(ClientRequest::PingRequest(PingRequest::default())).await.map(drop)
}

impl Connection {
    async fn connect(
        &mut self,
        config: &McpServer,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Service, Fault> {
        self.state = Arc::default();
        // With no capabilities, a server cannot ask for sampling, roots or elicitation.
        let client = ClientConfig::new(
            ClientCapabilities::default(),
            Implementation::new("islet", env!("CARGO_PKG_VERSION")),
        )
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let service = if let Some(program) = &config.command {
            let (process, stdout, stdin) = Process::start(
                &self.id,
                program,
                config.cwd.as_deref(),
                &self.resolved,
                self.state.ended.clone(),
            )
            .map_err(Fault::NotDelivered)?;
            self.process = Some(process);
            serve_client_with_lifecycle(client, transport::stdio(stdout, stdin, &self.state), lifecycle).await
        } else {
            let url = config.url.as_deref().unwrap_or_default();
            let http = transport::http(url, self.resolved.token.as_ref(), &self.state)
                .map_err(Fault::NotDelivered)?;
            serve_client_with_lifecycle(client, http, lifecycle).await
        };
        Ok(service?)
    }

    async fn list(&self, peer: &Peer<RoleClient>) -> Result<Listing, Fault> {
        self.state.tools_changed.store(false, Ordering::Release);
        let (mut listing, mut cursors, mut cursor, mut size) = (Listing::new(), HashSet::new(), None, 0);
        loop {
            let page =
                match peer.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await {
                    // A server of only prompts or resources.
                    Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                        return Ok(listing);
                    }
                    page => page?,
                };
            for tool in page.tools {
                let tool = convert(tool);
                size += tool.definition.texts().map(String::len).iter().sum::<usize>();
                listing.entry(tool.definition.name.clone()).or_insert(tool);
            }
            cursor = page.next_cursor.filter(|next| !next.is_empty());
            size += cursor.as_ref().map_or(0, String::len);
            if size > MAX_PAYLOAD {
                return Err(Fault::BadAnswer(
                    None,
                    format!("its list of tools is over {} MiB", MAX_PAYLOAD >> 20),
                ));
            }
            let Some(next) = &cursor else { return Ok(listing) };
            if !cursors.insert(next.clone()) || cursors.len() == MAX_PAGES {
                return Err(Fault::BadAnswer(None, "its list of tools does not end".to_owned()));
            }
        }
    }

    /// Ends the connection, and gives the status of a process that exits by itself.
    async fn end(&self) -> Option<String> {
        self.state.ended.cancel();
        self.process.as_ref()?.exit().await
    }

    /// Finds out why a pipe broke.
    async fn examine(&self, fault: Fault) -> Fault {
        match fault {
            _ if self.state.oversized.load(Ordering::Acquire) => Fault::Lost(Fault::oversized().cause()),
            Fault::Lost(_) | Fault::NotDelivered(_) if self.process.is_some() => {
                self.end().await.map_or(fault, |status| Fault::Lost(format!("it ended with {status}")))
            }
            fault => fault,
        }
    }

    fn message(&self, what: &str, cause: &str) -> String {
        format!(
            "MCP server {} {what}: {}",
            self.id,
            cut(&self.resolved.messages.line(cause.to_owned()), 2000)
        )
    }

    /// Only here does stderr reach a guest: later it may hold the data of other runs.
    fn start_up_message(&self, cause: &str) -> String {
        let message =
            self.message(if self.process.is_some() { "did not start" } else { "is not available" }, cause);
        match self.process.as_ref().map(Process::tail).filter(|tail| !tail.is_empty()) {
            Some(tail) => format!("{message}; its stderr ends: {tail}"),
            None => message,
        }
    }
}

fn convert(tool: rmcp::model::Tool) -> Tool {
    let hints = tool.annotations.unwrap_or_default();
    let definition = ToolDefinition {
        name: tool.name.into_owned(),
        description: tool.description.unwrap_or_default().into_owned(),
        input_schema: serde_json::Value::Object(Arc::unwrap_or_clone(tool.input_schema)).to_string(),
    };
    Tool { definition, repeatable: hints.read_only_hint == Some(true) || hints.is_idempotent() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_read_only_or_idempotent_tool_is_repeatable() {
        let hints = [
            json!({"readOnlyHint": true}),
            json!({"readOnlyHint": false, "idempotentHint": true}),
            json!({"readOnlyHint": false, "destructiveHint": false}),
            json!(null),
        ];
        let tools = hints.map(|hints| json!({"name": "t", "inputSchema": {}, "annotations": hints}));
        let repeatable = tools.map(|tool| super::convert(serde_json::from_value(tool).unwrap()).repeatable);
        assert_eq!(repeatable, [true, true, false, false]);
    }
}
