//! One execution: ready, the request, the run with its events, and a reply whatever happens.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Subject};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use islet_host::cache::{CacheDir, default_cache_dir};
use islet_host::config::Config;
use islet_host::{
    Envelope, Event, EventSink, Failure, FailureKind, Host, HostOptions, Outcome, RunOptions, RunRequest,
};
use tokio::sync::mpsc;

use super::bridge::{Bridge, bridge_failure, connect, load_options_for};
use super::daemon::{Daemon, over_max_payload};
use super::daemon_watch::DaemonWatch;
use super::{surrogates, workspace_env};

/// The daemon sends its request as soon as it hears `ready`, and stops listening for that after 30 s.
const REQUEST_WAIT: Duration = Duration::from_secs(60);
/// The daemon stalls for 2 s if the process is gone before its SIGTERM, which follows the reply at once.
const LINGER: Duration = Duration::from_secs(5);
/// How much survives of an error that is too large to send.
const ERROR_START_CHARS: usize = 500;

impl Bridge {
    /// Serves the one request of `session`. The daemon sends SIGTERM as soon as it has the reply: drop this
    /// future then, and exit. It ends by itself if the daemon dies, or a few seconds after the reply.
    ///
    /// The daemon mixes a workspace's variables into this process's environment, and only the request says
    /// which they are. So they are removed when it comes, and then `on_clean_environment` is called. Set up
    /// there whatever reads the environment, such as the log.
    ///
    /// # Safety
    ///
    /// As for [`std::env::remove_var`]: until `on_clean_environment` is called, no other thread of yours may
    /// read the environment other than through [`std::env`](mod@std::env). A name lookup does so.
    #[allow(unsafe_code)]
    pub async unsafe fn execute(
        &self,
        session: &str,
        on_clean_environment: impl FnOnce(),
    ) -> Result<(), Failure> {
        let clean_environment = |request: &RunRequest| {
            // SAFETY: the caller answers for its own threads. Of ours, the engine's ticker only sleeps, and the
            // lookup of the broker's name is over, since the request came through that connection.
            unsafe { workspace_env::forget(request) };
            on_clean_environment();
        };
        let daemon = DaemonWatch::new();
        let (client, prepared) = tokio::join!(biased; connect(), async { Prepared::new(self) });
        let (client, daemon_exited) = (client?, daemon.exited());
        tokio::select! {
            served = serve(&client, session, prepared, clean_environment) => served,
            () = daemon_exited => Ok(()),
        }
    }
}

/// What can be done during the handshake: all but touching the cache, whose place or size a workspace may have set.
struct Prepared<'a> {
    component: &'a Path,
    config: Config,
    host: Result<Host, Failure>,
    cache: Option<CacheDir>,
}

impl<'a> Prepared<'a> {
    fn new(bridge: &'a Bridge) -> Result<Self, Failure> {
        let (config, host) = (bridge.read_config()?, Host::new(HostOptions::default()));
        Ok(Self { component: &bridge.component, config, host, cache: cache_in_environment() })
    }
}

fn cache_in_environment() -> Option<CacheDir> {
    CacheDir::new(default_cache_dir()?).ok()
}

async fn serve(
    client: &Client,
    session: &str,
    prepared: Result<Prepared<'_>, Failure>,
    clean_environment: impl FnOnce(&RunRequest),
) -> Result<(), Failure> {
    let subject = |name: &str| Subject::from(format!("agents.{session}.{name}"));
    let broker_gone = || bridge_failure("the broker has gone");
    // The broker takes a connection's commands in order, so `ready` need not wait for the subscription.
    let mut requests = client.subscribe(subject("execute")).await.map_err(bridge_failure)?;
    client.publish(subject("ready"), Bytes::new()).await.map_err(bridge_failure)?;
    let first = async {
        loop {
            let message = requests.next().await?;
            if let Some(inbox) = message.reply {
                return Some((inbox, surrogates::replace_unpaired(message.payload)));
            }
        }
    };
    let first = tokio::time::timeout(REQUEST_WAIT, first).await;
    let first = first.map_err(|elapsed| bridge_failure(format!("the daemon sent no request: {elapsed}")))?;
    let (inbox, body) = first.ok_or_else(broker_gone)?;

    let (sender, mut events) = mpsc::unbounded_channel();
    let sink: EventSink = Arc::new(move |event| drop(sender.send(event)));
    let run = run(&body, prepared, clean_environment, Daemon::new(client.clone(), session), sink);
    let mut run = std::pin::pin!(AssertUnwindSafe(run).catch_unwind());
    let stream = subject("stream");
    let finished = loop {
        tokio::select! {
            finished = &mut run => break finished,
            Some(event) = events.recv() => publish(client, &stream, &event).await?,
            // The subscription ends when the client gives up reconnecting.
            message = requests.next() => drop(message.ok_or_else(broker_gone)?),
        }
    };
    while let Ok(event) = events.try_recv() {
        publish(client, &stream, &event).await?;
    }
    let outcome =
        finished.unwrap_or_else(|_| Err(Failure::new(FailureKind::Host, "the Islet host panicked")));
    let reply = fit(outcome.unwrap_or_else(Outcome::from).to_envelope(), client.max_payload());
    client.publish(inbox, reply.map_err(bridge_failure)?.into()).await.map_err(bridge_failure)?;
    // The next agent of the job has the same subject.
    drop(requests);
    tokio::time::sleep(LINGER).await;
    Ok(())
}

async fn run(
    body: &[u8],
    prepared: Result<Prepared<'_>, Failure>,
    clean_environment: impl FnOnce(&RunRequest),
    daemon: Daemon,
    events: EventSink,
) -> Result<Outcome, Failure> {
    let (request, Prepared { component, config, host, cache }) = (RunRequest::from_json(body)?, prepared?);
    clean_environment(&request);
    let host = if cache == cache_in_environment() { host } else { Host::new(HostOptions::default()) }?;
    let agent = host.load(component, load_options_for(config, daemon)).await?;
    let outcome = agent.run(request, RunOptions { events: Some(events), ..RunOptions::default() }).await;
    // The process is about to end, and unmapping the code would only delay the reply.
    std::mem::forget(agent);
    Ok(outcome)
}

async fn publish(client: &Client, stream: &Subject, event: &Event) -> Result<(), Failure> {
    let payload = serde_json::to_vec(event).map_err(bridge_failure)?;
    match over_max_payload(payload.len(), client.max_payload()) {
        Some(excess) => tracing::warn!("a stream event was left out: it {excess}"),
        None => client.publish(stream.clone(), payload.into()).await.map_err(bridge_failure)?,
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
