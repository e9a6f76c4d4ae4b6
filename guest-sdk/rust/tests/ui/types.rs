use islet_sdk::prelude::*;

struct Plain;

#[agent(description = "d")]
async fn input_without_data(_input: Plain) -> AgentResult<u8> {
    ok(1)
}

#[agent(description = "d")]
async fn bare_value() -> u8 {
    1
}

fn error_with_extras() -> AgentResult<u8> {
    err("no").reasoning("because")
}

fn main() {}
