//! Taking tickets from the work queue while the worker has room, and holding each while its job runs.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use futures::{FutureExt, StreamExt};
use islet_host::{Failure, Permit};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::attempt::{self, JobRunner, TicketAction};
use super::log::Log;
use super::options::JobOptions;
use super::store::{QUEUE, Store};
use super::subject;
use crate::trace_context::TraceParent;
use crate::worker::WorkerState;

/// How long after a worker's last sign of life its tickets go to others.
const ACK_WAIT: Duration = Duration::from_secs(8);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Short, since a request that a change of leader swallowed delays takeover by this much.
const PULL_EXPIRY: Duration = Duration::from_secs(2);
const MAX_BATCH: u64 = 32;
const CAPACITY_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One agent's share of the queue, on one worker.
struct QueueConsumer {
    runner: JobRunner,
    store: Store,
}

/// Takes jobs until the worker drains.
pub async fn start(worker: &Arc<WorkerState>, client: &Client, options: JobOptions) -> Result<(), Failure> {
    let (store, quarantine) = (Store::new(client.clone()), Arc::new(Semaphore::new(1)));
    store.create_streams(options.streams).await?;
    let shared = (worker.clone(), store, quarantine);
    let subscribe = move |served| {
        let (worker, store, quarantine) = shared.clone();
        consume(JobRunner { worker, served, options, quarantine }, store).boxed()
    };
    worker.for_each_agent(Box::new(subscribe)).await
}

async fn consume(runner: JobRunner, store: Store) -> Result<(), Failure> {
    let (queue, worker) = (open_queue(&store, &runner.served.id).await?, runner.worker.clone());
    let consumer = Arc::new(QueueConsumer { runner, store: store.retrying_forever() });
    worker.tasks.spawn(worker.draining.child_token().run_until_cancelled_owned(consumer.pull(queue)));
    Ok(())
}

async fn open_queue(store: &Store, agent: &str) -> Result<PullConsumer, Failure> {
    let config = pull::Config {
        durable_name: Some(agent.to_owned()),
        filter_subject: subject::ticket(agent, "*"),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        // The log counts attempts, and each worker bounds its own load.
        max_deliver: -1,
        max_ack_pending: -1,
        max_waiting: 10_000,
        ..pull::Config::default()
    };
    let create = || async {
        let queue = store.jetstream.get_stream_no_info(QUEUE).await?;
        Ok(queue.get_or_create_consumer(agent, config.clone()).await?)
    };
    store.retry("set up the agent's queue", create).await
}

impl QueueConsumer {
    async fn pull(self: Arc<Self>, queue: PullConsumer) {
        let JobRunner { worker, served, options, .. } = &self.runner;
        loop {
            if worker.host.admit().is_err() {
                sleep(CAPACITY_POLL_INTERVAL).await;
            } else if !matches!(timeout(PULL_EXPIRY * 2, self.pull_batch(&queue)).await, Ok(Ok(()))) {
                // The broker may have come back without its store.
                sleep(Duration::from_millis(250)).await;
                let _ = self.store.create_streams(options.streams).await;
                let _ = open_queue(&self.store, &served.id).await;
            }
        }
    }

    async fn pull_batch(self: &Arc<Self>, queue: &PullConsumer) -> Result<(), async_nats::Error> {
        let worker = &self.runner.worker;
        let room = u64::from(worker.capacity.max_runs).saturating_sub(worker.host.active_runs());
        let batch = queue.batch().max_messages(room.clamp(1, MAX_BATCH) as usize).expires(PULL_EXPIRY);
        let mut tickets = batch.messages().await?;
        while let Some(ticket) = tickets.next().await.transpose()? {
            match worker.host.admit() {
                Ok(permit) => drop(worker.tasks.spawn(self.clone().hold(ticket, permit))),
                // Another agent's jobs, or plain calls, took the room in the meantime.
                Err(_) => ticket.ack_with(AckKind::Nak(Some(Duration::from_millis(200)))).await?,
            }
        }
        Ok(())
    }

    async fn hold(self: Arc<Self>, ticket: Message, permit: Permit) {
        let Some(Ok(job)) = ticket.subject.rsplit('.').next().map(str::parse) else {
            return drop(ticket.ack_with(AckKind::Term).await);
        };
        let log = Log { store: self.store.clone(), job };
        let heartbeat = async {
            loop {
                sleep(HEARTBEAT).await;
                let _ = ticket.ack_with(AckKind::Progress).await;
            }
        };
        let parent = TraceParent::from_nats(ticket.headers.as_ref());
        let action = tokio::select! {
            action = parent.adopt(attempt::process(&self.runner, &log, permit)) => action,
            never = heartbeat => never,
        };
        let answer = match action {
            TicketAction::Finished => AckKind::Ack,
            TicketAction::RedeliverAfter(delay) => AckKind::Nak(Some(delay).filter(|delay| !delay.is_zero())),
            // A new leader may not show a new job at once, so only a ticket that keeps coming back is void.
            TicketAction::NoSuchJob if ticket.info().is_ok_and(|info| info.delivered > 10) => AckKind::Ack,
            TicketAction::NoSuchJob => AckKind::Nak(Some(ACK_WAIT)),
            // Any answer would be on behalf of the worker that has it.
            TicketAction::HeldElsewhere => return,
        };
        let _ = ticket.ack_with(answer).await;
    }
}
