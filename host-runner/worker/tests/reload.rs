//! A worker in an embedder's program.
#![cfg(test)]

use std::net::Ipv4Addr;

use islet_host::backend::{Backends, Tool, client_builder};
use islet_host::protocol::tools::ToolDefinition;
use islet_host::{FailureKind, Host, HostOptions, LoadOptions};
use islet_worker::http::{HttpListener, HttpOptions};
use islet_worker::reload::Reloader;
use islet_worker::{CapacityOptions, Worker};
use serde_json::{Value, json};

const PROBE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/0.1.0/probe.wasm");

#[tokio::test]
async fn a_new_version_keeps_the_embedders_backends() {
    let definition =
        ToolDefinition { name: "own".into(), description: String::new(), input_schema: "{}".into() };
    let backends =
        Backends::default().with_tool(Tool { definition, repeatable: true }, async |_| Ok("42".into()));
    let options = LoadOptions { backends, ..LoadOptions::default() };
    let capacity = CapacityOptions { max_runs: 4, ..CapacityOptions::default() }.resolve().unwrap();
    let host = Host::new(HostOptions { cache_dir: None, capacity: Some(capacity) }).unwrap();
    let mut reloader = Reloader::new(PROBE, options.clone()).await;
    let agent = host.load(PROBE.as_ref(), options).await.unwrap();
    let worker = Worker::new(host, vec![agent]).unwrap();
    let any_port = HttpOptions { address: (Ipv4Addr::LOCALHOST, 0).into(), ..HttpOptions::default() };
    let address = worker.serve_http(HttpListener::bind(any_port).unwrap()).unwrap();

    reloader.reload(&worker, "probe").await.unwrap();

    let prompt = json!([{"tool": {"name": "own", "arguments": {}}}]).to_string();
    let client = client_builder().unwrap().no_proxy().build().unwrap();
    let sent =
        client.post(format!("http://{address}/agents/probe/run")).json(&json!({"prompt": prompt})).send();
    let outcome: Value = sent.await.unwrap().json().await.unwrap();
    assert_eq!(outcome["data"][0]["ok"]["text"], "42", "{outcome}");
}

#[test]
fn a_host_without_bounds_is_refused() {
    let host = Host::new(HostOptions { cache_dir: None, capacity: None }).unwrap();
    assert_eq!(Worker::new(host, Vec::new()).err().unwrap().kind, FailureKind::Config);
}
