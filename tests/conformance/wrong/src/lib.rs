//! A conformance guest with the mistakes that a new SDK might make, to show that the suite catches them.
//! It gets only plain text right.

use islet_sdk::futures::future::{FutureExt, LocalBoxFuture, select_all};
use islet_sdk::prelude::*;
use islet_sdk::serde_json;

#[agent(id = "conformance", description = "Follows the steps badly", llm(model = "openai:small"))]
async fn wrong(prompt: &str, ctx: &Context) -> AgentResult {
    let (line, prompt) = prompt.split_once('\n').ok_or("the prompt has no steps")?;
    // Mistake: a `Value` rounds integers beyond 64 bits.
    let steps: Value = serde_json::from_str(line)?;
    match &steps[0] {
        // Mistake: the extras are lost.
        step if step["op"] == "ok" => ok(step["data"].clone()),
        _ => ok(follow(&steps, prompt, ctx).await),
    }
}

fn follow<'a>(steps: &'a Value, prompt: &'a str, ctx: &'a Context) -> LocalBoxFuture<'a, Value> {
    let in_turn = async move {
        let mut values = Vec::new();
        for step in steps.as_array().into_iter().flatten() {
            values.push(perform(step, prompt, ctx).await);
        }
        values.into()
    };
    in_turn.boxed_local()
}

async fn perform(step: &Value, prompt: &str, ctx: &Context) -> Value {
    let text = |key: &str| step[key].as_str().unwrap_or_default();
    let branches =
        step["branches"].as_array().into_iter().flatten().map(|branch| follow(branch, prompt, ctx));
    // Mistake: every error has one kind.
    let flatten =
        |error: islet_sdk::Error| json!({"kind": "other", "message": error.message(), "status": null});
    match text("op") {
        "lacks" => json!(["tool-loop"]),
        // Mistake: text is taken for ASCII.
        "prompt" => prompt.replace(|c: char| !c.is_ascii(), "?").into(),
        // Mistake: the seed is fixed, as in a snapshot.
        "random" => "4".into(),
        // Mistake: the event is never sent.
        "progress" => Value::Null,
        // Mistake: the request's options are dropped.
        "llm" => ctx.llm.generate(text("text")).await.map_or_else(flatten, |reply| reply.text.into()),
        "tool" => ctx.tools.call(text("name"), ()).await.map_or_else(flatten, |reply| reply.text.into()),
        // Mistake: branches take turns.
        "all" => {
            islet_sdk::futures::stream::iter(branches).then(|branch| branch).collect::<Vec<_>>().await.into()
        }
        // Mistake: the losers' calls go on.
        "race" => {
            let (first, _, losers) = select_all(branches).await;
            std::mem::forget(losers);
            first
        }
        _ => Value::Null,
    }
}
