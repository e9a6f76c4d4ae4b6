//! W3C trace context, from a caller to the run that it asks for.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::Either;
use islet_host::{Outcome, TELEMETRY_SPANS};
use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Instrument;
use tracing::field::Empty;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Makes every front continue its callers' traces. Call it once your subscriber exports spans to OpenTelemetry.
/// Until then no request pays for a look at its trace headers.
pub fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

/// The caller's span, if it named one.
pub struct TraceParent(Option<Context>);

impl TraceParent {
    /// From the values that `header` gives for `traceparent` and `tracestate`. A malformed one starts a new trace.
    pub fn extract<T: Into<String>>(header: impl Fn(&str) -> Option<T>) -> Self {
        let read = |name: &str| Some((name.to_owned(), header(name)?.into()));
        Self(read("traceparent").map(|parent| {
            let carrier: HashMap<_, _> = read("tracestate").into_iter().chain([parent]).collect();
            TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
        }))
    }

    /// From a request's headers, which are not looked at while tracing is off.
    pub(crate) fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        if is_enabled() { Self::extract(header) } else { Self(None) }
    }

    pub(crate) fn from_http(headers: &hyper::HeaderMap) -> Self {
        Self::from_headers(|name| headers.get(name)?.to_str().ok())
    }

    /// NATS keeps the case of a name, and Go's clients write `Traceparent`.
    pub(crate) fn from_nats(headers: Option<&async_nats::HeaderMap>) -> Self {
        Self::from_headers(|wanted| {
            let (_, values) = headers?.iter().find(|(name, _)| wanted.eq_ignore_ascii_case(name.as_ref()))?;
            values.first().map(|value| value.as_str())
        })
    }

    /// The one in force, for work that goes on after the present future.
    pub(crate) fn current() -> Self {
        Self(is_enabled().then(Context::current))
    }

    /// Makes this the parent of the spans that `work` opens.
    pub fn adopt<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        match self.0 {
            Some(context) => Either::Left(work.with_context(context)),
            None => Either::Right(work),
        }
    }
}

/// Wraps a request for a run of `agent` in a client span, which records how it ended.
pub async fn in_client_span(agent: &str, call: impl Future<Output = Outcome>) -> Outcome {
    let span = tracing::debug_span!(
        target: TELEMETRY_SPANS,
        "invoke_agent",
        otel.name = format!("invoke_agent {agent}"),
        otel.kind = "client",
        otel.status_code = Empty,
        "error.type" = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = agent,
    );
    let outcome = call.instrument(span.clone()).await;
    if let Err(failure) = &outcome.result {
        span.record("error.type", failure.kind.name()).record("otel.status_code", "error");
    }
    outcome
}

/// Names the span in force as a request's parent. While tracing is off, that is the adopted one.
pub(crate) fn add_trace_headers(headers: &mut async_nats::HeaderMap) {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject(&mut carrier);
    for (name, value) in carrier.iter().filter(|(_, value)| !value.is_empty()) {
        if let Ok(value) = value.parse::<async_nats::HeaderValue>() {
            headers.insert(name.as_str(), value);
        }
    }
}
