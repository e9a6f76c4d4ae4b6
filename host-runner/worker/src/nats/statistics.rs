//! An endpoint's totals, as the NATS service protocol reports them.

use std::time::Duration;

use islet_host::{FailureKind, Outcome};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::wire::http_status;

#[derive(Default)]
pub struct Statistics(Mutex<Totals>);

#[derive(Default, Clone, Copy)]
struct Totals {
    requests: u64,
    errors: u64,
    nanoseconds: u64,
    /// Only the kind, since a message may hold a caller's data.
    last_error: Option<FailureKind>,
}

impl Statistics {
    pub fn record(&self, outcome: &Outcome, took: Duration) {
        let mut totals = self.0.lock();
        totals.requests += 1;
        totals.nanoseconds = totals.nanoseconds.saturating_add(took.as_nanos() as u64);
        if let Err(failure) = &outcome.result {
            totals.errors += 1;
            totals.last_error = Some(failure.kind);
        }
    }

    pub fn to_json(&self) -> Value {
        let totals = *self.0.lock();
        let last_error = totals.last_error.map(|kind| format!("{}:{}", http_status(kind), kind.name()));
        json!({
            "num_requests": totals.requests,
            "num_errors": totals.errors,
            "last_error": last_error.unwrap_or_default(),
            "processing_time": totals.nanoseconds,
            "average_processing_time": totals.nanoseconds / totals.requests.max(1),
            // Optional in the protocol, but the Python client needs it.
            "data": {},
        })
    }
}
