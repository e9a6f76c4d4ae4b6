//! The HTTP front: its listener and connections.

mod access;
mod body;
mod routes;
mod socket;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use islet_host::config::Span;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use self::access::Access;
use self::socket::ImpatientSocket;
use super::worker::Worker;

const DEFAULT_PORT: u16 = 8080;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Connections beyond one for each run: idle ones, probes, and those being told that the worker is busy.
const SPARE_CONNECTIONS: usize = 2048;
const TOO_MANY_CONNECTIONS: &str = concat!(
    "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n",
    r#"{"ok":false,"error":{"kind":"busy","message":"busy: the worker has too many connections"}}"#
);
const LINGER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "http-flags")]
#[command(next_help_heading = "HTTP")]
pub struct Flags {
    /// Listen on IP:PORT, or on a PORT of loopback [default without --nats: 8080]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Listen as --http does, but only for /metrics and /healthz
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "http", requires = "nats")]
    metrics: Option<SocketAddr>,
    /// Require the bearer token in FILE, or else in ISLET_HTTP_TOKEN; any address but loopback needs one
    #[arg(long, value_name = "FILE")]
    http_token_file: Option<PathBuf>,
    /// How long a client may stay idle, take to send a request, or leave an answer unread
    #[arg(long, value_name = "TIME", default_value = "30s")]
    http_client_timeout: Span,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write it like 8080, 127.0.0.1:8080 or [::]:8080")
}

/// An address that is taken, and not yet listened on.
pub struct Bound {
    socket: TcpSocket,
    access: Access,
    patience: Duration,
    offers_runs: bool,
}

impl Flags {
    pub fn bind(&self, by_default: bool) -> Result<Option<Bound>> {
        let fallback = by_default.then(|| (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        let Some(address) = self.http.or(self.metrics).or(fallback) else { return Ok(None) };
        let access = Access::new(address.ip(), access::read_token(self.http_token_file.as_deref())?)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).with_context(|| format!("cannot listen on {address}"))?;
        // Hyper adds this to the present, which `off` would overflow.
        let patience = self.http_client_timeout.0.min(Duration::from_hours(365 * 24));
        Ok(Some(Bound { socket, access, patience, offers_runs: self.metrics.is_none() }))
    }
}

struct Front {
    worker: Arc<Worker>,
    access: Access,
    patience: Duration,
    offers_runs: bool,
}

impl Bound {
    /// Serves until the worker drains, and gives the address.
    pub fn start(self, worker: &Arc<Worker>) -> Result<SocketAddr> {
        let address = self.socket.local_addr()?;
        // The kernel cuts the backlog down to its own limit.
        let listener = self.socket.listen(65_535).with_context(|| format!("cannot listen on {address}"))?;
        let front = Front {
            worker: worker.clone(),
            access: self.access,
            patience: self.patience,
            offers_runs: self.offers_runs,
        };
        worker.tasks.spawn(accept(listener, Arc::new(front)));
        Ok(address)
    }
}

async fn accept(listener: TcpListener, front: Arc<Front>) {
    let places = Arc::new(Semaphore::new(front.worker.capacity.max_runs as usize + SPARE_CONNECTIONS));
    while let Some(accepted) = front.worker.draining.run_until_cancelled(listener.accept()).await {
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((mut stream, _)), Ok(place)) => {
                let (front, unfinished) = (front.clone(), front.worker.tasks.token());
                tokio::spawn(async move {
                    converse(&mut stream, &front).await;
                    drop(unfinished);
                    linger(stream).await;
                    drop(place);
                });
            }
            (Ok((mut stream, _)), Err(_)) => {
                tokio::spawn(async move {
                    let _ = stream.write_all(TOO_MANY_CONNECTIONS.as_bytes()).await;
                    linger(stream).await;
                });
            }
            (Err(error), _) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

/// When the client leaves, Hyper drops the request's future, and with it the run.
async fn converse(stream: &mut TcpStream, front: &Arc<Front>) {
    let _ = stream.set_nodelay(true);
    let service = routes::Routes(front.clone());
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(front.patience)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(ImpatientSocket::new(stream, front.patience)), service)
    );
    // A token of its own, since polling the worker's would make all connections take one lock.
    let draining = front.worker.draining.child_token();
    if draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Closing with a refused body unread would reset the connection, and the client might lose the refusal.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

#[cfg(test)]
mod tests {
    use super::parse_address;

    #[test]
    fn only_an_ip_address_leaves_loopback() {
        for text in ["81", ":81", "localhost:81", "127.0.0.1:81"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:81");
        }
        assert!(parse_address("[::]:81").unwrap().ip().is_unspecified());
        assert!(parse_address("example.com:81").is_err());
    }
}
