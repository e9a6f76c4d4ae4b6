//! Listing jobs: those that have not ended by their tickets, and the others by the index.

use std::collections::HashSet;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::message::StreamMessage;
use futures::future::try_join_all;
use islet_host::protocol::is_agent_id;
use islet_host::{Failure, FailureKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::Jobs;
use super::id::JobId;
use super::index::Ended;
use super::scan::Backward;
use super::subject::{self, COMMANDS, INDEX, QUEUE};
use super::summary::{JobStatus, JobSummary, Snapshot};
use super::ticket;

/// How many jobs are looked up at once.
const BATCH: usize = 64;

/// Which jobs to list.
#[derive(Debug, Clone, Default)]
pub struct JobFilter {
    /// Only this agent's.
    pub agent: Option<String>,
    /// Only those with this status.
    pub status: Option<JobStatus>,
    /// The [`JobPage::next`] of the page before.
    pub after: Option<String>,
}

/// The jobs that were most recently queued or ended, with the last one submitted first.
#[derive(Debug, Clone, Serialize)]
pub struct JobPage {
    /// The jobs.
    pub jobs: Vec<JobSummary>,
    /// Where the next page starts, if there may be one.
    pub next: Option<String>,
}

/// For the queue and for the index, the sequence number below which a page starts.
fn parse_cursor(text: Option<&str>) -> Result<[u64; 2], Failure> {
    let Some(text) = text else { return Ok([u64::MAX; 2]) };
    let numbers =
        text.split_once('-').and_then(|(queue, index)| Some([queue.parse().ok()?, index.parse().ok()?]));
    numbers.ok_or_else(|| Failure::new(FailureKind::Input, "`after` must be the `next` of an earlier page"))
}

impl Jobs {
    /// Up to `limit` jobs. The time that it takes grows with the limit, and not with the number of jobs.
    pub async fn list(&self, filter: &JobFilter, limit: usize) -> Result<JobPage, Failure> {
        if filter.agent.as_deref().is_some_and(|agent| !is_agent_id(agent)) {
            return Err(Failure::new(FailureKind::Input, "an agent's id is 1 to 64 of a-z, 0-9 and -"));
        }
        let mut cursor = parse_cursor(filter.after.as_deref())?;
        let mut sources = self.sources(filter, cursor).await?;
        let (mut jobs, mut seen) = (Vec::new(), HashSet::new());
        let mut has_more = true;
        while has_more && jobs.len() < limit {
            let mut batch = Vec::new();
            while batch.len() < BATCH.min(limit - jobs.len()) {
                let Some(message) = take_newest(&mut sources).await? else {
                    has_more = false;
                    break;
                };
                let [queue, index] = &mut cursor;
                *if is_ticket(&message) { queue } else { index } = message.sequence;
                batch.push(message);
            }
            let found = try_join_all(batch.iter().map(|message| self.summary_for(message))).await?;
            let is_wanted = |job: &JobSummary| filter.status.is_none_or(|status| status == job.status);
            jobs.extend(
                found.into_iter().flatten().filter(|job| seen.insert(job.job.clone()) && is_wanted(job)),
            );
        }
        has_more &= take_newest(&mut sources).await?.is_some();
        jobs.sort_by_key(|job| std::cmp::Reverse(job.submitted_at));
        Ok(JobPage { jobs, next: has_more.then(|| format!("{}-{}", cursor[0], cursor[1])) })
    }

    async fn sources(
        &self,
        filter: &JobFilter,
        [tickets, ended]: [u64; 2],
    ) -> Result<Vec<Backward<'_>>, Failure> {
        let (agent, mut sources) = (filter.agent.as_deref().unwrap_or("*"), Vec::new());
        match filter.status {
            None | Some(JobStatus::Queued) => sources.push((QUEUE, subject::ticket(agent, "*"), tickets)),
            // A worker has had these, which spares a walk through a long queue.
            Some(JobStatus::Running | JobStatus::Waiting) => {
                for queue in self.queues().await?.iter().filter(|it| agent == "*" || it.name == agent) {
                    let delivered = tickets.min(queue.delivered.stream_sequence + 1);
                    sources.push((QUEUE, subject::ticket(&queue.name, "*"), delivered));
                }
            }
            Some(_) => {}
        }
        if filter.status.is_none_or(JobStatus::has_ended) {
            sources.push((
                INDEX,
                subject::ended(agent, filter.status.map_or("*", JobStatus::name), "*"),
                ended,
            ));
        }
        let scan = |(stream, filter, before)| Backward::new(&self.store, stream, filter, before);
        try_join_all(sources.into_iter().map(scan)).await
    }

    /// The consumer of each agent that a worker has ever served.
    pub(crate) async fn queues(&self) -> Result<Vec<Info>, Failure> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<Info>>,
        }
        let mut all = Vec::new();
        loop {
            let body = json!({ "offset": all.len() });
            let ask = || async {
                match self.store.api(format!("CONSUMER.LIST.{QUEUE}"), &body).await {
                    Err(error) if error.is(ErrorCode::STREAM_NOT_FOUND) => {
                        Ok(Page { total: 0, consumers: None })
                    }
                    page => page,
                }
            };
            let Page { total, consumers } = self.store.retry("list its queues", ask).await?;
            let before = all.len();
            all.extend(consumers.into_iter().flatten());
            if all.len() >= total || all.len() == before {
                all.retain(|queue| is_agent_id(&queue.name));
                return Ok(all);
            }
        }
    }

    async fn summary_for(&self, message: &StreamMessage) -> Result<Option<JobSummary>, Failure> {
        if !is_ticket(message) {
            return Ok(Ended::read(message).map(|ended| ended.summary));
        }
        let queue = ticket::queue_of(&message.subject);
        let Some(job) = JobId::in_subject(&message.subject).filter(|_| queue != COMMANDS) else {
            return Ok(None);
        };
        let snapshot = Snapshot::take(&self.store, &job).await?;
        Ok(snapshot.map(|snapshot| snapshot.summary).filter(|summary| summary.agent == queue))
    }
}

fn is_ticket(message: &StreamMessage) -> bool {
    message.subject.starts_with("islet._queue.")
}

async fn take_newest(sources: &mut [Backward<'_>]) -> Result<Option<StreamMessage>, Failure> {
    let mut newest = None;
    for (place, source) in sources.iter_mut().enumerate() {
        newest = newest.max(source.peek().await?.map(|message| (message.time, place)));
    }
    Ok(newest.and_then(|(_, place)| sources.get_mut(place)?.take()))
}
