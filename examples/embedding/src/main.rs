//! Serves one agent on HTTP from a program of your own, with a tool, provider keys and an audit log of its own.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use islet_host::backend::{BackendError, Backends, Hop, HopReply, HttpBackend, Network, Providers, Tool};
use islet_host::config::Config;
use islet_host::protocol::CallError;
use islet_host::protocol::tools::ToolDefinition;
use islet_host::{Host, HostOptions, LoadOptions};
use islet_worker::http::{HttpListener, HttpOptions};
use islet_worker::{CapacityOptions, DEFAULT_DRAIN_TIMEOUT, Worker};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

/// The default network, with a line in the log for each request that the grants let through.
struct Audited(Network);

#[async_trait]
impl HttpBackend for Audited {
    async fn send(&self, hop: Hop) -> Result<HopReply, BackendError> {
        // The rest of the URL may hold a secret.
        eprintln!("audit: {} {}", hop.method, hop.url.origin().ascii_serialization());
        self.0.send(hop).await
    }
}

fn stock_tool() -> Tool {
    let schema = json!({"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]});
    let definition = ToolDefinition {
        name: "check_stock".to_owned(),
        description: "Says how many of an item are in stock".to_owned(),
        input_schema: schema.to_string(),
    };
    // It only reads, so a durable run may call it again after a crash.
    Tool { definition, repeatable: true }
}

async fn check_stock(arguments: Box<RawValue>) -> Result<String, CallError> {
    #[derive(Deserialize)]
    struct Question {
        item: String,
    }
    let Question { item } = serde_json::from_str(arguments.get())
        .map_err(|error| CallError::InvalidRequest(error.to_string()))?;
    let stock = HashMap::from([("lamp", 3), ("rope", 12)]);
    Ok(json!({"item": item, "in_stock": stock.get(item.as_str()).unwrap_or(&0)}).to_string())
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, component, config, keys] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: embedding AGENT.wasm ISLET.toml KEYS.json");
    };
    // A file stands in for your vault. The keys never enter this process's environment.
    let keys: HashMap<String, String> = serde_json::from_slice(&std::fs::read(keys)?)?;
    let backends = Backends {
        llm: Some(Arc::new(Providers::from_variables(keys))),
        http: Some(Arc::new(Audited(Network::default()))),
        ..Backends::default()
    };
    let options = LoadOptions {
        config: Config::read(config.as_ref())?,
        backends: backends.with_tool(stock_tool(), check_stock),
        ..LoadOptions::default()
    };

    let capacity = CapacityOptions::default().resolve()?;
    let host = Host::new(HostOptions { capacity: Some(capacity), ..HostOptions::default() })?;
    let agent = host.load(component.as_ref(), options).await?;
    let worker = Worker::new(host, vec![agent])?;

    let any_port = HttpOptions { address: (Ipv4Addr::LOCALHOST, 0).into(), ..HttpOptions::default() };
    println!("listening on http://{}", worker.serve_http(HttpListener::bind(any_port)?)?);
    tokio::signal::ctrl_c().await?;
    worker.drain(DEFAULT_DRAIN_TIMEOUT).await;
    Ok(())
}
