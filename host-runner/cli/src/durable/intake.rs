//! Taking tickets from the work queue while the worker has room, and holding each while its job runs.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use futures::StreamExt;
use islet_host::{Failure, Permit};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::attempt::{self, Verdict};
use super::log::Log;
use super::store::{QUEUE, Store};
use super::{WorkerFlags, subject};
use crate::serve::{Served, Worker};

/// How long after a worker's last sign of life its tickets go to others.
const ACK_WAIT: Duration = Duration::from_secs(8);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Short, since a request that a change of leader swallowed delays takeover by this much.
const PULL_EXPIRY: Duration = Duration::from_secs(2);
const MAX_BATCH: u64 = 32;
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(20);

/// One agent's share of the queue, on one worker.
pub struct Intake {
    pub worker: Arc<Worker>,
    pub served: Arc<Served>,
    pub flags: WorkerFlags,
    /// One place for the whole worker, for jobs that have lost several workers.
    pub quarantine: Arc<Semaphore>,
    store: Store,
}

/// Takes jobs until the worker drains.
pub async fn start(worker: &Arc<Worker>, client: &Client, flags: WorkerFlags) -> Result<(), Failure> {
    let (store, quarantine) = (Store::new(client.clone()), Arc::new(Semaphore::new(1)));
    store.create_streams(flags.streams).await?;
    for served in &worker.agents {
        let consumer = consumer(&store, &served.id).await?;
        let (store, quarantine) = (store.clone().never_giving_up(), quarantine.clone());
        let intake =
            Arc::new(Intake { worker: worker.clone(), served: served.clone(), flags, quarantine, store });
        worker.tasks.spawn(worker.draining.child_token().run_until_cancelled_owned(intake.pull(consumer)));
    }
    Ok(())
}

async fn consumer(store: &Store, agent: &str) -> Result<PullConsumer, Failure> {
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

impl Intake {
    async fn pull(self: Arc<Self>, queue: PullConsumer) {
        loop {
            if self.worker.host.admit().is_err() {
                sleep(LOOK_FOR_ROOM_EVERY).await;
            } else if !matches!(timeout(PULL_EXPIRY * 2, self.pull_batch(&queue)).await, Ok(Ok(()))) {
                // The broker may have come back without its store.
                sleep(Duration::from_millis(250)).await;
                let _ = self.store.create_streams(self.flags.streams).await;
                let _ = consumer(&self.store, &self.served.id).await;
            }
        }
    }

    async fn pull_batch(self: &Arc<Self>, queue: &PullConsumer) -> Result<(), async_nats::Error> {
        let room = u64::from(self.worker.capacity.max_runs).saturating_sub(self.worker.host.active_runs());
        let batch = queue.batch().max_messages(room.clamp(1, MAX_BATCH) as usize).expires(PULL_EXPIRY);
        let mut tickets = batch.messages().await?;
        while let Some(ticket) = tickets.next().await.transpose()? {
            match self.worker.host.admit() {
                Ok(permit) => drop(self.worker.tasks.spawn(self.clone().hold(ticket, permit))),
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
        let parent = crate::telemetry::Parent::from_nats(ticket.headers.as_ref());
        let verdict = tokio::select! {
            verdict = parent.adopt(attempt::take_up(&self, &log, permit)) => verdict,
            never = heartbeat => never,
        };
        let answer = match verdict {
            Verdict::Finished => AckKind::Ack,
            Verdict::Later(delay) => AckKind::Nak(Some(delay).filter(|delay| !delay.is_zero())),
            // A new leader may not show a new job at once, so only a ticket that keeps coming back is void.
            Verdict::NoSuchJob if ticket.info().is_ok_and(|info| info.delivered > 10) => AckKind::Ack,
            Verdict::NoSuchJob => AckKind::Nak(Some(ACK_WAIT)),
            // Any answer would be on behalf of the worker that has it.
            Verdict::Elsewhere => return,
        };
        let _ = ticket.ack_with(answer).await;
    }
}
