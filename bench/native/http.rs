//! Load on HTTP.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

/// A POST, and what each answer must hold.
#[derive(clap::Args)]
pub struct Load {
    url: String,
    body: String,
    expected: String,
    in_flight: usize,
    count: usize,
    /// For a job: do not wait for its outcome
    #[arg(long)]
    detach: bool,
}

/// Gives the requests answered in a second, and the milliseconds within which 99% were.
pub async fn load(Load { url, body, expected, in_flight, count, detach }: Load) -> Result<Value> {
    let client = islet_host::backend::client_builder()?.no_proxy().build()?;
    let ask = async |_| {
        let request = client.post(&url).header("content-type", "application/json").body(body.clone());
        let request = if detach { request } else { request.header("prefer", "wait=300") };
        let asked = Instant::now();
        let answer = request.send().await?.text().await?;
        ensure!(answer.contains(&expected), "expected {expected} in {answer}");
        Ok(asked.elapsed())
    };
    let started = Instant::now();
    let mut times: Vec<_> = stream::iter(0..count).map(ask).buffer_unordered(in_flight).try_collect().await?;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    times.sort();
    Ok(json!({ "rate": rate, "p99": times.get(count * 99 / 100).map(|time| time.as_secs_f64() * 1e3) }))
}
