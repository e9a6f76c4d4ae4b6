//! W3C trace context, from a caller to the run that it asks for.

use std::collections::HashMap;

use futures::future::Either;
use islet_host::{Outcome, TELEMETRY_SPANS};
use opentelemetry::Context;
use opentelemetry::context::{FutureExt, WithContext};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Instrument;
use tracing::field::Empty;

use super::{otlp, variable};

/// The caller's span, if it named one.
pub struct Parent(Option<Context>);

impl Parent {
    /// A malformed `traceparent` starts a new trace.
    fn read<T: Into<String>>(header: impl Fn(&str) -> Option<T>) -> Self {
        let read = |name: &str| Some((name.to_owned(), header(name)?.into()));
        Self(read("traceparent").map(|parent| {
            let carrier: HashMap<_, _> = read("tracestate").into_iter().chain([parent]).collect();
            TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
        }))
    }

    /// From a request's headers, which are not looked at while tracing is off.
    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        if otlp::is_on() { Self::read(header) } else { Self(None) }
    }

    pub fn from_http(headers: &hyper::HeaderMap) -> Self {
        Self::from_headers(|name| headers.get(name)?.to_str().ok())
    }

    /// NATS keeps the case of a name, and Go's clients write `Traceparent`.
    pub fn from_nats(headers: Option<&async_nats::HeaderMap>) -> Self {
        Self::from_headers(|wanted| {
            let (_, values) = headers?.iter().find(|(name, _)| wanted.eq_ignore_ascii_case(name.as_ref()))?;
            values.first().map(|value| value.as_str())
        })
    }

    /// From `TRACEPARENT` and `TRACESTATE`.
    pub fn from_environment() -> Self {
        Self::read(|name| variable(&name.to_uppercase()))
    }

    /// The one in force, for work that goes on after the present future.
    pub fn current() -> Self {
        Self(otlp::is_on().then(Context::current))
    }

    /// Makes this the parent of the spans that `work` opens.
    pub fn adopt<F: Future>(self, work: F) -> Either<WithContext<F>, F> {
        match self.0 {
            Some(context) => Either::Left(work.with_context(context)),
            None => Either::Right(work),
        }
    }
}

/// Asks a worker for a run, in a client span under `TRACEPARENT`.
pub async fn as_client(agent: &str, call: impl Future<Output = Outcome>) -> Outcome {
    let traced = async {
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
    };
    Parent::from_environment().adopt(traced).await
}

/// Names the span in force as a request's parent. While tracing is off, that is the one in `TRACEPARENT`.
pub fn add_trace_headers(headers: &mut async_nats::HeaderMap) {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject(&mut carrier);
    for (name, value) in carrier.iter().filter(|(_, value)| !value.is_empty()) {
        if let Ok(value) = value.parse::<async_nats::HeaderValue>() {
            headers.insert(name.as_str(), value);
        }
    }
}
