use islet_sdk::prelude::*;

#[agent]
async fn greet(prompt: &str, ctx: &Context) -> AgentResult<String> {
    let name = match prompt.trim() {
        "" => "world",
        name => name,
    };
    ctx.stream.progress("Thinking of a greeting");
    // With a key, ask a model: ctx.llm.generate(format!("Greet {name}")).await?.text
    ok(format!("Hello, {name}!"))
}

#[cfg(test)]
mod tests {
    use islet_sdk::testing::FakeHost;

    use super::*;

    #[islet_sdk::test]
    async fn greets_by_name() {
        let host = FakeHost::new();

        let result = greet("Ada", &host.context()).await.unwrap();

        assert_eq!(result.data, "Hello, Ada!");
    }
}
