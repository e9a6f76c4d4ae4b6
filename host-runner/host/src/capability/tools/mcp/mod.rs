//! MCP servers, over stdio and streamable HTTP.
//!
//! A [`Server`] is one `[mcp.ID]` table. It keeps one [`Session`] for all runs, and replaces it when it
//! ends. The [`Catalog`] holds what each server listed last.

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

pub(super) use catalog::Catalog;
pub(super) use failure::CallFailure;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
pub(super) use session::Session;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::config::McpServer;
use crate::world::CallError;

/// A connection that is being made or brought up to date, or how that ended.
type Attempt = Shared<BoxFuture<'static, Result<Arc<Session>, CallError>>>;

pub(super) struct Server {
    setup: Arc<Setup>,
    latest: Mutex<Option<Attempt>>,
}

struct Setup {
    id: String,
    config: McpServer,
    catalog: Arc<Catalog>,
    answer_timeout: Duration,
    awaited: AtomicBool,
}

impl Server {
    pub fn new(id: &str, config: &McpServer, catalog: &Arc<Catalog>, answer_timeout: Duration) -> Self {
        let (id, config, catalog) = (id.to_owned(), config.clone(), catalog.clone());
        Self {
            setup: Arc::new(Setup { id, config, catalog, answer_timeout, awaited: true.into() }),
            latest: None.into(),
        }
    }

    pub fn id(&self) -> &str {
        &self.setup.id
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

    /// An open session whose tools are in the catalog. The work goes on if this caller gives up, as others share it.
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

    pub async fn shutdown(&self) {
        let latest = self.latest.lock().take();
        if let Some(Ok(session)) = latest.and_then(FutureExt::now_or_never) {
            session.close().await;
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
        self.catalog.publish(&self.id, tools);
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
        Server::new("test", &config, &Arc::new(Catalog::new(&[])), Duration::from_secs(2))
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
