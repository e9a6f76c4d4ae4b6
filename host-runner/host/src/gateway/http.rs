//! HTTP requests: grants and secrets for each hop, redirects, retries and bounded bodies.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Method};
use url::Url;

use super::retry::Retries;
use super::{Gateway, hold_more, invalid, too_large};
use crate::MAX_PAYLOAD;
use crate::backend::{BackendError, Hop, HopReply, Reach, retry_after};
use crate::protocol::CallError;
use crate::protocol::http::{Request, Response};
use crate::text::brief;

const DEFAULT_RETRIES: u32 = 2;
const MAX_RETRIES: u32 = 10;
const MAX_REDIRECTS: usize = 10;
const MAX_HEADERS: usize = 256;
const MAX_URL_BYTES: usize = 60_000;
const TRANSIENT_STATUSES: [u16; 5] = [408, 429, 502, 503, 504];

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
const CROSS_ORIGIN_HEADERS: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_LANGUAGE, header::CONTENT_TYPE, header::RANGE, header::USER_AGENT];

pub(super) struct Call {
    pub written: Written,
    pub repeatable: bool,
    retries: u32,
    /// What admission made of `written`, until it is sent.
    first_hop: Option<Hop>,
}

/// A request as the guest wrote it, with placeholders where secrets go.
#[derive(Clone)]
pub(super) struct Written {
    pub method: Method,
    pub url: Url,
    headers: Vec<(HeaderName, String)>,
    body: Option<Bytes>,
    follow_redirects: bool,
}

impl Gateway {
    pub(super) fn admit_http(&self, mut request: Request) -> Result<Call, CallError> {
        let repeatable = request.is_repeatable();
        request.method.make_ascii_uppercase();
        let method = Method::from_bytes(request.method.as_bytes()).ok();
        let method = method.filter(|method| {
            !matches!(*method, Method::CONNECT | Method::TRACE) && method.as_str().len() <= 32
        });
        let method = method.ok_or_else(|| {
            invalid(format!("{:?} is not a method that can be sent", brief(&request.method)))
        })?;
        let body = match request.body {
            Some(body) if matches!(method, Method::GET | Method::HEAD) && !body.is_empty() => {
                return Err(invalid(format!("a {method} request takes no body")));
            }
            body => body.filter(|_| !matches!(method, Method::GET | Method::HEAD)),
        };
        let retries = request.retries.unwrap_or(if repeatable { DEFAULT_RETRIES } else { 0 });
        if retries > MAX_RETRIES {
            return Err(invalid(format!("a request takes at most {MAX_RETRIES} retries")));
        }
        let written = Written {
            url: parse_url(&request.url, &request.query)?,
            headers: parse_headers(request.headers)?,
            body: body.map(Bytes::from),
            follow_redirects: request.follow_redirects,
            method,
        };
        let first_hop = Some(self.hop(&written)?);
        self.secrets.check_absent(written.body.as_deref().unwrap_or_default(), "in a request's body")?;
        Ok(Call { written, repeatable, retries, first_hop })
    }

    /// Applies policy to one exchange, and fills in the secrets that may go with it.
    fn hop(&self, call: &Written) -> Result<Hop, CallError> {
        if !matches!(call.url.scheme(), "http" | "https") {
            return Err(invalid(format!(
                "only http and https URLs can be fetched, not {}:",
                brief(call.url.scheme())
            )));
        }
        if !call.url.username().is_empty() || call.url.password().is_some() {
            return Err(invalid("a URL cannot hold a user name or password; send an Authorization header"));
        }
        let reach = self.access.policy.check_url(&call.url)?;
        let filled_url = self.secrets.fill_url(&call.url)?;
        let mut has_secret = filled_url.is_some();
        let mut headers = HeaderMap::with_capacity(call.headers.len());
        for (name, written) in &call.headers {
            let filled = self.secrets.fill_header(&call.url, name.as_str(), written)?;
            let unsendable = |_| {
                invalid(format!("the value of header {} holds a control character", brief(name.as_str())))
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
            follows_redirects: call.follow_redirects,
        })
    }

    pub(super) async fn perform_http(
        &self,
        call: &mut Call,
        timeout: Duration,
    ) -> Result<Response, CallError> {
        let mut retries = Retries::new(call.retries, timeout);
        loop {
            let attempt = self.attempt(call).await;
            let due = match &attempt {
                Ok((response, delay)) if TRANSIENT_STATUSES.contains(&response.status) => {
                    retries.next(*delay)
                }
                Err(failure) if failure.transient => retries.next(failure.retry_after),
                _ => None,
            };
            let Some(due) = due else {
                return attempt.map(|(response, _)| response).map_err(|failure| failure.error);
            };
            drop(attempt);
            tokio::time::sleep_until(due).await;
        }
    }

