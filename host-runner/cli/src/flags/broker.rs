//! The flags that say which broker to use, and how to log in to it.

use std::path::PathBuf;

use async_nats::{Client, ConnectOptions};
use islet_host::{Failure, FailureKind};
use islet_worker::broker;

use crate::environment::variable;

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
        broker::connect(&urls, options).await
    }
}
