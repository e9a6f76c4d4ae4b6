use islet_sdk::prelude::*;

#[agent(name = "a")]
async fn agent_1() -> AgentResult<u8> {
    ok(1)
}

#[agent(id = "a", id = "b")]
async fn agent_2() -> AgentResult<u8> {
    ok(1)
}

#[agent(examples = "one", description = "d")]
async fn agent_3() -> AgentResult<u8> {
    ok(1)
}

#[agent(llm = "gpt", description = "d")]
async fn agent_4() -> AgentResult<u8> {
    ok(1)
}

#[agent(http = ["https://example.com"], description = "d")]
async fn agent_5() -> AgentResult<u8> {
    ok(1)
}

fn main() {}