    /// Gives the response and its `Retry-After`.
    async fn attempt(&self, call: &mut Call) -> Result<(Response, Option<Duration>), BackendError> {
        let mut current = Cow::Borrowed(&call.written);
        for _ in 0..=MAX_REDIRECTS {
            let hop = call.first_hop.take().map_or_else(|| self.hop(&current), Ok)?;
            let mut reply = self.access.http.send(hop).await?;
            let redirects = current.follow_redirects && matches!(reply.status, 301 | 302 | 303 | 307 | 308);
            let Some(location) = redirects.then(|| reply.headers.get(header::LOCATION)).flatten() else {
                let is_transient = TRANSIENT_STATUSES.contains(&reply.status);
                let delay = is_transient.then(|| retry_after(&reply.headers)).flatten();
                return Ok((self.read(&mut reply, &current.url).await?, delay));
            };
            let target = current.url.join(&String::from_utf8_lossy(location.as_bytes()));
            let target = target.map_err(|error| {
                CallError::upstream(Some(reply.status), format!("the redirect is not a URL: {error}"))
            })?;
            self.secrets.check_redirect(&target)?;
            current.to_mut().redirect(reply.status, target);
        }
        Err(CallError::upstream(None, format!("the server redirected more than {MAX_REDIRECTS} times"))
            .into())
    }

    async fn read(&self, reply: &mut HopReply, url: &Url) -> Result<Response, BackendError> {
        let announced =
            reply.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let announced = MAX_PAYLOAD.min(announced.unwrap_or(0));
        let (mut body, mut room, mut held) = (Vec::new(), 0, self.hold(0)?);
        while let Some(chunk) = reply.body.try_next().await? {
            let needed = body.len() + chunk.len();
            if needed > MAX_PAYLOAD {
                return Err(too_large("the response's body").into());
            }
            if needed > room {
                // Room made ahead spares copies. A server is believed only in step with what it has sent.
                let wanted = needed.max(announced.min(needed * 16));
                hold_more(&mut held, wanted - room)?;
                body.reserve(wanted - body.len());
                room = wanted;
            }
            body.extend_from_slice(&chunk);
        }
        let cleaned = |text: &str| {
            let mut text = text.to_owned();
            self.scrub(&mut text);
            text
        };
        self.secrets.scrubber.clean_bytes(&mut body);
        self.access.provider_keys.clean_bytes(&mut body);
        let headers = reply.headers.iter().map(|(name, value)| {
            (cleaned(name.as_str()), cleaned(&String::from_utf8_lossy(value.as_bytes())))
        });
        Ok(Response { status: reply.status, headers: headers.collect(), body, url: cleaned(url.as_str()) })
    }
}

impl Written {
    fn redirect(&mut self, status: u16, target: Url) {
        let becomes_get =
            (status == 303 && self.method != Method::HEAD) || (status < 303 && self.method == Method::POST);
        if becomes_get {
            (self.method, self.body) = (Method::GET, None);
            self.headers.retain(|(name, _)| !name.as_str().starts_with("content-"));
        }
        if target.origin() != self.url.origin() {
            self.headers.retain(|(name, _)| CROSS_ORIGIN_HEADERS.contains(name));
        }
        self.url = target;
    }
}

fn parse_url(text: &str, query: &[(String, String)]) -> Result<Url, CallError> {
    let too_long = || invalid(format!("the URL is over the limit of {MAX_URL_BYTES} bytes"));
    if text.len() + query.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>()
        > MAX_URL_BYTES
    {
        return Err(too_long());
    }
    let mut url = Url::parse(text)
        .map_err(|error| invalid(format!("{:?} is not an absolute URL: {error}", brief(text))))?;
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    if url.as_str().len() > MAX_URL_BYTES { Err(too_long()) } else { Ok(url) }
}

fn parse_headers(headers: Vec<(String, String)>) -> Result<Vec<(HeaderName, String)>, CallError> {
    if headers.len() > MAX_HEADERS
        || headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > 256 << 10
    {
        return Err(invalid(format!("a request takes at most {MAX_HEADERS} headers of 256 KiB in all")));
    }
    let parse = |(name, value): (String, String)| match name.parse() {
        Ok(name) => Ok((name, value)),
        Err(_) => Err(invalid(format!("{:?} is not a header name", brief(&name)))),
    };
    let mut headers: Vec<(HeaderName, String)> = headers.into_iter().map(parse).collect::<Result<_, _>>()?;
    headers.retain(|(name, _)| !HOST_OWNED_HEADERS.contains(&name.as_str()));
    Ok(headers)
}
