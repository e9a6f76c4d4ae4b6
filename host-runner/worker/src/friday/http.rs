//! HTTP through the daemon, for `[friday] http = "daemon"`. It carries only text and follows every redirect.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;
use futures::StreamExt;
use hyper::header::{CONTENT_TYPE, COOKIE, HeaderName, HeaderValue};
use islet_host::backend::{BackendError, HeaderMap, Hop, HopReply, HttpBackend};
use islet_host::protocol::CallError;
use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;

use super::daemon::{Daemon, DaemonError};

const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
/// The caller keeps the real deadline; the daemon's default of 30 s would cut a longer one short.
const TIMEOUT_MS: u32 = 3_600_000;

#[derive(Serialize)]
struct Fetch<'a> {
    url: &'a str,
    method: &'a str,
    headers: BTreeMap<&'a str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    timeout_ms: u32,
}

#[derive(Deserialize)]
struct Fetched {
    status: u16,
    headers: BTreeMap<String, String>,
    body: String,
}

fn cannot(what: &str) -> CallError {
    CallError::Unsupported(format!("Friday's daemon cannot {what}; remove http = \"daemon\" from [friday]"))
}

fn joined(headers: &HeaderMap) -> BTreeMap<&str, String> {
    let values_of = |name| {
        let values = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(if name == COOKIE { "; " } else { ", " })
    };
    headers.keys().map(|name| (name.as_str(), values_of(name))).collect()
}

impl Fetched {
    /// The daemon decodes every body as lossy UTF-8.
    fn is_mangled(&self) -> bool {
        let media_type = self.headers.get(CONTENT_TYPE.as_str()).map_or("", String::as_str);
        let is_text = ["text/", "json", "+xml", "/xml"].iter().any(|mark| media_type.contains(mark));
        !is_text && self.body.contains(char::REPLACEMENT_CHARACTER)
    }
}

#[async_trait]
impl HttpBackend for Daemon {
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
        let method = hop.method.as_str();
        if !METHODS.contains(&method) {
            return Err(cannot(&format!("send {method} requests")).into());
        }
        if !hop.follows_redirects {
            return Err(cannot("leave a redirect unfollowed").into());
        }
        let body = hop.body.as_deref().map(str::from_utf8).transpose();
        let body = body.map_err(|_| cannot("send a body that is not UTF-8 text"))?;
        let fetch = Fetch {
            url: hop.url.as_str(),
            method,
            headers: joined(&hop.headers),
            body,
            timeout_ms: TIMEOUT_MS,
        };
        let fetched: Fetched = self.request_as("http.fetch", &fetch).await.map_err(|error| match error {
            // The daemon retries models, but not these.
            DaemonError::FetchFailed(error) => BackendError::transient(error, None),
            DaemonError::Other(error) => error.into(),
        })?;
        if fetched.is_mangled() {
            return Err(cannot("fetch a binary body").into());
        }
        let Fetched { status, headers, body } = fetched;
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers = headers.into_iter().filter_map(header).collect();
        Ok(HopReply { status, headers, body: futures::stream::iter([Ok(body.into())]).boxed() })
    }

    /// The daemon is on this machine, so it finds the same addresses. A name that has none here is left to the
    /// daemon, which may have a proxy. RFC 6761 says that none under `.invalid` is worth a lookup.
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, BackendError> {
        let found = if name.ends_with(".invalid") { None } else { lookup_host((name, 0)).await.ok() };
        Ok(found.into_iter().flatten().map(|found| found.ip()).collect())
    }
}
