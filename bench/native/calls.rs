//! A call from a guest, against the library that the host uses for it, called natively.

use std::path::Path;

use anyhow::{Result, ensure};
use islet_host::config::{Config, Limits, McpServer};
use islet_host::{Host, HostOptions, LoadOptions, RunOptions, RunRequest};
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Value, json};

/// Each call carries `size` bytes. `OPENAI_BASE_URL` must point at `services` too.
pub async fn measure(component: &Path, services: &str, size: usize, batch: u32) -> Result<Value> {
    let url = |path: &str| format!("http://{services}/{path}");
    let (page, chat, text) = (url(&format!("bytes/{size}")), url("v1/chat/completions"), "x".repeat(size));
    let mut config =
        Config { limits: Limits { max_llm_calls: Some(batch), ..Limits::default() }, ..Config::default() };
    config.allow.http.push(services.parse().map_err(anyhow::Error::msg)?);
    config.mcp.insert("bench".to_owned(), McpServer { url: Some(url("mcp")), ..McpServer::default() });
    let agent = Host::new(HostOptions::default())?
        .load(component, LoadOptions { config, ..LoadOptions::default() })
        .await?;
    let guest = async |operation: &str| {
        let sent = if operation == "http" { 0 } else { size };
        let prompt = json!({ "operation": operation, "count": batch, "url": page, "size": sent }).to_string();
        agent.run(RunRequest::new(prompt), RunOptions::default()).await.result?;
        Ok(())
    };

    let client = islet_host::backend::client_builder()?.no_proxy().build()?;
    let fetch = async || {
        for _ in 0..batch {
            ensure!(client.get(&page).send().await?.bytes().await?.len() == size);
        }
        Ok(())
    };
    let generate = async || {
        for _ in 0..batch {
            let request = json!({ "model": "bench", "max_tokens": 4096, "messages": [{ "role": "user", "content": text }] });
            let reply: Value = client.post(&chat).json(&request).send().await?.json().await?;
            ensure!(reply.pointer("/choices/0/message/content").is_some());
        }
        Ok(())
    };
    let transport = StreamableHttpClientTransport::with_client(
        client.clone(),
        StreamableHttpClientTransportConfig::with_uri(url("mcp")),
    );
    let session = ().serve(transport).await?;
    let call_tool = async || {
        for _ in 0..batch {
            let request = CallToolRequestParams::new("tool-0")
                .with_arguments([("text".to_owned(), json!(text))].into_iter().collect());
            ensure!(session.call_tool(request).await?.content.len() == 1);
        }
        Ok(())
    };

    Ok(json!({
        "HTTP": crate::compare(batch, async || guest("http").await, fetch).await?,
        "LLM": crate::compare(batch, async || guest("llm").await, generate).await?,
        "MCP": crate::compare(batch, async || guest("tool").await, call_tool).await?,
    }))
}
