//! Prometheus metrics. Labels hold only served ids and fixed words, so no caller or guest can add series.

use std::time::Instant;

use islet_host::{Capacity, FailureKind, Host, RunControl, Usage};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::health::QueueDepth;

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
    is_store_full: Gauge,
    /// Jobs that are queued, jobs that workers have taken, and the age of the oldest that is queued.
    queues: [Family<Labels, Gauge>; 3],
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
        let is_store_full = gauge("store_full", "1 while the broker's store refuses jobs for lack of room");
        let queues = [
            ("jobs_queued", "Jobs that no worker has taken yet"),
            ("jobs_taken", "Jobs that a worker has taken, and that have not ended"),
            ("oldest_queued_job_age_seconds", "How long the next job in the queue has waited"),
        ];
        let queues = queues.map(|(name, help)| register(&mut registry, name, help, Family::default()));
        let mut counters = |name, help| register(&mut registry, name, help, Counters::default());
        let runs = counters("runs", "Requests to run, by how they ended: ok or the kind of failure");
        let tokens = counters("tokens", "LLM tokens");
        let calls = counters("calls", "Calls that agents made");
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        let durations = Family::new_with_constructor(histogram);
        let durations = register(&mut registry, "run_duration_seconds", "How long runs took", durations);
        Self { registry, runs, tokens, calls, durations, active_runs, memory, is_store_full, queues }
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

    pub fn render(&self, host: &Host, is_store_full: bool, depths: &[QueueDepth]) -> String {
        set(&self.is_store_full, is_store_full.into());
        // A depth that cannot be read is left out, since an old one would mislead.
        self.queues.iter().for_each(Family::clear);
        for QueueDepth { agent, queued, taken, oldest_queued } in depths {
            for (family, value) in self.queues.iter().zip([*queued, *taken, oldest_queued.as_secs()]) {
                set(&family.get_or_create(&vec![("agent", agent.clone())]), value);
            }
        }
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
        self.count(kind.name());
    }

    fn count(&self, ending: &str) {
        self.runs.get_or_create(&labels(&self.id, ending)).inc();
    }

    /// `spent_before` is what earlier attempts of a job have spent, which their own runs counted.
    pub fn start(&self, control: RunControl, spent_before: Usage) -> RunTimer<'_> {
        let ending = Some(FailureKind::Cancelled.name());
        RunTimer { metrics: self, started: Instant::now(), ending, control, spent_before }
    }
}

/// A run in progress. Dropped unfinished, as when its caller leaves, it counts as cancelled.
pub struct RunTimer<'a> {
    metrics: &'a AgentMetrics,
    started: Instant,
    /// `None` for success.
    pub ending: Option<&'static str>,
    control: RunControl,
    spent_before: Usage,
}

impl Drop for RunTimer<'_> {
    fn drop(&mut self) {
        let Self { metrics, started, ending, control, spent_before } = self;
        metrics.durations.observe(started.elapsed().as_secs_f64());
        match ending {
            Some(ending) => metrics.count(ending),
            None => _ = metrics.succeeded.inc(),
        }
        let amounts = |usage: Usage| {
            let calls: Vec<u64> = usage.calls().map(|calls| calls.count.into()).collect();
            [usage.prompt_tokens, usage.completion_tokens, usage.estimated_tokens].into_iter().chain(calls)
        };
        if control.usage() != *spent_before {
            let spent = amounts(control.usage()).zip(amounts(*spent_before));
            for (counter, (now, before)) in metrics.tokens.iter().chain(&metrics.calls).zip(spent) {
                counter.inc_by(now.saturating_sub(before));
            }
        }
    }
}
