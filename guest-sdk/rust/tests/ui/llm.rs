use islet_sdk::prelude::*;

#[agent(llm(model = "gpt-4o"), description = "d")]
async fn agent_1() -> AgentResult<u8> {
    ok(1)
}

#[agent(llm(provider = "acme"), description = "d")]
async fn agent_2() -> AgentResult<u8> {
    ok(1)
}

#[agent(llm(temperature = 2.5), description = "d")]
async fn agent_3() -> AgentResult<u8> {
    ok(1)
}

#[agent(llm(max_tokens = 0), description = "d")]
async fn agent_4() -> AgentResult<u8> {
    ok(1)
}

fn main() {}
