//! Durable runs: jobs that outlive their workers, with all of their state in JetStream.
//!
//! [`Worker::serve_jobs`] runs them, and a [`JobHandle`] queues one and waits for it.
//!
//! Each job has a log, which holds its request, each worker's claim, the journal and the outcome. Every
//! write to it names the message that it follows, so only one writer at a time can succeed. A ticket in a work
//! queue brings the job to a worker, and comes round again when that worker falls silent. Tickets only say
//! where to look: one that is late, lost or delivered twice cannot change what the log says.

mod attempt;
mod consumer;
mod handle;
mod id;
mod journal;
mod log;
mod options;
mod store;
mod subject;

use async_nats::Client;
use islet_host::Failure;

pub use self::handle::JobHandle;
pub use self::id::JobId;
pub use self::options::{JobOptions, StreamOptions};
use crate::worker::Worker;

impl Worker {
    /// Takes jobs from JetStream in the background, until the worker drains. It makes the streams if need be.
    pub async fn serve_jobs(&self, client: &Client, options: JobOptions) -> Result<(), Failure> {
        self.refuse_plain_credentials()?;
        self.state.brokers.lock().push(client.clone());
        consumer::start(&self.state, client, options).await
    }
}
