//! The flags that say which broker to use, and how to log in to it.

use std::path::{Path, PathBuf};

use async_nats::{Client, ConnectOptions};
use islet_host::{Failure, FailureKind};
use islet_worker::broker;
use islet_worker::jobs::{Jobs, StreamOptions};

use crate::environment::variable;
use crate::private_broker;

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
    /// Take replies on subjects that start with this, in place of _INBOX
    #[arg(long, value_name = "PREFIX", env = "NATS_INBOX_PREFIX", value_parser = parse_subject)]
    inbox_prefix: Option<String>,
    /// The JetStream domain that holds the jobs, as from a leaf node
    #[arg(long, value_name = "NAME", env = "NATS_JETSTREAM_DOMAIN", value_parser = parse_subject)]
    pub jetstream_domain: Option<String>,
    /// With no --nats: the folder of the broker that `serve --durable` starts [default: .islet]
    #[arg(long, value_name = "DIR", conflicts_with = "nats")]
    pub data: Option<PathBuf>,
}

fn parse_subject(text: &str) -> Result<String, &'static str> {
    let is_plain = |token: &str| {
        !token.is_empty() && token.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    text.split('.')
        .all(is_plain)
        .then(|| text.to_owned())
        .ok_or("use letters, digits, _ and -, with dots between words")
}

impl BrokerFlags {
    /// The broker that `--nats` or `NATS_URL` names, unless `--data` asks for a worker's own.
    pub fn named_urls(&self) -> Option<String> {
        self.nats.clone().or_else(|| variable("NATS_URL")).filter(|_| self.data.is_none())
    }

    pub fn data_folder(&self) -> &Path {
        self.data.as_deref().unwrap_or(private_broker::DEFAULT_FOLDER.as_ref())
    }

    pub async fn connect_as_caller(&self) -> Result<Client, Failure> {
        self.connect(broker::caller_options().name("islet call")).await
    }

    /// `streams` applies if this caller is the one to make them.
    pub async fn jobs(&self, streams: StreamOptions) -> Result<Jobs, Failure> {
        let streams = StreamOptions { domain: self.jetstream_domain.clone(), ..streams };
        Ok(Jobs::new(self.connect_as_caller().await?, streams))
    }

    /// Connects to the broker that is named, or else to the one that a worker runs in the data folder.
    pub async fn connect(&self, mut options: ConnectOptions) -> Result<Client, Failure> {
        let misused = |message: String| Failure::new(FailureKind::Config, message);
        if let Some(prefix) = &self.inbox_prefix {
            options = options.custom_inbox_prefix(prefix);
        }
        let Some(urls) = self.named_urls() else {
            let folder = self.data_folder();
            let none = format!(
                "name the broker with --nats URL or NATS_URL, or start `islet serve --durable`; no worker is using {}",
                folder.display()
            );
            return broker::connect(&private_broker::find(folder).ok_or_else(|| misused(none))?, options)
                .await;
        };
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
