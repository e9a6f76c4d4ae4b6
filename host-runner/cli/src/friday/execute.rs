//! One execution: ready, the request, the run with its events, and a reply whatever happens.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, Subject};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use islet_host::config::Config;
use islet_host::{
    Envelope, Event, EventSink, Failure, FailureKind, Host, HostOptions, Outcome, RunOptions, RunRequest,
};
use tokio::sync::mpsc;

use super::daemon::over_max_payload;
use super::lifeline::Lifeline;
use super::{Args, Daemon, connect, load_options, surrogates, workspace_env};
use crate::signals;
use crate::telemetry::{self, Role};

/// The daemon sends its request as soon as it hears `ready`, and stops listening for that after 30 s.
const REQUEST_WAIT: Duration = Duration::from_secs(60);
/// The daemon stalls for 2 s if the process is gone before its SIGTERM, which follows the reply at once.
const LINGER: Duration = Duration::from_secs(5);
/// How much survives of an error that is too large to send.
const ERROR_START_CHARS: usize = 500;

pub async fn main(args: &Args, session: &str) -> Result<ExitCode> {
    let (terminated, lifeline) = (signals::termination()?, Lifeline::new());
    let execution = async {
        let (client, prepared) = tokio::join!(biased; connect(), async { Prepared::new(args) });
        let (client, daemon_died) = (client?, lifeline.cut());
        tokio::select! {
            served = serve(&client, session, args, prepared) => served,
            () = daemon_died => Ok(()),
        }
    };
    tokio::select! {
        biased;
        () = terminated => {}
        executed = execution => executed?,
    }
    Ok(ExitCode::SUCCESS)
}

/// What can be done during the handshake: all but touching the cache, whose place a workspace may have set.
struct Prepared {
    config: Config,
    host: Host,
    cache_dir: Option<PathBuf>,
}

impl Prepared {
    fn new(args: &Args) -> Result<Self, Failure> {
        let options = HostOptions::default();
        Ok(Self {
            config: args.read_config()?,
            cache_dir: options.cache_dir.clone(),
            host: Host::new(options)?,
        })
    }
}

async fn serve(
    client: &Client,
    session: &str,
    args: &Args,
    prepared: Result<Prepared, Failure>,
) -> Result<()> {
    let subject = |name: &str| Subject::from(format!("agents.{session}.{name}"));
    // The broker takes a connection's commands in order, so `ready` need not wait for the subscription.
    let mut requests = client.subscribe(subject("execute")).await?;
    client.publish(subject("ready"), Bytes::new()).await?;
    let first = async {
        loop {
            let message = requests.next().await?;
            if let Some(inbox) = message.reply {
                return Some((inbox, surrogates::mended(message.payload)));
            }
        }
    };
    let first = tokio::time::timeout(REQUEST_WAIT, first).await.context("the daemon sent no request")?;
    let (inbox, body) = first.context("the broker has gone")?;

    let (sender, mut events) = mpsc::unbounded_channel();
    let sink: EventSink = Arc::new(move |event| drop(sender.send(event)));
    let run = run(&body, args, prepared, Daemon::new(client.clone(), session), sink);
    let mut run = std::pin::pin!(AssertUnwindSafe(run).catch_unwind());
    let stream = subject("stream");
    let finished = loop {
        tokio::select! {
            finished = &mut run => break finished,
            Some(event) = events.recv() => publish(client, &stream, &event).await?,
            // The subscription ends when the client gives up reconnecting.
            message = requests.next() => drop(message.context("the broker has gone")?),
        }
    };
    while let Ok(event) = events.try_recv() {
        publish(client, &stream, &event).await?;
    }
    let outcome =
        finished.unwrap_or_else(|_| Err(Failure::new(FailureKind::Host, "the Islet host panicked")));
    let reply = fit(outcome.unwrap_or_else(Outcome::from).to_envelope(), client.max_payload())?;
    client.publish(inbox, reply.into()).await?;
    // The next agent of the job has the same subject.
    drop(requests);
    tokio::time::sleep(LINGER).await;
    Ok(())
}

async fn run(
    body: &[u8],
    args: &Args,
    prepared: Result<Prepared, Failure>,
    daemon: Daemon,
    events: EventSink,
) -> Result<Outcome, Failure> {
    let (request, Prepared { config, host, cache_dir }) = (RunRequest::from_json(body)?, prepared?);
    workspace_env::forget(&request);
    telemetry::start(Role::Command);
    let trusted = HostOptions::default();
    let host = if trusted.cache_dir == cache_dir { host } else { Host::new(trusted)? };
    let agent = host.load(&args.component, load_options(config, daemon)).await?;
    let outcome = agent.run(request, RunOptions { events: Some(events), ..RunOptions::default() }).await;
    // The process is about to end, and unmapping the code would only delay the reply.
    std::mem::forget(agent);
    Ok(outcome)
}

async fn publish(client: &Client, stream: &Subject, event: &Event) -> Result<()> {
    let payload = serde_json::to_vec(event)?;
    match over_max_payload(payload.len(), client.max_payload()) {
        Some(excess) => tracing::warn!("a stream event was left out: it {excess}"),
        None => client.publish(stream.clone(), payload.into()).await?,
    }
    Ok(())
}

/// The reply or, if the broker would refuse that, an error which says so.
fn fit(envelope: Envelope, max_payload: usize) -> serde_json::Result<Vec<u8>> {
    let reply = serde_json::to_vec(&envelope)?;
    let Some(excess) = over_max_payload(reply.len(), max_payload) else { return Ok(reply) };
    serde_json::to_vec(&Envelope::Err(match envelope {
        Envelope::Ok(_) => format!("the agent's result {excess}; return less, or store it as an artifact"),
        Envelope::Err(message) => {
            format!("{}… (the error {excess})", message.chars().take(ERROR_START_CHARS).collect::<String>())
        }
    }))
}
