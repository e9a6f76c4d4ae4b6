//! MCP servers, over stdio and streamable HTTP.
//!
//! A [`Server`] is one `[mcp.ID]` table, for one caller or for all. It keeps one [`Session`] for their runs, and
//! replaces it when it ends.

mod catalog;
mod environment;
mod failure;
mod numbers;
mod process;
mod session;
mod transport;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(super) use catalog::{ClashLog, Listing};
pub(super) use failure::CallFailure;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
pub(super) use session::Session;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::config::McpServer;
use crate::world::CallError;

/// How long a server may take to start or to answer a ping. A first `npx` or `uvx` downloads it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection that is being made or brought up to date, or how that ended.
type Attempt = Shared<BoxFuture<'static, Result<Arc<Session>, CallError>>>;

pub(super) struct Server {
    setup: Arc<Setup>,
    latest: Mutex<Option<Attempt>>,
}

struct Setup {
    id: String,
    config: McpServer,
    listing: Mutex<Arc<Listing>>,
    answer_timeout: Duration,
    awaited: AtomicBool,
}

impl Server {
    pub fn start_on_use(id: &str, config: &McpServer) -> Arc<Self> {
        Arc::new(Self::new(id, config, ANSWER_TIMEOUT))
    }

    fn new(id: &str, config: &McpServer, answer_timeout: Duration) -> Self {
        let (id, config, listing) = (id.to_owned(), config.clone(), Mutex::default());
        Self {
            setup: Arc::new(Setup { id, config, listing, answer_timeout, awaited: true.into() }),
            latest: None.into(),
        }
    }

    pub fn id(&self) -> &str {
        &self.setup.id
    }

    /// What it listed last. One that is down keeps its names.
    pub fn listing(&self) -> Arc<Listing> {
        self.setup.listing.lock().clone()
    }

    pub fn has(&self, tool: &str) -> bool {
        self.setup.listing.lock().contains_key(tool)
    }

    pub fn may_offer(&self, tool: &str) -> bool {
        self.setup.config.offers(tool)
    }

    /// True until the server first lists its tools, fails or is passed over.
    pub fn is_awaited(&self) -> bool {
        self.setup.awaited.load(Ordering::Acquire)
    }

    pub fn pass_over(&self) {
        if self.setup.awaited.swap(false, Ordering::AcqRel) {
            tracing::warn!(
                "MCP server {} is slow to start, so calls go to the other servers meanwhile",
                self.id()
            );
        }
    }

    /// An open session whose tools are listed. The work goes on if this caller gives up, as others share it.
    pub fn session(&self) -> Attempt {
        let mut latest = self.latest.lock();
        let mut open = None;
        if let Some(attempt) = &*latest {
            match attempt.clone().now_or_never() {
                Some(Ok(session)) if session.is_open() && session.needs_listing() => open = Some(session),
                Some(Ok(session)) if !session.is_open() => {}
                Some(Err(_)) => {}
                Some(Ok(_)) | None => return attempt.clone(),
            }
        }
        let task = AbortOnDropHandle::new(tokio::spawn(self.setup.clone().attempt(open)));
        let outcome = task.map(|joined| joined.map_err(|error| CallError::Other(error.to_string()))?);
        latest.insert(outcome.boxed().shared()).clone()
    }

    fn take_session(&self) -> Option<Arc<Session>> {
        let latest = self.latest.lock().take();
        latest?.now_or_never()?.ok()
    }

    pub async fn shutdown(&self) {
        if let Some(session) = self.take_session() {
            session.close().await;
        }
    }
}

/// A server that a new version replaces, or whose caller has left, gets to save its work.
impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Some(session) = self.take_session()
        {
            runtime.spawn(async move { session.close().await });
        }
    }
}

impl Setup {
    async fn attempt(self: Arc<Self>, open: Option<Arc<Session>>) -> Result<Arc<Session>, CallError> {
        let outcome = self.list_or_connect(open).await;
        // A call to another server's tool never sees this failure, so the operator has to.
        if self.awaited.swap(false, Ordering::AcqRel)
            && let Err(error) = &outcome
        {
            tracing::warn!("{error}");
        }
        outcome
    }

    async fn list_or_connect(&self, open: Option<Arc<Session>>) -> Result<Arc<Session>, CallError> {
        let relisted = async {
            let session = open?;
            let tools = timeout(self.answer_timeout, session.list()).await.ok()?.ok()?;
            Some((session, tools))
        };
        let (session, mut tools) = match relisted.await {
            Some(relisted) => relisted,
            None => Session::open(&self.id, &self.config, self.answer_timeout).await?,
        };
        tools.retain(|name, _| self.config.offers(name));
        *self.listing.lock() = Arc::new(tools);
        Ok(session)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    /// Answers the handshake and the listing, then nothing.
    const GOES_SILENT: &str = r#"
        read _; echo '{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"","version":""}}}'
        read _; read _; echo '{"jsonrpc":"2.0","id":1,"result":{"tools":[]}}'
        sleep 60"#;

    fn shell(script: &str) -> Server {
        let config = McpServer {
            command: Some("sh".into()),
            args: vec!["-c".into(), script.into()],
            ..Default::default()
        };
        Server::new("test", &config, Duration::from_secs(2))
    }

    #[tokio::test]
    async fn a_server_that_never_starts_times_out_with_what_it_printed() {
        let error = shell("echo waiting for a login >&2; sleep 60").session().await.err().unwrap();
        assert_eq!(error.kind(), "timed-out");
        assert!(error.message().contains("waiting for a login"), "{error}");
    }

    #[tokio::test]
    async fn a_server_that_stops_answering_is_replaced_and_no_task_remains() {
        let server = shell(GOES_SILENT);
        let first = server.session().await.unwrap();
        let arguments = RawValue::from_string("{}".into()).unwrap();
        assert!(timeout(Duration::from_millis(50), first.call("any", &arguments)).await.is_err());
        assert!(
            Arc::ptr_eq(&first, &server.session().await.unwrap()),
            "one slow call is no reason to restart"
        );

        eventually(|| !first.is_open()).await;
        assert!(server.session().await.unwrap().is_open());

        drop((first, server));
        eventually(|| tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
    }

    async fn eventually(condition: impl Fn() -> bool) {
        let wait = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(Duration::from_secs(30), wait).await.unwrap();
    }
}
