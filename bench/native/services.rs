//! Loopback services that do as little as they can, so that they hide none of the caller's cost.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::watch;

const TOOLS: usize = 1000;
const STREAM_PIECES: usize = 10_000;

/// Holds the replies of the model `slow` until they are released. It has a receiver for each.
type Gate = Arc<watch::Sender<()>>;

pub async fn serve() -> Result<()> {
    let routes = Router::new()
        .route("/bytes/{count}", get(async |Path(count): Path<usize>| vec![b'x'; count]))
        .route(
            "/delay/{millis}",
            get(async |Path(millis): Path<u64>| tokio::time::sleep(Duration::from_millis(millis)).await),
        )
        .route("/v1/chat/completions", post(chat))
        .route("/waiting", get(async |State(gate): State<Gate>| gate.receiver_count().to_string()))
        .route("/release", get(async |State(gate): State<Gate>| gate.send_replace(())))
        .route("/mcp", post(mcp))
        .layer(DefaultBodyLimit::disable())
        .with_state(Gate::default());
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("{}", json!(listener.local_addr()?));
    Ok(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).await?)
}

async fn chat(State(gate): State<Gate>, Json(request): Json<Value>) -> Response {
    if request.get("model").is_some_and(|model| model == "slow") {
        let _ = gate.subscribe().changed().await;
    }
    let usage = json!({ "prompt_tokens": 1, "completion_tokens": 1 });
    if request.get("stream").is_some_and(|stream| stream == true) {
        let piece = format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": "word " } }] }));
        let last = json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }], "usage": usage });
        let events = format!("{}data: {last}\n\ndata: [DONE]\n\n", piece.repeat(STREAM_PIECES));
        return ([(header::CONTENT_TYPE, "text/event-stream")], events).into_response();
    }
    let content = if request.get("response_format").is_some() { r#"{"text":"hello"}"# } else { "hello" };
    let choice = json!({ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" });
    Json(json!({ "choices": [choice], "usage": usage })).into_response()
}

async fn mcp(Json(request): Json<Value>) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let tool = |n| json!({ "name": format!("tool-{n}"), "description": "Echoes", "inputSchema": { "type": "object" } });
    let result = match request.get("method").and_then(Value::as_str) {
        Some("initialize") => {
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "bench", "version": "1" } })
        }
        Some("tools/list") => json!({ "tools": (0..TOOLS).map(tool).collect::<Value>() }),
        Some("tools/call") => {
            json!({ "content": [{ "type": "text", "text": request.pointer("/params/arguments/text") }] })
        }
        _ => return Json(
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "no such method" } }),
        )
        .into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": id, "result": result })).into_response()
}
