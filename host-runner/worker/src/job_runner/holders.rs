//! Asking the worker that has claimed a job whether it still has it, or to cancel it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::{Client, Request};
use futures::StreamExt;
use islet_host::{Failure, RunControl};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::broker::cannot_subscribe;
use crate::jobs::{command, subject};
use crate::wire;

/// How long a worker gets to answer.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);

/// This worker's attempts in progress, by the id of their writer.
pub struct Holders {
    worker: String,
    count: AtomicU64,
    attempts: Mutex<HashMap<String, Attempt>>,
}

struct Attempt {
    control: RunControl,
    is_cancelled: bool,
}

/// While this lives, the worker answers for the writer.
pub struct Holding<'a> {
    holders: &'a Holders,
    pub writer: String,
}

impl Default for Holders {
    fn default() -> Self {
        Self {
            worker: format!("{:016x}", rand::random::<u64>()),
            count: AtomicU64::new(0),
            attempts: Mutex::default(),
        }
    }
}

impl Holders {
    /// An id that names this worker, and that no other writer has.
    pub fn new_writer(&self) -> String {
        format!("{}-{}", self.worker, self.count.fetch_add(1, Ordering::Relaxed))
    }

    pub fn hold(&self, writer: &str, control: &RunControl) -> Holding<'_> {
        self.attempts
            .lock()
            .insert(writer.to_owned(), Attempt { control: control.clone(), is_cancelled: false });
        Holding { holders: self, writer: writer.to_owned() }
    }

    fn answer(&self, question: &str) -> bool {
        let (verb, writer) = question.split_once(' ').unwrap_or_default();
        let mut attempts = self.attempts.lock();
        let Some(attempt) = attempts.get_mut(writer) else { return false };
        if verb == "cancel" {
            attempt.is_cancelled = true;
            attempt.control.cancel(command::cancellation());
        }
        true
    }
}

impl Holding<'_> {
    pub fn is_cancelled(&self) -> bool {
        self.holders.attempts.lock().get(&self.writer).is_some_and(|attempt| attempt.is_cancelled)
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        self.holders.attempts.lock().remove(&self.writer);
    }
}

/// Says whether `writer` is still at work. `verb` is `ping` or `cancel`.
pub async fn ask(client: &Client, verb: &str, writer: &str) -> bool {
    let worker = writer.split('-').next().unwrap_or_default();
    let question = Request::new().payload(format!("{verb} {writer}").into()).timeout(Some(QUESTION_TIMEOUT));
    client.send_request(subject::alive(worker), question).await.is_ok_and(|answer| *answer.payload == *b"1")
}

pub async fn answer_questions(
    holders: Arc<Holders>,
    client: Client,
    stopping: CancellationToken,
) -> Result<(), Failure> {
    let mut questions = client.subscribe(subject::alive(&holders.worker)).await.map_err(cannot_subscribe)?;
    tokio::spawn(stopping.run_until_cancelled_owned(async move {
        while let Some(question) = questions.next().await {
            let is_held = holders.answer(&String::from_utf8_lossy(&question.payload));
            wire::answer_yes_or_no(&client, question, is_held).await;
        }
    }));
    Ok(())
}
