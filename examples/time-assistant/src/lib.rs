//! A tool loop: the model uses an MCP server's tools, and one function of the agent's, until it can answer.

use islet_sdk::prelude::*;

#[data]
struct NoArguments {}

#[agent(
    examples = ["What time is it in Tokyo?", "When it is 09:00 here, what time is it in Lima?"],
    llm(model = "anthropic:claude-haiku-4-5"),
    mcp(time(command = "mcp-server-time")),
    tools = ["get_current_time", "convert_time"],
)]
async fn assist(question: String, ctx: &Context) -> AgentResult<String> {
    let tools = ctx.tools.toolbox().await?;
    if tools.definitions().next().is_none() {
        return err("no time tools are granted: pass --allow-mcp time");
    }
    let tools = tools.function("user_timezone", "Gives the user's IANA time zone", async |NoArguments {}| {
        let zone = ctx.session.as_ref().and_then(|session| session.zone.as_ref());
        Ok(zone.ok_or("the user's time zone is unknown")?.timezone.clone())
    });

    ctx.stream.progress("Checking the clocks");
    let instructions = "Answer in one sentence. Use the tools for every time; never guess one.";
    let run = ctx.llm.run_tools(question, &tools).system(instructions).max_steps(6).await?;

    let used: Vec<_> = run.tool_calls().map(|call| call.name.as_str()).collect();
    let reasoning = format!("Tools used: [{}]", used.join(", "));
    Ok(Success::new(run.text).reasoning(reasoning))
}

#[cfg(test)]
mod tests {
    use islet_sdk::llm::Response;
    use islet_sdk::testing::FakeHost;

    use super::*;

    #[islet_sdk::test]
    async fn asks_the_server_and_answers() {
        let host = FakeHost::new();
        host.offer_tool("get_current_time", "Gives the time in a zone", json!({"type": "object"}));
        host.tools.reply(json!({"datetime": "2027-01-02T18:00:00+09:00"}));
        host.llm.reply(Response::calling([("get_current_time", json!({"timezone": "Asia/Tokyo"}))]));
        host.llm.reply("It is 18:00 in Tokyo.");

        let answer = assist("What time is it in Tokyo?".into(), &host.context()).await.unwrap();

        assert_eq!(answer.data, "It is 18:00 in Tokyo.");
        assert_eq!(host.tools.calls()[0].arguments["timezone"], "Asia/Tokyo");
    }

    #[islet_sdk::test]
    async fn names_the_grant_that_it_lacks() {
        let failure = assist("What time is it?".into(), &Context::default()).await.unwrap_err();
        assert!(failure.message().contains("--allow-mcp time"));
    }
}
