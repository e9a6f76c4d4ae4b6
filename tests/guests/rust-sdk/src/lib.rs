//! The parts of the Rust SDK that native tests cannot reach: its executor on the real `wait`, and its exports.

use islet_sdk::futures::stream::FuturesUnordered;
use islet_sdk::prelude::*;

#[data]
#[serde(tag = "operation", rename_all = "kebab-case")]
enum Operation {
    FanOut { url: String, count: usize },
    GiveUp { slow: String, then: String },
    Stream,
    Describe,
    Stall,
    Panic,
    Divide { by: f64 },
}

#[agent(
    version = "2.0.0",
    display_name = "Guest",
    llm(provider = "openai", model = "scripted", temperature = 1, max_tokens = 50),
    env(LEVEL(default = "3", validation = "^[0-9]$", link(provider = "vault", key = "level"))),
    mcp(docs(url = "https://docs.example.com/mcp")),
    http = ["example.com"],
    output_schema = {"description": "Anything"},
)]
async fn guest(operation: Operation, ctx: &Context) -> AgentResult {
    ok(match operation {
        Operation::FanOut { url, count } => {
            let calls: FuturesUnordered<_> = (0..count).map(|_| ctx.http.get(&url)).collect();
            let outcomes =
                calls.map(|call| call.map_or_else(|error| json!(error.kind().as_str()), |r| json!(r.status)));
            Value::Array(outcomes.collect().await)
        }
        Operation::GiveUp { slow, then } => {
            let late = timeout(Duration::from_millis(500), ctx.http.get(slow)).await;
            json!([late.err().map(|error| error.kind().as_str()), ctx.http.get(then).await?.text()?])
        }
        Operation::Stream => {
            let mut stream = ctx.llm.stream("Count").await?;
            let mut pieces = Vec::new();
            while let Some(piece) = stream.next().await {
                pieces.push(piece.unwrap_or_else(|error| format!("<{}>", error.kind())));
            }
            json!({"pieces": pieces, "usage": stream.finish().await.ok().map(|reply| reply.usage)})
        }
        Operation::Describe => {
            let reply = ctx.llm.generate(Message::user("What?").image("image/png", *b"png")).await?;
            json!([reply.text, reply.finish_reason.to_string(), reply.model])
        }
        Operation::Stall => std::future::pending().await,
        Operation::Panic => panic!("out of {}", "cheese"),
        Operation::Divide { by } => json!(1.0 / by),
    })
}
