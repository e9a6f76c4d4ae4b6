use islet_sdk::prelude::*;

#[agent(description = "d")]
fn not_async() -> AgentResult<u8> {
    ok(1)
}

#[agent(description = "d")]
async fn no_result() {}

#[agent(description = "d")]
async fn generic<T>(_input: T) -> AgentResult<u8> {
    ok(1)
}

#[agent(description = "d")]
async fn two_prompts(_first: String, _second: String) -> AgentResult<u8> {
    ok(1)
}

#[agent(description = "d")]
async fn mutable(_ctx: &mut Context) -> AgentResult<u8> {
    ok(1)
}

fn main() {}
