//! The NATS front: one subscription for each agent, in a queue group that all workers share.

mod endpoint;
mod service;
mod statistics;

use std::sync::Arc;

use async_nats::Client;
use islet_host::Failure;

use self::endpoint::Endpoint;
use self::service::Endpoints;
use self::statistics::Statistics;
use crate::broker::{cannot_subscribe, round_trip};
use crate::wire;
use crate::worker::{ServedAgent, Worker, WorkerState};

impl Worker {
    /// Answers `islet.{id}.execute` and NATS service discovery in the background, until the worker drains.
    /// The broker knows of every subscription when this returns.
    pub async fn serve_nats(&self, client: &Client) -> Result<(), Failure> {
        let worker = &self.state;
        worker.brokers.lock().push(client.clone());
        let endpoints = Endpoints::default();
        service::register(client, endpoints.clone(), worker.draining.clone())
            .await
            .map_err(cannot_subscribe)?;
        let front = (worker.clone(), client.clone(), endpoints);
        worker.for_each_agent(Box::new(move |served| Box::pin(subscribe(front.clone(), served)))).await?;
        round_trip(client).await;
        Ok(())
    }
}

async fn subscribe(
    (worker, client, endpoints): (Arc<WorkerState>, Client, Endpoints),
    served: Arc<ServedAgent>,
) -> Result<(), Failure> {
    let requests = client.queue_subscribe(wire::execute_subject(&served.id), wire::QUEUE_GROUP.to_owned());
    let requests = requests.await.map_err(cannot_subscribe)?;
    let statistics = Statistics::default();
    let endpoint = Arc::new(Endpoint { worker: worker.clone(), served, client: client.clone(), statistics });
    worker.tasks.spawn(endpoint.clone().listen(requests));
    endpoints.lock().push(endpoint);
    round_trip(&client).await;
    Ok(())
}
