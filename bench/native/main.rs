//! The native half of the benchmarks. `scripts/bench` drives it, and each command prints one line of JSON.

mod calls;
mod echo;
mod http;
mod nats;
mod services;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Microseconds for a fresh-instance run through the library, and on bare Wasmtime
    Echo { component: PathBuf },
    /// Microseconds for each kind of call from a guest, and from native code
    Calls { component: PathBuf, services: String, size: usize, batch: u32 },
    /// Compiles a component with Wasmtime's defaults, and prints its size
    Compile { component: PathBuf },
    /// Serves a model, an HTTP API and an MCP server on loopback, and prints the address
    Services,
    /// Sends `count` POSTs, `in_flight` at a time
    HttpLoad(http::Load),
    /// Answers a subject with no sandbox at all
    NatsResponder { url: String, subject: String },
    /// Sends `count` requests, `in_flight` at a time
    NatsLoad { url: String, subject: String, body: String, in_flight: usize, count: usize },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let figures = match Command::parse() {
        Command::Echo { component } => echo::measure(&component).await?,
        Command::Calls { component, services, size, batch } => {
            calls::measure(&component, &services, size, batch).await?
        }
        Command::Compile { component } => {
            let compiled = wasmtime::component::Component::from_file(&wasmtime::Engine::default(), component);
            compiled.and_then(|compiled| compiled.serialize()).map_err(anyhow::Error::msg)?.len().into()
        }
        Command::HttpLoad(load) => http::load(load).await?,
        Command::Services => return services::serve().await,
        Command::NatsResponder { url, subject } => return nats::respond(&url, subject).await,
        Command::NatsLoad { url, subject, body, in_flight, count } => {
            nats::load(&url, &subject, body, in_flight, count).await?
        }
    };
    println!("{figures}");
    Ok(())
}

/// The median microseconds for one of `batch` operations, for each of two sides. Rounds alternate between
/// the sides, so that both meet the same noise.
async fn compare(
    batch: u32,
    mut ours: impl AsyncFnMut() -> Result<()>,
    mut peer: impl AsyncFnMut() -> Result<()>,
) -> Result<serde_json::Value> {
    const ROUNDS: usize = 21;
    let (mut our_times, mut peer_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let started = Instant::now();
        ours().await?;
        let switched = Instant::now();
        peer().await?;
        our_times.push(switched - started);
        peer_times.push(switched.elapsed());
    }
    let [ours, peer] = [our_times, peer_times].map(|mut times| {
        times.sort();
        times.get(ROUNDS / 2).map(|time| time.as_secs_f64() * 1e6 / f64::from(batch))
    });
    Ok(serde_json::json!({ "ours": ours, "peer": peer }))
}
