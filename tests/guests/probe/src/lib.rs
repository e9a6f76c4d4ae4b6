//! A guest on the raw bindings that does what its prompt says, so that tests can drive the host.
//!
//! The prompt is a JSON list of steps, and the result has one entry for each. A call gives `{"ok": ...}`
//! or `{"error": {"kind", "message", "status"}}`.
//!
//! | Step | Does |
//! |---|---|
//! | `{"llm": {...}}`, `{"http": {...}}`, `{"tool": {...}}`, `{"tool_list": {}}` | one call; see `requests.rs` |
//! | `{"all": [calls]}` | overlaps them |
//! | `{"race": [calls], "timeout_ms"?}` | gives `[position, outcome]` of the first, or null, and cancels the rest |
//! | `{"order": [calls]}` | gives their positions in the order that they complete |
//! | `{"progress": text}`, `{"print": text}`, `{"sleep": ms}` | those |
//! | `{"env": name}`, `{"clock": {}}`, `{"random": {}}` | gives what it reads |
//! | `{"spin": {}}` | computes for ever |
//! | `{"fail": message}` | returns `err` |
//!
//! `${NAME}` in the prompt stands for the value of that variable.
#![cfg(target_family = "wasm")]

mod requests;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, UNIX_EPOCH};

use exports::islet::agent::guest::{
    AgentMetadata, AgentResult, Context, EnvVar, Guest, LlmDefaults, McpServer,
};
use islet::agent::{calls, report, stream};
use requests::Started;
use serde_json::{Value, json};

wit_bindgen::generate!({ path: "../../../wit", world: "agent" });

struct Probe;
export!(Probe);

impl Guest for Probe {
    fn metadata() -> Result<AgentMetadata, String> {
        let optional = |name: &str| EnvVar {
            name: name.into(),
            description: None,
            required: false,
            default_value: None,
            validation: None,
            link_ref: None,
        };
        let time = json!({ "transport": { "type": "stdio", "command": "mcp-server-time", "args": ["--local-timezone", "UTC"] } });
        Ok(AgentMetadata {
            id: "probe".into(),
            version: "0.1.0".into(),
            description: "Makes the calls that its prompt lists".into(),
            display_name: None,
            summary: None,
            constraints: None,
            examples: Vec::new(),
            input_schema: None,
            output_schema: None,
            use_workspace_skills: false,
            llm: Some(LlmDefaults {
                provider: Some("openai".into()),
                model: Some("scripted".into()),
                temperature: None,
                max_tokens: None,
            }),
            environment: vec![optional("DECLARED"), optional("API_TOKEN")],
            mcp: vec![McpServer { id: "time".into(), config: time.to_string() }],
            http_hosts: vec!["api.example.com".into()],
            tools: vec!["get_current_time".into()],
        })
    }

    fn execute(prompt: String, context: Context) -> AgentResult {
        std::panic::set_hook(Box::new(|info| report::panic(&info.to_string())));
        let prompt = context
            .env
            .iter()
            .fold(prompt, |prompt, (name, value)| prompt.replace(&format!("${{{name}}}"), value));
        let steps: Vec<Value> = serde_json::from_str(&prompt).expect("a list of steps");
        let mut results = Vec::new();
        for step in &steps {
            if let Some(message) = step["fail"].as_str() {
                return AgentResult::Err(message.into());
            }
            results.push(perform(step, &context));
        }
        AgentResult::Ok(Value::from(results).to_string())
    }
}

fn start_all(calls: &Value) -> Vec<Started> {
    calls.as_array().expect("a list of calls").iter().map(Started::new).collect()
}

fn wait<'a>(calls: impl Iterator<Item = &'a Started>, timeout_ms: Option<u32>) -> Option<usize> {
    calls::wait(&calls.map(|started| &started.call).collect::<Vec<_>>(), timeout_ms)
        .first()
        .map(|&position| position as usize)
}

fn perform(step: &Value, context: &Context) -> Value {
    let (name, argument) = step.as_object().and_then(|step| step.iter().next()).expect("a step");
    let text = argument.as_str().unwrap_or_default();
    match name.as_str() {
        "all" => return start_all(argument).into_iter().map(Started::finish).collect(),
        "race" => {
            let mut calls = start_all(argument);
            let first = wait(calls.iter(), requests::number(&step["timeout_ms"]));
            return first.map(|position| json!([position, calls.swap_remove(position).finish()])).into();
        }
        "order" => {
            let mut calls: Vec<_> = start_all(argument).into_iter().enumerate().collect();
            let next = || {
                (!calls.is_empty()).then(|| calls.remove(wait(calls.iter().map(|it| &it.1), None).unwrap()).0)
            };
            return std::iter::from_fn(next).collect();
        }
        "env" => {
            let found = context.env.iter().find(|(name, _)| name == text).map(|(_, value)| value.clone());
            if found.is_none() {
                report::missing_env(text);
            }
            return found.into();
        }
        "clock" => return (UNIX_EPOCH.elapsed().unwrap().as_micros() as u64).into(),
        "random" => return RandomState::new().hash_one(0).into(),
        "progress" => stream::progress(text, None),
        "print" => println!("{text}"),
        "spin" => loop {
            std::hint::spin_loop();
        },
        "sleep" => std::thread::sleep(Duration::from_millis(argument.as_u64().unwrap())),
        _ => return Started::new(step).finish(),
    }
    Value::Null
}
