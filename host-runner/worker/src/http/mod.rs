//! The HTTP front: runs, jobs, health and metrics. `GET /openapi.json` describes its paths.

mod access;
mod body;
mod front;
mod jobs;
mod respond;
mod routes;
mod runs;
mod socket;

use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use islet_host::{Failure, FailureKind};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use self::access::Access;
use self::front::Front;
use self::routes::Routes;
use self::socket::WriteTimeoutSocket;
use crate::worker::Worker;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// Connections beyond one for each run: idle ones, probes, and those being told that the worker is busy.
const SPARE_CONNECTIONS: usize = 2048;
const TOO_MANY_CONNECTIONS: &str = concat!(
    "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n",
    r#"{"ok":false,"error":{"kind":"busy","message":"busy: the worker has too many connections"}}"#
);
const LINGER: Duration = Duration::from_secs(2);

/// Where the HTTP front listens, and for whom.
#[derive(Clone)]
pub struct HttpOptions {
    /// Port 0 takes any free one.
    pub address: SocketAddr,
    /// The bearer token that callers must send. Any address but loopback needs one.
    pub token: Option<String>,
    /// How long a client may stay idle, take to send a request, or leave an answer unread.
    pub client_timeout: Duration,
    /// Offers only `/metrics`, `/healthz` and `/readyz`, for a worker that takes its runs from NATS.
    pub metrics_only: bool,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 8080).into(),
            token: None,
            client_timeout: Duration::from_secs(30),
            metrics_only: false,
        }
    }
}

/// An address that is taken, and refuses connections until [`Worker::serve_http`] gets it.
pub struct HttpListener {
    socket: TcpSocket,
    address: SocketAddr,
    access: Access,
    client_timeout: Duration,
    metrics_only: bool,
}

impl HttpListener {
    /// Checks the options and takes the address. It needs no worker, so it can fail before any agent is loaded.
    pub fn bind(options: HttpOptions) -> Result<Self, Failure> {
        let HttpOptions { address, token, client_timeout, metrics_only } = options;
        let access = Access::new(address.ip(), token)?;
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().map_err(|error| cannot_listen(address, &error))?;
        // Hyper adds this to the present, which `Duration::MAX` would overflow.
        let client_timeout = client_timeout.min(Duration::from_hours(365 * 24));
        Ok(Self { socket, address, access, client_timeout, metrics_only })
    }
}

impl Worker {
    /// Answers HTTP in the background until the worker drains, and gives the address.
    pub fn serve_http(&self, listener: HttpListener) -> Result<SocketAddr, Failure> {
        let HttpListener { socket, address, access, client_timeout, metrics_only } = listener;
        // The kernel cuts the backlog down to its own limit.
        let listener = socket.listen(65_535).map_err(|error| cannot_listen(address, &error))?;
        let front = Front { worker: self.state.clone(), access, client_timeout, metrics_only };
        self.state.tasks.spawn(accept(listener, Arc::new(front)));
        Ok(address)
    }
}

fn cannot_listen(address: SocketAddr, error: &std::io::Error) -> Failure {
    Failure::new(FailureKind::Config, format!("cannot listen on {address}: {error}"))
}

async fn accept(listener: TcpListener, front: Arc<Front>) {
    let places = Arc::new(Semaphore::new(front.worker.capacity.max_runs as usize + SPARE_CONNECTIONS));
    while let Some(accepted) = front.worker.draining.run_until_cancelled(listener.accept()).await {
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((mut stream, _)), Ok(place)) => {
                let (front, unfinished) = (front.clone(), front.worker.tasks.token());
                tokio::spawn(async move {
                    serve_connection(&mut stream, &front).await;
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
async fn serve_connection(stream: &mut TcpStream, front: &Arc<Front>) {
    let _ = stream.set_nodelay(true);
    let service = Routes(front.clone());
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(front.client_timeout)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(WriteTimeoutSocket::new(stream, front.client_timeout)), service)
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
