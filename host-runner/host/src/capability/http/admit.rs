//! What an HTTP request must meet: its form, and the grants and secrets of each hop.

use bytes::Bytes;
use http::header::{HeaderName, HeaderValue};
use http::{HeaderMap, Method};
use url::Url;

use super::address::Reach;
use super::backend::Hop;
use super::types::Request;
use super::{Http, grants};
use crate::secrets::Secrets;
use crate::text::brief;
use crate::world::CallError;

const DEFAULT_RETRIES: u32 = 2;
const MAX_RETRIES: u32 = 10;
const MAX_HEADERS: usize = 256;
const MAX_URL_BYTES: usize = 60_000;

/// `Host` could steer a request past its grant, and another `Accept-Encoding` could hide an echoed secret.
const HOST_OWNED_HEADERS: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) struct Call {
    pub(super) written: Written,
    pub(super) retries: u32,
    /// What admission made of `written`, until it is sent.
    pub(super) first_hop: Option<Hop>,
}

/// A request as the guest wrote it, with placeholders where secrets go.
#[derive(Clone)]
pub(super) struct Written {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(HeaderName, String)>,
    pub body: Option<Bytes>,
    pub follow_redirects: bool,
}

impl Http {
    pub(super) fn check(&self, mut request: Request, secrets: &Secrets) -> Result<Call, CallError> {
        let repeatable = request.is_repeatable();
        request.method.make_ascii_uppercase();
        let method = Method::from_bytes(request.method.as_bytes()).ok();
        let method = method.filter(|method| {
            !matches!(*method, Method::CONNECT | Method::TRACE) && method.as_str().len() <= 32
        });
        let method = method.ok_or_else(|| {
            CallError::invalid(format!("{:?} is not a method that can be sent", brief(&request.method)))
        })?;
        let body = match request.body {
            Some(body) if matches!(method, Method::GET | Method::HEAD) && !body.is_empty() => {
                return Err(CallError::invalid(format!("a {method} request takes no body")));
            }
            body => body.filter(|_| !matches!(method, Method::GET | Method::HEAD)),
        };
        let retries = request.retries.unwrap_or(if repeatable { DEFAULT_RETRIES } else { 0 });
        if retries > MAX_RETRIES {
            return Err(CallError::invalid(format!("a request takes at most {MAX_RETRIES} retries")));
        }
        let written = Written {
            url: parse_url(&request.url, &request.query)?,
            headers: parse_headers(request.headers)?,
            body: body.map(Bytes::from),
            follow_redirects: request.follow_redirects,
            method,
        };
        let first_hop = Some(self.hop(&written, secrets)?);
        secrets.check_absent(written.body.as_deref().unwrap_or_default(), "in a request's body")?;
        Ok(Call { written, retries, first_hop })
    }

    /// Applies the grants to one exchange, and fills in the secrets that may go with it.
    pub(super) fn hop(&self, call: &Written, secrets: &Secrets) -> Result<Hop, CallError> {
        if !matches!(call.url.scheme(), "http" | "https") {
            return Err(CallError::invalid(format!(
                "only http and https URLs can be fetched, not {}:",
                brief(call.url.scheme())
            )));
        }
        if !call.url.username().is_empty() || call.url.password().is_some() {
            return Err(CallError::invalid(
                "a URL cannot hold a user name or password; send an Authorization header",
            ));
        }
        let reach = grants::check(&call.url, &self.config.allow.http, &self.config.allow.private_http)?;
        let filled_url = secrets.fill_url(&call.url)?;
        let mut has_secret = filled_url.is_some();
        let mut headers = HeaderMap::with_capacity(call.headers.len());
        for (name, written) in &call.headers {
            let filled = secrets.fill_header(&call.url, name.as_str(), written)?;
            let unsendable = |_| {
                CallError::invalid(format!(
                    "the value of header {} holds a control character",
                    brief(name.as_str())
                ))
            };
            let mut value =
                HeaderValue::from_str(filled.as_deref().unwrap_or(written).trim_matches([' ', '\t']))
                    .map_err(unsendable)?;
            value.set_sensitive(filled.is_some());
            has_secret |= filled.is_some();
            headers.append(name, value);
        }
        // A secret goes over plain HTTP only to this machine, whatever `localhost` resolves to.
        let reach = if has_secret && call.url.scheme() == "http" && reach == Reach::Private {
            Reach::Loopback
        } else {
            reach
        };
        let url = filled_url.unwrap_or_else(|| call.url.clone());
        Ok(Hop {
            method: call.method.clone(),
            url,
            headers,
            body: call.body.clone(),
            reach,
            addresses: Vec::new(),
            follows_redirects: call.follow_redirects,
        })
    }
}

fn parse_url(text: &str, query: &[(String, String)]) -> Result<Url, CallError> {
    let too_long = || CallError::invalid(format!("the URL is over the limit of {MAX_URL_BYTES} bytes"));
    if text.len() + query.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>()
        > MAX_URL_BYTES
    {
        return Err(too_long());
    }
    let mut url = Url::parse(text)
        .map_err(|error| CallError::invalid(format!("{:?} is not an absolute URL: {error}", brief(text))))?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    if url.as_str().len() > MAX_URL_BYTES { Err(too_long()) } else { Ok(url) }
}

fn parse_headers(headers: Vec<(String, String)>) -> Result<Vec<(HeaderName, String)>, CallError> {
    if headers.len() > MAX_HEADERS
        || headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > 256 << 10
    {
        return Err(CallError::invalid(format!(
            "a request takes at most {MAX_HEADERS} headers of 256 KiB in all"
        )));
    }
    let parse = |(name, value): (String, String)| match name.parse() {
        Ok(name) => Ok((name, value)),
        Err(_) => Err(CallError::invalid(format!("{:?} is not a header name", brief(&name)))),
    };
    let mut headers: Vec<(HeaderName, String)> = headers.into_iter().map(parse).collect::<Result<_, _>>()?;
    headers.retain(|(name, _)| !HOST_OWNED_HEADERS.contains(&name.as_str()));
    Ok(headers)
}
