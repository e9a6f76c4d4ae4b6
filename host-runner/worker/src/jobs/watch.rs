//! Following a job as it runs.

use std::collections::VecDeque;
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Subscriber};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use islet_host::journal::Entry;
use islet_host::{Event, EventSink, Failure, FailureKind};
use tokio::time::timeout;

use super::client::Jobs;
use super::id::JobId;
use super::subject;
use super::summary::{JobReport, JobSummary};
use crate::broker::cannot_subscribe;
use crate::wire;

/// A worker says when it has stored the outcome, but it may die first, or the message may be lost.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// On the notice that a job has ended: its summary. The body is the outcome, if that is small.
const ENDED_HEADER: &str = "Islet-Ended";
const MAX_NOTICE_BYTES: usize = 8 << 10;

/// Tells those who watch a job that `outcome` is stored.
pub(crate) async fn announce(client: &Client, summary: &JobSummary, outcome: Bytes) {
    let mut headers = HeaderMap::new();
    headers.insert(ENDED_HEADER, serde_json::to_string(summary).unwrap_or_default());
    let is_small = outcome.len() <= MAX_NOTICE_BYTES.min(client.max_payload() / 2);
    let body = if is_small { outcome } else { Bytes::new() };
    let _ = client.publish_with_headers(subject::events(&summary.job), headers, body).await;
}

/// A subscription to one job, which need not exist yet.
pub struct JobWatch {
    jobs: Jobs,
    job: JobId,
    messages: Subscriber,
}

impl Jobs {
    /// Listens for the job's events from now on, so call it before submitting to miss none.
    pub async fn watch(&self, job: &JobId) -> Result<JobWatch, Failure> {
        let messages = self.store.client.subscribe(subject::events(job)).await.map_err(cannot_subscribe)?;
        Ok(JobWatch { jobs: self.clone(), job: job.clone(), messages })
    }
}

impl JobWatch {
    /// Where the job stands now, after the events that have arrived.
    pub async fn report(&mut self, events: &EventSink) -> Result<JobReport, Failure> {
        let report = self.jobs.report(&self.job).await?;
        while let Some(message) = report.outcome.as_ref().and_then(|_| self.arrived()) {
            show(&message, events);
        }
        Ok(report)
    }

    fn arrived(&mut self) -> Option<Message> {
        tokio::task::unconstrained(self.messages.next()).now_or_never().flatten()
    }

    /// Shows events until the notice that the job has ended. That holds the report, unless the outcome is large.
    async fn until_told(&mut self, events: &EventSink) -> Option<JobReport> {
        while let Some(message) = self.messages.next().await {
            match wire::header(message.headers.as_ref(), ENDED_HEADER) {
                Some(summary) => return in_notice(summary, &message.payload),
                None => show(&message, events),
            }
        }
        std::future::pending().await
    }

    /// Waits for the outcome, also through a time when the broker cannot say. It fails only if there is no such job.
    pub async fn until_ended(&mut self, events: &EventSink) -> Result<JobReport, Failure> {
        loop {
            let told = timeout(POLL_INTERVAL, self.until_told(events)).await;
            if let Ok(Some(report)) = told {
                return Ok(report);
            }
            // Boxed, since the notice usually says it all.
            match Box::pin(self.jobs.report(&self.job)).await {
                Ok(report) if report.outcome.is_some() => {
                    if told.is_err() {
                        // The last events are stored with the outcome, and sent only afterwards.
                        let _ = timeout(POLL_INTERVAL / 2, self.until_told(events)).await;
                    }
                    return Ok(report);
                }
                Ok(_) => {}
                // A new leader may not show a new job at once.
                Err(failure) if failure.kind == FailureKind::NotFound => {
                    tokio::time::sleep(POLL_INTERVAL).await;
                    self.jobs.snapshot(&self.job).await?;
                }
                Err(failure) => tracing::warn!("{failure}; still waiting"),
            }
        }
    }

    /// The job's events as its journal holds them, from its start, and then its outcome.
    pub(crate) fn into_history(self) -> History {
        History { watch: self, read_up_to: 0, count: 0, unread: VecDeque::new(), report: None, is_due: true }
    }
}

fn in_notice(summary: &str, outcome: &[u8]) -> Option<JobReport> {
    Some(JobReport::ended(serde_json::from_str(summary).ok()?, serde_json::from_slice(outcome).ok()?))
}

fn show(message: &Message, events: &EventSink) {
    serde_json::from_slice(&message.payload).into_iter().for_each(&**events);
}

pub(crate) enum Happening {
    /// With its number, which counts from 1 and is the same for every reader.
    Event(u64, Event),
    Ended(Box<JobReport>),
    /// Nothing for a while.
    Quiet,
}

/// Live messages can be lost, so they serve only as a sign that the log has grown.
pub(crate) struct History {
    watch: JobWatch,
    read_up_to: u64,
    count: u64,
    unread: VecDeque<Event>,
    report: Option<JobReport>,
    is_due: bool,
}

impl History {
    /// It must not be called again after the end.
    pub async fn next(&mut self) -> Result<Happening, Failure> {
        if self.unread.is_empty() && self.report.is_none() {
            if !std::mem::take(&mut self.is_due) {
                let _ = timeout(POLL_INTERVAL, self.watch.messages.next()).await;
            }
            while self.watch.arrived().is_some() {}
            self.read().await?;
        }
        if let Some(event) = self.unread.pop_front() {
            self.count += 1;
            return Ok(Happening::Event(self.count, event));
        }
        Ok(self.report.take().map_or(Happening::Quiet, |report| Happening::Ended(Box::new(report))))
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let snapshot = self.watch.jobs.snapshot(&self.watch.job).await?;
        if let Some(last) = &snapshot.last {
            let lines = match snapshot.log.read_since(self.read_up_to, last).await {
                // The journal of a job that has ended may have made room, and the outcome is still there.
                Err(failure)
                    if failure.kind == FailureKind::NotFound && snapshot.summary.status.has_ended() =>
                {
                    Vec::new()
                }
                contents => contents?.journal,
            };
            let may_be_event =
                |line: &&[u8]| line.starts_with(br#"{"event""#) || line.starts_with(br#"{"rewind""#);
            let entries = lines.split(|&byte| byte == b'\n').filter(may_be_event);
            self.unread
                .extend(entries.filter_map(|line| serde_json::from_slice::<Entry<'_>>(line).ok()?.event()));
            self.read_up_to = if last.header.more { last.header.record_after } else { last.sequence };
        }
        if snapshot.summary.status.has_ended() {
            self.report = Some(snapshot.into_report().await?);
        }
        Ok(())
    }
}
