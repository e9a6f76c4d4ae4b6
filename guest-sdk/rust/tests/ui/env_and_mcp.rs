use islet_sdk::prelude::*;

#[agent(env("API-KEY"), description = "d")]
async fn agent_1() -> AgentResult<u8> {
    ok(1)
}

#[agent(env(KEY(validation = "(?=sk)")), description = "d")]
async fn agent_2() -> AgentResult<u8> {
    ok(1)
}

#[agent(env(KEY(link(key = "k"))), description = "d")]
async fn agent_3() -> AgentResult<u8> {
    ok(1)
}

#[agent(mcp(time(args = ["a"])), description = "d")]
async fn agent_4() -> AgentResult<u8> {
    ok(1)
}

fn main() {}
