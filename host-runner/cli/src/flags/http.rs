//! The flags of a worker's HTTP front.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use islet_host::config::Span;
use islet_worker::http::HttpOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
pub struct HttpFlags {
    /// Listen on IP:PORT, or on a PORT of loopback [default without --nats: 8080]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    http: Option<SocketAddr>,
    /// Listen as --http does, but only for /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with = "http")]
    metrics: Option<SocketAddr>,
    /// Require the bearer token in FILE, or else in ISLET_HTTP_TOKEN; any address but loopback needs one
    #[arg(long, value_name = "FILE")]
    http_token_file: Option<PathBuf>,
    /// How long a client may stay idle, take to send a request, or leave an answer unread
    #[arg(long, value_name = "TIME", default_value_t = Span(HttpOptions::default().client_timeout))]
    http_client_timeout: Span,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "write it like 8080, 127.0.0.1:8080 or [::]:8080")
}

impl HttpFlags {
    /// `None` if no flag names an address, unless the front is to be on `by_default`.
    pub fn options(&self, by_default: bool) -> Result<Option<HttpOptions>> {
        let fallback = by_default.then(|| HttpOptions::default().address);
        let Some(address) = self.http.or(self.metrics).or(fallback) else { return Ok(None) };
        Ok(Some(HttpOptions {
            address,
            token: read_token(self.http_token_file.as_deref())?,
            client_timeout: self.http_client_timeout.0,
            metrics_only: self.metrics.is_some(),
        }))
    }
}

fn read_token(file: Option<&Path>) -> Result<Option<String>> {
    let read = |file: &Path| {
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    };
    let text = file.map(read).transpose()?.or_else(|| std::env::var("ISLET_HTTP_TOKEN").ok());
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()))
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
