//! The NATS front: one subscription for each agent, in a queue group that all workers share.

mod endpoint;
mod service;
mod statistics;

use std::sync::Arc;

use async_nats::Client;
use islet_host::Failure;

use self::endpoint::Endpoint;
use self::statistics::Statistics;
use crate::broker::{cannot_subscribe, round_trip};
use crate::wire;
use crate::worker::Worker;

impl Worker {
    /// Answers `islet.{id}.execute` and NATS service discovery in the background, until the worker drains.
    /// The broker knows of every subscription when this returns.
    pub async fn serve_nats(&self, client: &Client) -> Result<(), Failure> {
        let worker = &self.state;
        worker.brokers.lock().push(client.clone());
        let mut endpoints = Vec::new();
        for served in &worker.agents {
            let requests =
                client.queue_subscribe(wire::execute_subject(&served.id), wire::QUEUE_GROUP.to_owned());
            let requests = requests.await.map_err(cannot_subscribe)?;
            let endpoint = Arc::new(Endpoint {
                worker: worker.clone(),
                served: served.clone(),
                client: client.clone(),
                statistics: Statistics::default(),
            });
            worker.tasks.spawn(endpoint.clone().listen(requests));
            endpoints.push(endpoint);
        }
        service::register(client, endpoints, worker.draining.clone()).await.map_err(cannot_subscribe)?;
        round_trip(client).await;
        Ok(())
    }
}
