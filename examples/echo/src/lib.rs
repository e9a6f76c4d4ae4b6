//! The smallest agent.

use islet_sdk::prelude::*;

#[agent]
async fn echo(prompt: String) -> AgentResult<String> {
    ok(prompt)
}

#[islet_sdk::test]
async fn answers_with_the_prompt() {
    assert_eq!(echo("hello".into()).await.unwrap().data, "hello");
}
