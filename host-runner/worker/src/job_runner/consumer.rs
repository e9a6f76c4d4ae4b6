//! Taking tickets from the work queue while there is room, and holding each while its job runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{AckKind, Message};
use futures::StreamExt;
use islet_host::{Agent, Failure};
use tokio::time::{sleep, timeout};

use super::runner::{AgentRunner, JobRunner, LONG_DELAY, TicketAction};
use super::{claim, commands};
use crate::jobs::log::WriteError;
use crate::jobs::store::{BrokerError, Store};
use crate::jobs::subject::{self, COMMANDS, QUEUE};
use crate::jobs::summary::Snapshot;
use crate::jobs::{JobId, index};
use crate::trace_context::TraceParent;

/// How long after a worker's last sign of life its tickets go to others.
const ACK_WAIT: Duration = Duration::from_secs(8);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Short, since a request that a change of leader swallowed delays takeover by this much.
const PULL_EXPIRY: Duration = Duration::from_secs(2);
const MAX_BATCH: u64 = 64;
/// Plain runs make room without saying so.
const CAPACITY_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A new leader may not show a new job at once, so a ticket is void only if its job is missing at each of these looks.
const LOOKS_BEFORE_VOID: u32 = 15;

/// One consumer of the work queue, on one worker.
struct Queue {
    runner: Arc<JobRunner>,
    name: String,
    consumer: PullConsumer,
}

async fn open_consumer(store: &Store, name: &str) -> Result<PullConsumer, Failure> {
    let config = pull::Config {
        durable_name: Some(name.to_owned()),
        filter_subject: subject::ticket(name, "*"),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        // The log counts attempts, and each worker bounds its own load.
        max_deliver: -1,
        max_ack_pending: -1,
        max_waiting: 10_000,
        ..pull::Config::default()
    };
    let open = async || -> Result<_, async_nats::Error> {
        Ok(store
            .jetstream
            .get_stream_no_info(QUEUE)
            .await?
            .get_or_create_consumer(name, config.clone())
            .await?)
    };
    store
        .retry("set up a queue", || async {
            open().await.map_err(|error| BrokerError::Unanswered(error.to_string()))
        })
        .await
}

impl Queue {
    async fn open(runner: &Arc<JobRunner>, name: &str) -> Result<Self, Failure> {
        let consumer = open_consumer(&runner.impatient_store, name).await?;
        Ok(Self { runner: runner.clone(), name: name.to_owned(), consumer })
    }

    /// Passes up to `room` tickets to `take`. It says whether the queue is as it was.
    async fn pull(&mut self, room: u64, take: impl Fn(Message)) -> bool {
        // A broker may have limits of its own, which it copies to each consumer.
        let limits = &self.consumer.cached_info().config;
        let most = u64::try_from(limits.max_batch).ok().filter(|&most| most > 0).unwrap_or(MAX_BATCH);
        let expiry =
            Some(limits.max_expires).filter(|it| !it.is_zero()).map_or(PULL_EXPIRY, |it| it.min(PULL_EXPIRY));
        let batch =
            self.consumer.batch().max_messages(room.min(most).min(MAX_BATCH) as usize).expires(expiry);
        let pulled = async {
            let mut tickets = batch.messages().await?;
            while let Some(ticket) = tickets.next().await.transpose()? {
                take(ticket);
            }
            Ok::<_, async_nats::Error>(())
        };
        match timeout(PULL_EXPIRY * 2, pulled).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => tracing::debug!("cannot take tickets for {}: {error}", self.name),
            Err(_) => {}
        }
        // The broker may have come back without its store.
        sleep(Duration::from_millis(250)).await;
        let JobRunner { impatient_store: store, options, .. } = &*self.runner;
        if store.stream_info(QUEUE).await.is_ok_and(|info| info.is_none()) {
            let _ = store.set_up_streams(&options.streams).await;
        }
        let Ok(consumer) = open_consumer(store, &self.name).await else { return true };
        let before = std::mem::replace(&mut self.consumer, consumer);
        before.cached_info().created == self.consumer.cached_info().created
    }
}

pub async fn take_commands(runner: &Arc<JobRunner>) -> Result<(), Failure> {
    let (mut queue, runner) = (Queue::open(runner, COMMANDS).await?, runner.clone());
    let (tasks, draining) = (runner.worker.tasks.clone(), runner.worker.draining.child_token());
    let take = move |ticket| {
        let runner = runner.clone();
        runner.worker.tasks.clone().spawn(async move {
            let process = async |job: &JobId, _| commands::process(&runner, job).await;
            hold(&runner, ticket, process).await;
        });
    };
    tasks.spawn(draining.run_until_cancelled_owned(async move {
        loop {
            queue.pull(MAX_BATCH, &take).await;
        }
    }));
    Ok(())
}

