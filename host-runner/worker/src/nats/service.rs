//! The NATS service protocol, by which `nats micro` and other tools find workers.
//!
//! The client library's own service cannot change an endpoint's metadata after a reload, send an error with
//! a body, or drain without losing requests.

use std::sync::Arc;

use async_nats::{Client, SubscribeError};
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::endpoint::Endpoint;
use crate::wire;

const NAME: &str = "islet";

pub type Endpoints = Arc<Mutex<Vec<Arc<Endpoint>>>>;

struct Service {
    id: String,
    started: Timestamp,
    endpoints: Endpoints,
}

/// Answers discovery until `ended`.
pub async fn register(
    client: &Client,
    endpoints: Endpoints,
    ended: CancellationToken,
) -> Result<(), SubscribeError> {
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
        let mut all = self.endpoints.lock().clone();
        all.sort_by_key(|endpoint| endpoint.served.position);
        let endpoints = |describe: fn(&Endpoint) -> Value| -> Value {
            let with_identity = |endpoint: &Arc<Endpoint>| {
                let id = &endpoint.served.id;
                let subject = wire::execute_subject(id);
                merged(
                    json!({ "name": id, "subject": subject, "queue_group": wire::QUEUE_GROUP }),
                    describe(endpoint),
                )
            };
            all.iter().map(with_identity).collect()
        };
        let particulars = match verb {
            "INFO" => json!({ "description": "Runs sandboxed AI agents", "endpoints": endpoints(metadata) }),
            "STATS" => {
                let statistics = endpoints(|endpoint| endpoint.statistics.to_json());
                json!({ "started": format!("{:.6}", self.started), "endpoints": statistics })
            }
            _ => json!({}),
        };
        let agents: Vec<_> = all.iter().map(|endpoint| endpoint.served.id.as_str()).collect();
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
