//! HTTP, to the hosts that the operator granted.

pub mod address;
mod admit;
pub mod backend;
mod grants;
pub mod network;
mod perform;
pub mod types;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use tracing::Span;
use tracing::field::Empty;

use self::admit::Call;
use self::backend::{AddressChecked, HttpBackend};
use self::network::Network;
use self::types::{Request, Response};
use crate::budget::Counter;
use crate::capability::{Admission, CallContext, Capability, Ending, Import, RunContext, Weight, call_span};
use crate::config::{Config, Limits};
use crate::grants::Ask;
use crate::secrets::looks_like_credential;
use crate::text::byte_count;
use crate::world::{CallError, Metadata};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const KNOWN_METHODS: [&str; 9] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

pub(crate) struct Http {
    metadata: Arc<Metadata>,
    config: Arc<Config>,
    backend: Arc<dyn HttpBackend>,
}

impl Http {
    pub fn new(
        metadata: &Arc<Metadata>,
        config: &Arc<Config>,
        replacement: Option<Arc<dyn HttpBackend>>,
    ) -> Self {
        let backend: Arc<dyn HttpBackend> = match replacement {
            Some(replacement) => Arc::new(AddressChecked(replacement)),
            None => Arc::new(Network::default()),
        };
        Self { metadata: metadata.clone(), config: config.clone(), backend }
    }
}

impl Capability for Http {
    type Request = Request;
    type Call = Call;

    const LABEL: &str = "http";
    const ACTION: &str = "the HTTP request";
    const OPERATION: &str = "HTTP";
    const COUNTER: Counter = Counter::Reported {
        name: "http",
        noun: "HTTP",
        count: |usage| &mut usage.http_calls,
        limit: Limits::max_http_calls,
    };

    fn link(import: &mut impl Import, interface: &str, name: &str) -> Option<wasmtime::Result<()>> {
        Some(match (interface, name) {
            ("http", "start") => import.start::<Self, _>(|(request,)| request),
            ("http", "finish") => import.finish::<Self, _>(|response| response),
            _ => return None,
        })
    }

    fn asks(&self) -> Vec<Ask> {
        grants::asks(&self.metadata, &self.config)
    }

    fn idle_grants(&self) -> Vec<String> {
        grants::idle_secrets(&self.config)
    }

    /// A digest keeps a credential out, and still shows when it changes.
    fn journal_form(request: &Request) -> Cow<'_, Request> {
        let is_credential = |(name, value): &(String, String)| looks_like_credential(name, value);
        let mut shown = Cow::Borrowed(request);
        if request.headers.iter().any(is_credential) {
            for (_, value) in shown.to_mut().headers.iter_mut().filter(|header| is_credential(header)) {
                *value = format!("sha256:{}", hex::encode(Sha256::digest(&value)));
            }
        }
        shown
    }

    fn weigh(request: &Request) -> Weight {
        Weight { bytes: request.size(), parsed: 0 }
    }

    fn is_repeatable(request: &Request) -> bool {
        request.is_repeatable()
    }

    fn admit(&self, request: Request, run: &RunContext) -> Result<Admission<Call>, CallError> {
        let timeout_ms = request.timeout_ms;
        Ok(Admission::new(self.check(request, &run.secrets)?, timeout_ms, DEFAULT_TIMEOUT))
    }

    fn span(Call { written, .. }: &Call) -> Span {
        let method = || Some(written.method.as_str()).filter(|method| KNOWN_METHODS.contains(method));
        call_span!(
            "http",
            otel.name = method().unwrap_or("HTTP"),
            otel.kind = "client",
            http.request.method = method().unwrap_or("_OTHER"),
            url.scheme = written.url.scheme(),
            server.address = written.url.host_str().map(|host| host.trim_matches(['[', ']'])),
            server.port = written.url.port_or_known_default().map(i64::from),
            http.response.status_code = Empty,
        )
    }

    fn perform(
        &self,
        call: &mut Call,
        context: CallContext<'_>,
    ) -> impl Future<Output = Result<Response, CallError>> + Send {
        self.fetch(call, context)
    }

    fn scrub(mut response: Response, run: &RunContext) -> Result<Response, CallError> {
        let Response { status: _, headers, body, url } = &mut response;
        run.scrub_bytes(body);
        headers
            .iter_mut()
            .flat_map(|(name, value)| [name, value])
            .chain([url])
            .for_each(|text| run.scrub(text));
        Ok(response)
    }

    fn record(span: &Span, response: &Response) -> Option<String> {
        span.record("http.response.status_code", i64::from(response.status));
        (response.status >= 400).then(|| response.status.to_string())
    }

    fn reply_size(response: &Response) -> usize {
        response.size()
    }

    fn describe_request(json: &str) -> serde_json::Result<String> {
        #[derive(Deserialize)]
        struct Target {
            method: String,
            url: String,
        }
        let Target { method, url } = serde_json::from_str(json)?;
        Ok(format!("{method} {}", url.strip_prefix("https://").unwrap_or(&url)))
    }

    fn describe_reply(response: &Response) -> Ending {
        let summary = format!("{}, {}", response.status, byte_count(response.body.len()));
        if response.status < 400 { Ending::Replied(summary) } else { Ending::Doubtful(summary) }
    }
}
