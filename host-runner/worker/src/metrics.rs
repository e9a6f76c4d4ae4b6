//! Prometheus metrics. Labels hold only served ids and fixed words, so no caller or guest can add series.

use std::time::Instant;

use islet_host::{Capacity, FailureKind, Host, Outcome, Usage};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const SECONDS: [f64; 14] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 900.0];

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;

pub struct Metrics {
    registry: Registry,
    runs: Counters,
    tokens: Counters,
    calls: Counters,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    active_runs: Gauge,
    memory: Gauge,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn set(gauge: &Gauge, value: u64) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}

impl Metrics {
    pub fn new(capacity: Capacity) -> Self {
        let mut registry = Registry::with_prefix("islet");
        let mut gauge = |name, help| register(&mut registry, name, help, Gauge::default());
        set(&gauge("max_runs", "The value of --max-runs"), capacity.max_runs.into());
        set(&gauge("max_memory_bytes", "The value of --max-memory-total"), capacity.max_memory_total.0);
        let active_runs = gauge("active_runs", "Runs in progress");
        let memory = gauge("memory_bytes", "Memory that counts toward --max-memory-total");
        let mut counters = |name, help| register(&mut registry, name, help, Counters::default());
        let runs = counters("runs", "Requests to run, by how they ended: ok or the kind of failure");
        let tokens = counters("tokens", "LLM tokens");
        let calls = counters("calls", "Calls that agents made");
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        let durations = Family::new_with_constructor(histogram);
        let durations = register(&mut registry, "run_duration_seconds", "How long runs took", durations);
        Self { registry, runs, tokens, calls, durations, active_runs, memory }
    }

    pub fn of_agent(&self, id: &str) -> AgentMetrics {
        let counter = |family: &Counters, kind| family.get_or_create_owned(&labels(id, kind));
        AgentMetrics {
            id: id.to_owned(),
            runs: self.runs.clone(),
            succeeded: counter(&self.runs, "ok"),
            durations: self.durations.get_or_create_owned(&vec![("agent", id.to_owned())]),
            tokens: ["prompt", "completion", "estimated"].map(|kind| counter(&self.tokens, kind)),
            calls: Usage::default().calls().map(|calls| counter(&self.calls, calls.name)).collect(),
        }
    }

    pub fn render(&self, host: &Host) -> String {
        set(&self.active_runs, host.active_runs());
        set(&self.memory, host.memory_in_use());
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn labels(agent: &str, kind: &str) -> Labels {
    vec![("agent", agent.to_owned()), ("kind", kind.to_owned())]
}

/// One agent's series, looked up ahead so that a successful run pays for no lookup.
pub struct AgentMetrics {
    id: String,
    runs: Counters,
    succeeded: Counter,
    durations: Histogram,
    tokens: [Counter; 3],
    calls: Vec<Counter>,
}

impl AgentMetrics {
    pub fn count_failure(&self, kind: FailureKind) {
        self.runs.get_or_create(&labels(&self.id, kind.name())).inc();
    }

    pub fn start(&self) -> RunTimer<'_> {
        RunTimer { metrics: self, started: Instant::now(), failure: Some(FailureKind::Cancelled) }
    }
}

/// A run in progress. Dropped unfinished, as when its caller leaves, it counts as cancelled.
pub struct RunTimer<'a> {
    metrics: &'a AgentMetrics,
    started: Instant,
    failure: Option<FailureKind>,
}

impl RunTimer<'_> {
    pub fn finish(mut self, Outcome { result, usage }: &Outcome) {
        self.failure = result.as_ref().err().map(|failure| failure.kind);
        if *usage != Usage::default() {
            let tokens = [usage.prompt_tokens, usage.completion_tokens, usage.estimated_tokens];
            let calls = usage.calls().map(|calls| calls.count.into());
            let spent = self.metrics.tokens.iter().zip(tokens).chain(self.metrics.calls.iter().zip(calls));
            for (counter, amount) in spent {
                counter.inc_by(amount);
            }
        }
    }
}

impl Drop for RunTimer<'_> {
    fn drop(&mut self) {
        self.metrics.durations.observe(self.started.elapsed().as_secs_f64());
        match self.failure {
            Some(kind) => self.metrics.count_failure(kind),
            None => _ = self.metrics.succeeded.inc(),
        }
    }
}
