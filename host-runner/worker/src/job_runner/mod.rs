//! A worker's side of durable jobs. [`crate::jobs`] describes what is on the broker.

mod attempt;
mod claim;
mod code;
mod commands;
mod consumer;
mod holders;
mod journal;
mod migrate;
mod retention;
mod room;
mod runner;
mod versions;

use std::sync::Arc;

use async_nats::Client;
use futures::FutureExt;
use islet_host::Failure;

use self::runner::{AgentRunner, JobRunner};
use crate::broker::round_trip;
use crate::jobs::{JobOptions, Jobs};
use crate::worker::Worker;

impl Worker {
    /// Takes jobs from JetStream in the background, until the worker drains. It makes or migrates the streams if need
    /// be, and gives the HTTP front its paths for jobs.
    pub async fn serve_jobs(&self, client: &Client, options: JobOptions) -> Result<(), Failure> {
        self.refuse_plain_credentials()?;
        let (worker, jobs) = (&self.state, Jobs::new(client.clone(), options.streams.clone()));
        worker.brokers.lock().push(client.clone());
        jobs.store.set_up_streams(&options.streams).await?;
        let runner = Arc::new(JobRunner::new(worker.clone(), jobs.store.clone(), options));

        holders::answer_questions(runner.holders.clone(), client.clone(), worker.stopping.child_token())
            .await?;
        room::answer_requests(&runner).await?;
        round_trip(client).await;
        consumer::take_commands(&runner).await?;
        tokio::spawn(
            worker.draining.child_token().run_until_cancelled_owned(retention::keep_up(runner.clone())),
        );
        let _ = worker.jobs.set(jobs);
        let subscribe =
            move |served| consumer::take_jobs(Arc::new(AgentRunner::new(runner.clone(), served))).boxed();
        worker.for_each_agent(Box::new(subscribe)).await
    }
}
