//! The NATS service protocol, by which `nats micro` and other tools find workers.
//!
//! The client library's own service cannot change an endpoint's metadata after a reload, send an error with
//! a body, or drain without losing requests.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_nats::Client;
use futures::StreamExt;
use islet_host::{FailureKind, Outcome};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Endpoint, wire};
use crate::serve::worker::status_of;

const NAME: &str = "islet";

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
}

struct Service {
    id: String,
    started: Timestamp,
    endpoints: Vec<Arc<Endpoint>>,
}

/// Answers discovery until `ended`.
pub async fn register(
    client: &Client,
    endpoints: Vec<Arc<Endpoint>>,
    ended: CancellationToken,
) -> Result<()> {
    let service =
        Service { id: uuid::Uuid::new_v4().simple().to_string(), started: Timestamp::now(), endpoints };
    let mut subscriptions = Vec::new();
    for verb in ["PING", "INFO", "STATS"] {
        for scope in [String::new(), format!(".{NAME}"), format!(".{NAME}.{}", service.id)] {
            let questions = client.subscribe(format!("$SRV.{verb}{scope}")).await?;
            subscriptions.push(questions.map(move |question| (verb, question.reply)));
        }
    }
    let client = client.clone();
    tokio::spawn(ended.run_until_cancelled_owned(async move {
        let mut questions = futures::stream::select_all(subscriptions);
        while let Some((verb, reply_to)) = questions.next().await {
            if let Some(subject) = reply_to.filter(|subject| wire::may_reply_to(subject)) {
                let _ = client.publish(subject, service.answer(verb).to_string().into()).await;
            }
        }
    }));
    Ok(())
}

impl Service {
    fn answer(&self, verb: &str) -> Value {
        let endpoints = |describe: fn(&Endpoint) -> Value| -> Value {
            let with_identity = |endpoint: &Arc<Endpoint>| {
                let id = &endpoint.served.id;
                let subject = wire::execute_subject(id);
                merged(
                    json!({ "name": id, "subject": subject, "queue_group": wire::QUEUE_GROUP }),
                    describe(endpoint),
                )
            };
            self.endpoints.iter().map(with_identity).collect()
        };
        let particulars = match verb {
            "INFO" => json!({ "description": "Runs sandboxed AI agents", "endpoints": endpoints(metadata) }),
            "STATS" => {
                json!({ "started": format!("{:.6}", self.started), "endpoints": endpoints(statistics) })
            }
            _ => json!({}),
        };
        let agents: Vec<_> = self.endpoints.iter().map(|endpoint| endpoint.served.id.as_str()).collect();
        let identity = json!({
            "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()),
            "name": NAME,
            "id": self.id,
            "version": env!("CARGO_PKG_VERSION"),
            "metadata": { "agents": agents.join(",") },
        });
        merged(identity, particulars)
    }
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (object.as_object_mut(), more) {
        fields.extend(more);
    }
    object
}

fn metadata(endpoint: &Endpoint) -> Value {
    let agent = endpoint.served.agent();
    // Cut, so that no agent's text can push the answer over the broker's `max_payload`.
    let description = format!("{:.300}", agent.metadata().description);
    json!({ "metadata": { "version": agent.metadata().version, "description": description, "sha256": agent.digest() } })
}

fn statistics(endpoint: &Endpoint) -> Value {
    let totals = *endpoint.statistics.0.lock();
    let last_error = totals.last_error.map(|kind| format!("{}:{}", status_of(kind), kind.name()));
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
