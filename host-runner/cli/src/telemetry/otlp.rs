//! Spans to an OpenTelemetry collector, from a thread of their own, as the standard `OTEL_*` variables say.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use islet_host::TELEMETRY_SPANS;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_otlp::{RetryPolicy, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;
use url::Url;

use super::{Role, variable};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Friday's daemon kills an agent 2 s after its SIGTERM.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
const DEFAULT_EXPORT_TIMEOUT_MS: u64 = 10_000;

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// The name and value of an exporter's setting. The one for traces wins over the one for all signals.
fn setting(suffix: &str) -> Option<(String, String)> {
    let mut names = ["TRACES_", ""].into_iter().map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"));
    names.find_map(|name| variable(&name).map(|value| (name, value)))
}

fn is_asked_for() -> Result<bool> {
    let (exporters, endpoint) = (variable("OTEL_TRACES_EXPORTER"), setting("ENDPOINT"));
    if (exporters.is_none() && endpoint.is_none())
        || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        return Ok(false);
    }
    if let Some(exporters) = exporters {
        let has = |name| exporters.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(name));
        if has("none") {
            return Ok(false);
        }
        ensure!(has("otlp"), "OTEL_TRACES_EXPORTER is {exporters:?}, and Islet has only otlp");
    }
    if let Some((name, protocol)) = setting("PROTOCOL") {
        ensure!(
            protocol.eq_ignore_ascii_case("http/protobuf"),
            "{name} is {protocol:?}, and Islet speaks only http/protobuf, which collectors take on port 4318"
        );
    }
    if let Some((name, endpoint)) = endpoint {
        // Not quoted, since it may hold a password.
        let is_http = Url::parse(&endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(is_http, "{name} must be a URL that starts with http:// or https://");
    }
    Ok(true)
}

pub fn start(role: Role) -> Result<Option<SdkTracer>> {
    if !is_asked_for()? {
        return Ok(None);
    }
    // A blocking client cannot be made on a runtime's thread.
    let exporter = std::thread::Builder::new().spawn(move || exporter(role))?.join();
    let exporter = exporter.map_err(|_| anyhow!("the exporter failed to start"))??;
    let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter);
    let scope = InstrumentationScope::builder("islet").with_version(VERSION).build();
    Ok(Some(PROVIDER.get_or_init(|| provider.build()).tracer_with_scope(scope)))
}

fn exporter(role: Role) -> Result<Exporter> {
    let timeout = setting("TIMEOUT").and_then(|(_, millis)| millis.parse().ok());
    let timeout = Some(timeout.unwrap_or(DEFAULT_EXPORT_TIMEOUT_MS)).filter(|&millis| millis > 0);
    let client = reqwest::blocking::ClientBuilder::from(islet_host::backend::client_builder()?)
        .timeout(timeout.map(Duration::from_millis))
        .build()?;
    // Retries would keep every command waiting for a collector that is down.
    let retries = if role == Role::Server { RetryPolicy::default() } else { RetryPolicy::disabled() };
    let otlp = opentelemetry_otlp::SpanExporter::builder().with_http();
    let otlp = otlp.with_http_client(client).with_retry_policy(retries).build().ok();
    let otlp = otlp.context("the OTEL_EXPORTER_OTLP_ variables do not name a usable endpoint")?;
    Ok(Exporter { otlp, is_failing: AtomicBool::new(false) })
}

/// The service is `islet` unless a variable names it.
fn resource() -> Resource {
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || EnvResourceDetector::new().detect().get(&Key::new("service.name")).is_some();
    let ours = [KeyValue::new("service.name", "islet")].into_iter().filter(|_| !is_named);
    Resource::builder().with_attributes(ours).build()
}

/// Only the spans that were made for export: log lines may hold a guest's text.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(tracer: SdkTracer) -> impl Layer<S> {
    tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(filter_fn(|metadata| metadata.is_span() && metadata.target() == TELEMETRY_SPANS))
}

/// Sends the spans that are left, and gives up after a second.
pub fn flush() {
    if PROVIDER.get().is_some_and(|provider| provider.shutdown_with_timeout(FLUSH_LIMIT).is_err()) {
        tracing::warn!("spans were lost: the collector did not take them within a second of the exit");
    }
}

/// Warns once for each outage, of which the SDK would say nothing.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.otlp.export(batch).await;
        let was_failing = self.is_failing.swap(exported.is_err(), Ordering::Relaxed);
        if let (false, Err(OTelSdkError::InternalFailure(cause))) = (was_failing, &exported) {
            tracing::warn!("spans were lost: the collector did not take them ({cause})");
        }
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
