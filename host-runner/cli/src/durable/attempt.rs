//! What a worker does with a job whose ticket it holds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::{Client, Request, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use islet_host::journal::{Journal, Recording};
use islet_host::{Agent, Failure, FailureKind, Outcome, Permit, RunOptions};
use jiff::Timestamp;

use super::intake::Intake;
use super::journal::JournalBuffer;
use super::log::{Contents, Kind, Log, Part, WriteError, Writer};
use super::{Job, subject};

/// How long the worker that has a job gets to say that it is alive.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A worker that was stopped for less than this cannot have lost its jobs.
const STALL: Duration = Duration::from_secs(4);
/// Jobs that have lost this many workers run one at a time, so that the one at fault takes no others with it.
const QUARANTINE_AFTER: u32 = 3;
const SOON: Duration = Duration::from_millis(500);
const AFTER_A_FAULT: Duration = Duration::from_secs(5);

/// What to do with the ticket.
pub enum Verdict {
    Finished,
    Later(Duration),
    Elsewhere,
    NoSuchJob,
}

pub async fn take_up(intake: &Intake, log: &Log, permit: Permit) -> Verdict {
    match decide(intake, log, permit).await {
        Ok(verdict) => verdict,
        Err(WriteError::Fenced) => {
            tracing::warn!("job {}: another worker has taken it over", log.job);
            Verdict::Elsewhere
        }
        Err(WriteError::Failed(failure)) => {
            tracing::warn!("leaving a job for later: {failure}");
            Verdict::Later(AFTER_A_FAULT)
        }
    }
}

async fn decide(intake: &Intake, log: &Log, permit: Permit) -> Result<Verdict, WriteError> {
    let Some(last) = log.last().await? else { return Ok(Verdict::NoSuchJob) };
    if last.completes(Kind::Outcome) {
        return Ok(Verdict::Finished);
    }
    // A ticket also comes round when a restarting broker has lost the heartbeats of a healthy worker.
    let is_held = matches!(last.mark.kind, Kind::Claim | Kind::Journal | Kind::Outcome);
    if is_held && is_alive(&log.store.client, &last.mark.writer).await {
        return Ok(Verdict::Elsewhere);
    }
    let (agent, writer) = (intake.served.agent(), log.writer_after(Some(&last)));
    let attempts = writer.standing.attempts;
    if attempts >= intake.flags.max_attempts {
        let message = format!(
            "the job was begun {attempts} times, and each time its worker died, stalled or ran out of memory; see --max-attempts"
        );
        return fail(intake, writer, Failure::new(FailureKind::Host, message)).await;
    }
    if writer.standing.component.as_ref().is_some_and(|began| began != agent.digest()) {
        return decline(intake, writer, &last).await;
    }
    let _alone = match (attempts >= QUARANTINE_AFTER).then(|| intake.quarantine.try_acquire()) {
        Some(Err(_)) => return Ok(Verdict::Later(SOON)),
        place => place,
    };
    attempt(intake, &agent, writer, &last, permit).await
}

async fn is_alive(client: &Client, writer: &str) -> bool {
    client.send_request(subject::alive(writer), Request::new().timeout(Some(ANSWER_WITHIN))).await.is_ok()
}

/// A journal replays only on the component that wrote it.
async fn decline(intake: &Intake, mut writer: Writer, last: &Part) -> Result<Verdict, WriteError> {
    let (began, wait) = (writer.standing.component.clone().unwrap_or_default(), intake.flags.component_wait);
    if last.mark.kind != Kind::Decline {
        tracing::info!("job {}: waiting up to {wait} for a worker with component {began}", writer.log.job);
        writer.append(Kind::Decline, Bytes::new()).await?;
    } else if Duration::try_from(Timestamp::now().duration_since(last.stored_at))
        .is_ok_and(|age| age > wait.0)
    {
        let message = format!(
            "the job began on the component with SHA-256 {began}, and no worker with it came within --component-wait ({wait})"
        );
        return fail(intake, writer, Failure::new(FailureKind::Component, message)).await;
    }
    Ok(Verdict::Later(SOON))
}

