//! Does one operation `count` times, and gives the milliseconds that took. Each language has the same guest.

use std::time::Instant;

use islet_sdk::prelude::*;

#[data]
struct Job {
    operation: String,
    count: usize,
    url: String,
    /// The length of the text for a model or a tool.
    size: usize,
}

#[data]
struct Answer {
    text: String,
}

#[agent(llm(model = "openai:bench"))]
async fn bench(Job { operation, count, url, size }: Job, ctx: &Context) -> AgentResult<f64> {
    let text = "x".repeat(size);
    let started = Instant::now();
    let fetch = async || ctx.http.get(&url).await?.error_for_status();
    if operation == "overlap" {
        try_join_all((0..count).map(|_| fetch())).await?;
        return ok(started.elapsed().as_secs_f64() * 1e3);
    }
    for _ in 0..count {
        match operation.as_str() {
            "http" => drop(fetch().await?),
            "llm" => drop(ctx.llm.generate(&text).await?),
            "object" => drop(ctx.llm.generate_object::<Answer>(&text).await?),
            "tool" => drop(ctx.tools.call("tool-0", json!({ "text": text })).await?),
            "list" => drop(ctx.tools.list().await?),
            "progress" => ctx.stream.progress("hello"),
            "stream" => {
                let mut pieces = ctx.llm.stream("hello").await?;
                while pieces.next().await.transpose()?.is_some() {}
            }
            other => return err(format!("no such operation: {other}")),
        }
    }
    ok(started.elapsed().as_secs_f64() * 1e3)
}
