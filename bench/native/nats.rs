//! Load on NATS, and a responder that shows what the broker alone allows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::StreamExt;
use islet_host::{Envelope, RunRequest};
use serde_json::{Value, json};

pub async fn respond(url: &str, subject: String) -> Result<()> {
    let client = async_nats::connect(url).await?;
    let mut requests = client.subscribe(subject).await?;
    client.flush().await?;
    println!("{}", json!("ready"));
    while let Some(request) = requests.next().await {
        let reply =
            Envelope::Ok(json!({ "data": RunRequest::from_json(&request.payload)?.prompt }).to_string());
        client
            .publish(
                request.reply.context("a request has a reply subject")?,
                serde_json::to_vec(&reply)?.into(),
            )
            .await?;
    }
    Ok(())
}

/// Gives the requests answered in a second. Any reply but `ok` is an error.
pub async fn load(url: &str, subject: &str, body: String, in_flight: usize, count: usize) -> Result<Value> {
    let client = async_nats::connect(url).await?;
    let (subject, inbox, body) = (
        async_nats::Subject::from(subject),
        async_nats::Subject::from(client.new_inbox()),
        Bytes::from(body),
    );
    let mut replies = client.subscribe(inbox.clone()).await?;
    let started = Instant::now();
    for turn in 0..count + in_flight {
        if turn >= in_flight {
            let reply = tokio::time::timeout(Duration::from_mins(5), replies.next())
                .await?
                .context("the broker went away")?;
            ensure!(
                reply.payload.starts_with(br#"{"tag":"ok""#),
                "a run failed: {}",
                String::from_utf8_lossy(&reply.payload)
            );
        }
        if turn < count {
            client.publish_with_reply(subject.clone(), inbox.clone(), body.clone()).await?;
        }
    }
    Ok(json!(count as f64 / started.elapsed().as_secs_f64()))
}