async fn attempt(
    intake: &Intake,
    agent: &Agent,
    mut writer: Writer,
    last: &Part,
    permit: Permit,
) -> Result<Verdict, WriteError> {
    let client = writer.log.store.client.clone();
    let questions = client.subscribe(subject::alive(&writer.id)).await;
    let questions = questions.map_err(|error| Failure::new(FailureKind::Host, error.to_string()))?;
    writer.standing.attempts += 1;
    writer.standing.component = Some(agent.digest().to_owned());
    let work = async {
        // The claim comes before the reading, so that the journal cannot grow after it has been read.
        writer.append(Kind::Claim, Bytes::new()).await?;
        let outcome = match writer.log.read_all(last).await {
            Ok(contents) => run(intake, agent, &mut writer, contents, permit).await?,
            Err(damage) => return fail(intake, writer, damage).await,
        };
        conclude(writer, outcome).await
    };
    tokio::select! {
        verdict = work => verdict,
        never = say_alive(&client, questions) => match never {},
    }
}

async fn say_alive(client: &Client, mut questions: Subscriber) -> Infallible {
    while let Some(question) = questions.next().await {
        if let Some(asker) = question.reply {
            let _ = client.publish(asker, Bytes::new()).await;
        }
    }
    std::future::pending().await
}

/// The one place where a job becomes a run. A write that is fenced off drops the run and its calls.
async fn run(
    intake: &Intake,
    agent: &Agent,
    writer: &mut Writer,
    contents: Contents,
    permit: Permit,
) -> Result<Outcome, WriteError> {
    let Intake { worker, served, .. } = intake;
    let _held = worker.host.hold(contents.job.len() + contents.journal.len());
    let buffer = Arc::new(JournalBuffer::new(contents.journal.len()));
    let (job, past) = match parse(contents, &served.id) {
        Ok(parsed) => parsed,
        Err(damage) => return Ok(damage.into()),
    };
    if past.is_some() {
        tracing::info!("job {}: resuming from its journal", writer.log.job);
    }
    let options =
        RunOptions { journal: Journal::Resume(past, buffer.clone()), permit: Some(permit), events: None };
    let client = writer.log.store.client.clone();
    let running = async {
        let outcome = tokio::select! {
            outcome = worker.run_version(served, agent, job.request, options) => outcome,
            never = watch_for_absences(&client, &buffer) => match never {},
        };
        buffer.close();
        Ok(outcome)
    };
    let (outcome, ()) = tokio::try_join!(running, buffer.write_to(writer, worker))?;
    Ok(outcome)
}

fn parse(contents: Contents, agent: &str) -> Result<(Job, Option<Recording>), Failure> {
    let job = serde_json::from_slice(&contents.job).ok().filter(|job: &Job| job.agent == agent);
    let job =
        job.ok_or_else(|| Failure::new(FailureKind::Input, format!("the log holds no job for {agent}")))?;
    let past = (!contents.journal.is_empty()).then(|| Recording::parse(&contents.journal));
    Ok((job, past.transpose()?))
}

/// After a stall or a lost connection the job may be another's. A run that is waiting would not find that out,
/// and its heartbeats would hide the death of its successor.
async fn watch_for_absences(client: &Client, buffer: &JournalBuffer) -> Infallible {
    let connects = || client.statistics().connects.load(Ordering::Relaxed);
    loop {
        let (since, connects_before) = (Instant::now(), connects());
        tokio::time::sleep(STALL / 2).await;
        if since.elapsed() > STALL || connects() != connects_before {
            buffer.test_claim();
        }
    }
}

async fn conclude(mut writer: Writer, outcome: Outcome) -> Result<Verdict, WriteError> {
    match &outcome.result {
        // A drain or a full worker is no fault of the job's, so it gets its attempt back.
        Err(Failure { kind: kind @ (FailureKind::Cancelled | FailureKind::Busy), .. }) => {
            writer.standing.attempts -= 1;
            writer.append(Kind::Release, Bytes::new()).await?;
            Ok(Verdict::Later(if *kind == FailureKind::Busy { SOON } else { Duration::ZERO }))
        }
        Err(failure) if *failure == Failure::worker_out_of_memory() => {
            writer.append(Kind::Release, Bytes::new()).await?;
            Err(failure.clone().into())
        }
        _ => {
            writer.append(Kind::Outcome, serde_json::to_vec(&outcome).unwrap_or_default()).await?;
            let _ = writer.log.store.client.publish(subject::events(&writer.log.job), Bytes::new()).await;
            Ok(Verdict::Finished)
        }
    }
}

/// Ends a job without running it.
async fn fail(intake: &Intake, writer: Writer, failure: Failure) -> Result<Verdict, WriteError> {
    tracing::warn!("job {}: {failure}", writer.log.job);
    intake.served.metrics.count_failure(failure.kind);
    conclude(writer, failure.into()).await
}
