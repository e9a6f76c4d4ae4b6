use islet_sdk::llm::{Part, Response, ToolChoice, Usage};
use islet_sdk::prelude::*;
use islet_sdk::testing::{FakeHost, elapsed};
use islet_sdk::tools::Reply;

#[data]
struct Nap {
    seconds: u64,
}

fn with_nap(toolbox: Toolbox<'_>) -> Toolbox<'_> {
    toolbox.function("nap", "Sleeps", async |Nap { seconds }| {
        sleep(Duration::from_secs(seconds)).await;
        Ok(format!("slept {seconds}"))
    })
}

#[islet_sdk::test]
async fn results_go_back_in_call_order_and_failures_go_to_the_model() {
    let host = FakeHost::new();
    host.offer_tool("remote", "Fails", json!({}));
    host.tools.reply(Reply::error("down"));
    let nap = |seconds: Value| ("nap", json!({"seconds": seconds}));
    let mut asks = Response::calling([
        nap(json!(2)),
        nap(json!(1)),
        nap(json!("x")),
        ("remote", json!({})),
        ("bash", json!({})),
    ]);
    let mut answer = Response::from("done");
    asks.message.signature = Some("proof".into());
    asks.usage = Usage { prompt_tokens: Some(3), completion_tokens: None };
    answer.usage = Usage { prompt_tokens: Some(4), completion_tokens: Some(1) };
    host.llm.reply(asks.clone()).reply(answer);
    let ctx = host.context();

    let tools = with_nap(ctx.tools.toolbox().await.unwrap());
    let run = ctx.llm.run_tools("go", &tools).tool_choice(ToolChoice::Required).await.unwrap();

    assert_eq!((run.text.as_str(), run.steps, elapsed().as_secs()), ("done", 2, 2));
    assert_eq!(run.usage, Usage { prompt_tokens: Some(7), completion_tokens: Some(1) });
    let second = &host.llm.calls()[1];
    assert_eq!((&second.messages[1], &second.tool_choice), (&asks.message, &ToolChoice::Auto));
    let expected = [
        (false, "slept 2"),
        (false, "slept 1"),
        (true, "the tool's input does not fit: seconds"),
        (true, "down"),
        (true, "unknown tool bash"),
    ];
    assert_eq!(second.messages[2].parts.len(), expected.len());
    for (part, (is_error, start)) in second.messages[2].parts.iter().zip(expected) {
        assert!(
            matches!(part, Part::ToolResult(r) if r.is_error == is_error && r.content.starts_with(start)),
            "{part:?}"
        );
    }
    assert_eq!(host.tools.calls().len(), 1, "a tool outside the toolbox never reaches the host");
}

#[islet_sdk::test]
async fn the_loop_is_bounded() {
    let host = FakeHost::new();
    host.llm.respond(|_| Ok(Response::calling([("nap", json!({"seconds": 1}))])));
    let error = host.context().llm.run_tools("go", &with_nap(Toolbox::new())).await.unwrap_err();
    assert_eq!((error.kind(), host.llm.calls().len(), elapsed().as_secs()), (ErrorKind::OverBudget, 10, 9));
}
