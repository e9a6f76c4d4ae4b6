//! Connecting to a NATS broker. Credentials never appear in a message.

use std::time::Duration;

use async_nats::{
    Client, ConnectOptions, Event, ReconnectToServer, Request, RequestErrorKind, ServerAddr, SubscribeError,
};
use islet_host::{Failure, FailureKind};
use percent_encoding::percent_decode_str;

/// Room for all the events that a run may send, so that a slow reader never costs the reply.
const MAX_UNREAD_MESSAGES: usize = 1 << 17;

/// For a worker's connection: it notices a broker that has vanished, and logs each change.
pub fn worker_options() -> ConnectOptions {
    let log = |event| async move {
        match event {
            Event::Disconnected => tracing::warn!("lost the connection to NATS; reconnecting"),
            Event::Connected => tracing::info!("connected to NATS"),
            Event::Closed | Event::Draining => {}
            other => tracing::warn!("NATS: {other}"),
        }
    };
    // Three unanswered pings end the connection.
    ConnectOptions::new().ping_interval(Duration::from_secs(5)).event_callback(log)
}

/// For a caller's connection: it can hold all of a run's events unread.
pub fn caller_options() -> ConnectOptions {
    ConnectOptions::new().subscription_capacity(MAX_UNREAD_MESSAGES)
}

/// Connects to one of the comma-separated `urls`, each `[nats|tls]://[USER:PASSWORD@|TOKEN@]HOST[:PORT]`.
pub async fn connect(urls: &str, mut options: ConnectOptions) -> Result<Client, Failure> {
    let mut servers = Vec::new();
    for text in urls.split(',') {
        let malformed =
            |_| Failure::new(FailureKind::Config, "a NATS URL is nats://HOST:PORT or tls://HOST:PORT");
        let mut url = text.trim().parse::<ServerAddr>().map_err(malformed)?.into_inner();
        // The client library ignores this part of a URL.
        let decoded = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        options = match (url.username(), url.password()) {
            ("", None) => options,
            (token, None) => options.token(decoded(token)),
            (user, Some(password)) => options.user_and_password(decoded(user), decoded(password)),
        };
        let _ = (url.set_username(""), url.set_password(None));
        servers.push(ServerAddr::from_url(url).map_err(malformed)?);
    }
    // Left to choose a server itself, the client first sleeps until the timer's next millisecond.
    let options = options.reconnect_to_server_callback(|servers, _| async move {
        let [only] = servers.as_slice() else { return None };
        Some(ReconnectToServer { addr: only.addr.clone(), delay: None })
    });
    options.connect(&servers).await.map_err(|error| {
        let shown: Vec<_> = servers.iter().map(ServerAddr::as_url_str).collect();
        Failure::new(FailureKind::Host, format!("cannot connect to NATS at {}: {error}", shown.join(",")))
    })
}

/// Says whether the broker has acted on all that was sent so far. `Client::flush` only fills the socket.
pub async fn round_trip(client: &Client) -> bool {
    let unheard = client.send_request(client.new_inbox(), Request::new()).await;
    unheard.err().is_none_or(|error| error.kind() == RequestErrorKind::NoResponders)
}

pub(crate) fn cannot_subscribe(error: SubscribeError) -> Failure {
    Failure::new(FailureKind::Host, error.to_string())
}