/// Takes one agent's jobs until the worker drains.
pub async fn take_jobs(runner: Arc<AgentRunner>) -> Result<(), Failure> {
    let (queue, worker) =
        (Queue::open(&runner.shared, &runner.served.id).await?, runner.shared.worker.clone());
    let described = describe(&runner, &runner.served.agent()).await;
    worker.tasks.clone().spawn(async move {
        worker.draining.child_token().run_until_cancelled(pull_jobs(&runner, queue, described)).await;
        // Its MCP servers are needed until the last job has left.
        worker.at_exit.lock().push(Box::pin(async move { runner.versions.shutdown().await }));
    });
    Ok(())
}

/// Tells callers what the agent's requests may store. It gives the agent if that worked.
async fn describe(runner: &AgentRunner, agent: &Agent) -> Option<Agent> {
    let written =
        index::write_storage_rules(&runner.shared.impatient_store, &runner.served.id, agent.storage_rules());
    written.await.ok().map(|()| agent.clone())
}

async fn pull_jobs(runner: &Arc<AgentRunner>, mut queue: Queue, mut described: Option<Agent>) {
    loop {
        let agent = runner.served.agent();
        if !described.as_ref().is_some_and(|described| described.is(&agent)) {
            runner.versions.forget();
            described = describe(runner, &agent).await;
        }
        runner.versions.drop_idle();
        let (freed, room) = (runner.shared.room_for_a_run.notified(), agent.room());
        drop(agent);
        if room == 0 {
            let _ = timeout(CAPACITY_POLL_INTERVAL, freed).await;
        } else if !queue.pull(room, |ticket| take_job(runner, ticket)).await {
            described = None;
        }
    }
}

fn take_job(runner: &Arc<AgentRunner>, ticket: Message) {
    let (runner, permit) = (runner.clone(), runner.served.agent().admit());
    runner.shared.worker.tasks.clone().spawn(async move {
        let process = async |job: &JobId, is_first| match permit {
            Ok(permit) => claim::process(&runner, job, is_first, permit).await,
            // Plain calls took the room in the meantime.
            Err(_) => Ok(TicketAction::RedeliverAfter(Duration::from_millis(200))),
        };
        hold(&runner.shared, ticket, process).await;
    });
}

/// Keeps the ticket from other workers while `process` runs, and then answers for it.
async fn hold(
    runner: &JobRunner,
    ticket: Message,
    process: impl AsyncFnOnce(&JobId, bool) -> Result<TicketAction, WriteError>,
) {
    let Some(job) = JobId::in_subject(&ticket.subject) else {
        return drop(ticket.ack_with(AckKind::Term).await);
    };
    let heartbeat = async {
        loop {
            sleep(HEARTBEAT).await;
            let _ = ticket.ack_with(AckKind::Progress).await;
        }
    };
    // A broker can miscount deliveries. For so short a time it also refuses a second first claim, by its id.
    let is_new = |published: SystemTime| published.elapsed().unwrap_or_default() < Duration::from_secs(1);
    let is_first = ticket.info().is_ok_and(|info| info.delivered == 1 && is_new(info.published.into()));
    let parent = TraceParent::from_nats(ticket.headers.as_ref());
    let answer = async {
        match parent.adopt(process(&job, is_first)).await {
            Ok(TicketAction::Finished) => Some(AckKind::Ack),
            Ok(TicketAction::RedeliverAfter(delay)) => {
                Some(AckKind::Nak(Some(delay).filter(|it| !it.is_zero())))
            }
            Ok(TicketAction::NoSuchJob) => {
                let is_void =
                    runner.worker.draining.run_until_cancelled(Box::pin(stays_missing(runner, &job))).await;
                Some(if is_void == Some(true) { AckKind::Ack } else { AckKind::Nak(None) })
            }
            // Any answer would be on behalf of the worker that has it.
            Ok(TicketAction::HeldElsewhere) => None,
            Err(WriteError::Fenced) => {
                tracing::warn!("job {job}: another worker has taken it over, or cancelled it");
                None
            }
            Err(WriteError::Failed(failure)) => {
                tracing::warn!("job {job}: left for later: {failure}");
                Some(AckKind::Nak(Some(LONG_DELAY)))
            }
        }
    };
    let answer = tokio::select! {
        biased;
        answer = answer => answer,
        never = heartbeat => never,
    };
    if let Some(answer) = answer {
        let _ = ticket.ack_with(answer).await;
    }
}

async fn stays_missing(runner: &JobRunner, job: &JobId) -> bool {
    for _ in 0..LOOKS_BEFORE_VOID {
        sleep(Duration::from_secs(1)).await;
        if !matches!(Snapshot::take(&runner.store, job).await, Ok(None)) {
            return false;
        }
    }
    true
}
