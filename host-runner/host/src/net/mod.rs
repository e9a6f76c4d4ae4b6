//! What the capabilities that use the network share: HTTP clients, host patterns and retries.

mod host_pattern;
mod retry;
mod tls;

pub use host_pattern::HostPattern;
pub(crate) use host_pattern::{address_of, is_loopback, pattern_for};
use reqwest::{Client, ClientBuilder};
pub use retry::{BackendError, retry_after};
pub(crate) use retry::{FIRST_DELAY, Retries};
use url::Url;

use crate::text::with_causes;
use crate::world::CallError;

/// A `reqwest` builder with Islet's TLS set-up. It follows no redirects, which could carry a key elsewhere.
pub fn client_builder() -> Result<ClientBuilder, CallError> {
    let tls = tls::config().map_err(|error| CallError::Other(format!("cannot set up TLS: {error}")))?;
    Ok(Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("islet/", env!("CARGO_PKG_VERSION"))))
}

/// A client for a service that the operator chose. It honours proxy variables, but a proxy's loopback is not ours.
pub(crate) fn operators_client(url: &Url) -> Result<Client, CallError> {
    build(if is_loopback(url) { client_builder()?.no_proxy() } else { client_builder()? })
}

pub(crate) fn build(builder: ClientBuilder) -> Result<Client, CallError> {
    builder.build().map_err(|error| CallError::Other(with_causes(&error)))
}
