//! Shows what an agent is given.

use islet_sdk::prelude::*;
use islet_sdk::{Env, Input, Json, Session, Skill};

#[derive(Serialize)]
#[serde(crate = "islet_sdk::serde")]
struct Given {
    prompt: String,
    env: Env,
    config: Json,
    session: Option<Session>,
    output_schema: Option<Json>,
    skills: Vec<Skill>,
    input: Input,
}

#[agent(env(GREETING(optional, description = "Any text, to see a variable arrive")), use_workspace_skills)]
async fn inspect(prompt: String, ctx: Context) -> AgentResult<Given> {
    let Context { env, config, session, output_schema, skills, input, .. } = ctx;
    ok(Given { prompt, env, config, session, output_schema, skills, input })
}

#[islet_sdk::test]
async fn gives_back_every_field() {
    let ctx = Context::default().with_env("GREETING", "hei").with_input(json!({"task": "look"}));
    assert_eq!(
        json!(inspect("hi".into(), ctx).await.unwrap().data),
        json!({
            "prompt": "hi", "env": {"GREETING": "hei"}, "config": {}, "session": null,
            "output_schema": null, "skills": [], "input": {"task": "look"},
        })
    );
}
