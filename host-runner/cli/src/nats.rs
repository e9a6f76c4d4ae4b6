//! Connecting to a NATS broker. Credentials never appear in a message.

use std::path::PathBuf;

use async_nats::{Client, ConnectOptions, ReconnectToServer, Request, RequestErrorKind, ServerAddr};
use islet_host::{Failure, FailureKind};
use percent_encoding::percent_decode_str;

use crate::environment::variable;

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

/// The flags that say which broker to use, and how to prove who is asking.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "NATS")]
pub struct BrokerFlags {
    /// The broker, or several with commas; NATS_TOKEN, or NATS_USER and NATS_PASSWORD, log in to it
    #[arg(long, value_name = "URL")]
    pub nats: Option<String>,
    /// Log in with this credentials file
    #[arg(long, value_name = "FILE", env = "NATS_CREDS")]
    nats_creds: Option<PathBuf>,
    /// Require TLS, and trust these certificates instead of the system's
    #[arg(long, value_name = "FILE", env = "NATS_CA")]
    nats_ca: Option<PathBuf>,
    /// Present this client certificate
    #[arg(long, value_name = "FILE", env = "NATS_CERT", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", env = "NATS_KEY", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl BrokerFlags {
    /// Connects to `--nats`, or else to `NATS_URL`.
    pub async fn connect(&self, mut options: ConnectOptions) -> Result<Client, Failure> {
        let misused = |message: String| Failure::new(FailureKind::Config, message);
        let urls = self.nats.clone().or_else(|| variable("NATS_URL"));
        let urls = urls.ok_or_else(|| misused("name the broker with --nats URL or NATS_URL".to_owned()))?;
        if let Some(token) = variable("NATS_TOKEN") {
            options = options.token(token);
        }
        if let Some(user) = variable("NATS_USER") {
            options = options.user_and_password(user, variable("NATS_PASSWORD").unwrap_or_default());
        }
        for file in [&self.nats_creds, &self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            std::fs::File::open(file)
                .map_err(|error| misused(format!("cannot read {}: {error}", file.display())))?;
        }
        if let Some(file) = &self.nats_creds {
            let unusable =
                |error| misused(format!("{} is not a NATS credentials file: {error}", file.display()));
            options = options.credentials_file(file).await.map_err(unusable)?;
        }
        if let Some(file) = &self.nats_ca {
            options = options.add_root_certificates(file.clone());
        }
        if let Some((certificate, key)) = self.nats_cert.clone().zip(self.nats_key.clone()) {
            options = options.add_client_certificate(certificate, key);
        }
        connect(&urls, options).await
    }
}
