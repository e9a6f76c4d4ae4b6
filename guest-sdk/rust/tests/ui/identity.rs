use islet_sdk::prelude::*;

#[agent()]
async fn agent_1() -> AgentResult<u8> {
    ok(1)
}

#[agent(description = " ")]
async fn agent_2() -> AgentResult<u8> {
    ok(1)
}

#[agent(id = "My Agent", description = "d")]
async fn agent_3() -> AgentResult<u8> {
    ok(1)
}

#[agent(version = "../1", description = "d")]
async fn agent_4() -> AgentResult<u8> {
    ok(1)
}

fn main() {}
