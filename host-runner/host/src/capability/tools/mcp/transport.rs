//! rmcp's transports, bounded and watched.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::{ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::MAX_PAYLOAD;
use crate::net::operators_client;

/// What has been seen on one connection.
#[derive(Default)]
pub(super) struct ConnectionState {
    /// Cancelled when the connection ends, and to end it.
    pub ended: CancellationToken,
    /// The server has said that its tools changed since they were listed.
    pub tools_changed: AtomicBool,
    /// The server sent a message over [`MAX_PAYLOAD`].
    pub oversized: AtomicBool,
}

pub(super) fn stdio(
    stdout: ChildStdout,
    stdin: ChildStdin,
    state: &Arc<ConnectionState>,
) -> impl Transport<RoleClient> + use<> {
    let stdout = BoundedLines { stdout, line_length: 0, state: state.clone() };
    // rmcp's own limit skips to the end of a long line, which never comes if the line is endless.
    let inner = AsyncRwTransport::new(stdout, stdin).with_max_line_length(usize::MAX);
    Watched { inner, state: state.clone() }
}

pub(super) fn http(
    url: &str,
    token: Option<&String>,
    state: &Arc<ConnectionState>,
) -> Result<impl Transport<RoleClient> + use<>, String> {
    let parsed = Url::parse(url).map_err(|error| error.to_string())?;
    let client = operators_client(&parsed).map_err(|error| error.to_string())?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url)
        .max_sse_event_size(MAX_PAYLOAD)
        .max_json_response_size(MAX_PAYLOAD)
        // Each run's calls are limited already, and a limit here would let one run hold up another.
        .max_concurrent_requests(usize::MAX)
        // A new session may have other tools, so it has to start like the first.
        .reinit_on_expired_session(false);
    config.auth_header = token.cloned();
    // By default a broken stream is resumed for ever, and a call to a dead server never fails.
    let mut resumption = ExponentialBackoff::default();
    (resumption.max_times, resumption.base_duration) = (Some(3), Duration::from_millis(250));
    config.retry_config = Arc::new(resumption);
    Ok(Watched { inner: StreamableHttpClientTransport::with_client(client, config), state: state.clone() })
}

/// Sees messages in order. rmcp runs handlers as tasks, so a reply could overtake the change announced before it.
struct Watched<T> {
    inner: T,
    state: Arc<ConnectionState>,
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.state.ended.run_until_cancelled(self.inner.receive()).await.flatten();
        match &message {
            None => self.state.ended.cancel(),
            Some(JsonRpcMessage::Notification(sent))
                if matches!(sent.notification, ServerNotification::ToolListChangedNotification(_)) =>
            {
                self.state.tools_changed.store(true, Ordering::Release);
            }
            Some(_) => {}
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}

/// Fails once a line is longer than [`MAX_PAYLOAD`].
struct BoundedLines {
    stdout: ChildStdout,
    line_length: usize,
    state: Arc<ConnectionState>,
}

impl AsyncRead for BoundedLines {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stdout).poll_read(context, buffer))?;
        let read = buffer.filled().get(start..).unwrap_or_default();
        // A read is far smaller than the limit, so only the line that was already open can pass it.
        let open_line = self.line_length + memchr::memchr(b'\n', read).unwrap_or(read.len());
        if open_line > MAX_PAYLOAD {
            self.state.oversized.store(true, Ordering::Release);
            buffer.set_filled(start);
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        self.line_length = memchr::memrchr(b'\n', read).map_or(open_line, |end| read.len() - end - 1);
        Poll::Ready(Ok(()))
    }
}
