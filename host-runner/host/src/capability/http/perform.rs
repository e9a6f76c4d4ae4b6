//! Making an HTTP request: redirects, retries and a bounded body.

use std::borrow::Cow;
use std::time::Duration;

use futures::TryStreamExt;
use http::Method;
use http::header::{self, HeaderName};
use url::Url;

use super::Http;
use super::admit::{Call, Written};
use super::backend::HopReply;
use super::types::Response;
use crate::MAX_PAYLOAD;
use crate::capability::{CallContext, RunContext};
use crate::net::{BackendError, Retries, retry_after};
use crate::world::CallError;

const MAX_REDIRECTS: usize = 10;
const TRANSIENT_STATUSES: [u16; 5] = [408, 429, 502, 503, 504];
const CROSS_ORIGIN_HEADERS: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_LANGUAGE, header::CONTENT_TYPE, header::RANGE, header::USER_AGENT];

impl Http {
    pub(super) async fn fetch(
        &self,
        call: &mut Call,
        context: CallContext<'_>,
    ) -> Result<Response, CallError> {
        let CallContext { run, is_repeatable, deadline, .. } = context;
        let mut retries = Retries::new(call.retries, deadline);
        loop {
            let attempt = self.attempt(call, run, is_repeatable).await;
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
    async fn attempt(
        &self,
        call: &mut Call,
        run: &RunContext,
        is_repeatable: bool,
    ) -> Result<(Response, Option<Duration>), BackendError> {
        let mut current = Cow::Borrowed(&call.written);
        for _ in 0..=MAX_REDIRECTS {
            let hop = call.first_hop.take().map_or_else(|| self.hop(&current, &run.secrets), Ok)?;
            let mut reply = self.backend.send(hop).await?;
            let redirects = current.follow_redirects && matches!(reply.status, 301 | 302 | 303 | 307 | 308);
            let Some(location) = redirects.then(|| reply.headers.get(header::LOCATION)).flatten() else {
                let is_transient = TRANSIENT_STATUSES.contains(&reply.status);
                let delay = is_transient.then(|| retry_after(&reply.headers)).flatten();
                return Ok((read(&mut reply, &current.url, run, is_repeatable).await?, delay));
            };
            let target = current.url.join(&String::from_utf8_lossy(location.as_bytes()));
            let target = target.map_err(|error| {
                CallError::upstream(Some(reply.status), format!("the redirect is not a URL: {error}"))
            })?;
            run.secrets.check_redirect(&target)?;
            current.to_mut().redirect(reply.status, target);
        }
        Err(CallError::upstream(None, format!("the server redirected more than {MAX_REDIRECTS} times"))
            .into())
    }
}

async fn read(
    reply: &mut HopReply,
    url: &Url,
    run: &RunContext,
    is_repeatable: bool,
) -> Result<Response, BackendError> {
    let announced = reply.headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    let announced = MAX_PAYLOAD.min(announced.unwrap_or(0));
    let (mut body, mut room, mut held) = (Vec::new(), 0, run.buffered.charge());
    while let Some(chunk) = reply.body.try_next().await? {
        let needed = body.len() + chunk.len();
        if needed > MAX_PAYLOAD {
            return Err(CallError::too_large("the response's body").into());
        }
        if needed > room {
            // Room made ahead spares copies. A server is believed only in step with what it has sent.
            let wanted = needed.max(announced.min(needed * 16));
            held.grow(wanted - room).await.map_err(|full| full.lost_reply(is_repeatable))?;
            body.reserve(wanted - body.len());
            room = wanted;
        }
        body.extend_from_slice(&chunk);
    }
    let headers = reply.headers.iter().map(|(name, value)| {
        (name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    Ok(Response { status: reply.status, headers: headers.collect(), body, url: url.as_str().to_owned() })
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
