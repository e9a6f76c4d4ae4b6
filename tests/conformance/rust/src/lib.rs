//! The Rust conformance guest. `docs/conformance.md` says what each step does.

mod calls;
mod step;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use islet_sdk::futures::future::{FutureExt, LocalBoxFuture, select_all};
use islet_sdk::prelude::*;
use islet_sdk::serde_json;
use step::{Operation, Options, Order, Output, Step, output};

static COUNT: AtomicU32 = AtomicU32::new(0);

#[agent(
    id = "conformance",
    version = "1.2.3",
    description = "Follows the steps in its prompt",
    display_name = "Conformance ✓",
    summary = "A guest under test",
    constraints = "Does only as told",
    examples = ["[]"],
    input_schema = {"type": "object"},
    output_schema = {"type": "array"},
    use_workspace_skills,
    llm(provider = "openai", model = "small", temperature = 0.5, max_tokens = 256),
    env(
        TEAM(description = "Who asks", link(provider = "vault", key = "team")),
        REGION(default = "eu"),
        TICKET(optional, validation = "^[0-9]+$"),
    ),
    mcp(notes(command = "notes-server", args = ["--stdio"])),
    http = ["api.islet.invalid"],
    tools = ["t_*"],
)]
async fn conformance(prompt: &str, ctx: &Context) -> AgentResult<Output> {
    let (line, prompt) = prompt.split_once('\n').ok_or("the prompt has no steps")?;
    let mut steps: Vec<Step> = serde_json::from_str(line)?;
    let ending = steps.pop_if(|step| matches!(step.op.as_str(), "ok" | "err"));
    let values = Run { prompt, ctx }.steps(&steps).await?;
    let Some(ending) = ending else { return ok(values) };
    if ending.op == "err" {
        return err(ending.text);
    }
    let mut success = Success::new(output(&ending.data)?);
    success.reasoning = ending.reasoning;
    success.artifact_refs = ending.artifact_refs;
    success.outline_refs = ending.outline_refs.into_iter().map(Into::into).collect();
    Ok(success)
}

#[derive(Clone, Copy)]
struct Run<'a> {
    prompt: &'a str,
    ctx: &'a Context,
}

impl<'a> Run<'a> {
    fn steps(self, steps: &'a [Step]) -> LocalBoxFuture<'a, Result<Output, Failure>> {
        let in_turn = async move {
            let mut values = Vec::new();
            for step in steps {
                values.push(self.step(step).await?);
            }
            Ok(Output::List(values))
        };
        in_turn.boxed_local()
    }

    async fn step(self, step: &'a Step) -> Result<Output, Failure> {
        let Self { prompt, ctx } = self;
        let branches = step.branches.iter().map(|branch| self.steps(branch));
        let outcome = match step.op.as_str() {
            "llm" => calls::llm(ctx, step).await,
            "http" => calls::http(ctx, step).await,
            "tool" => calls::tool(ctx, step).await,
            "tools" => ctx.tools.list().await.and_then(output),
            "run_tools" => calls::run_tools(ctx, step).await,
            "create_artifact" => calls::create_artifact(ctx, step).await,
            "timeout" => match timeout(Duration::from_millis(step.ms), self.steps(&step.steps)).await {
                Ok(values) => return values,
                Err(error) => Err(error),
            },
            "all" => return Ok(Output::List(try_join_all(branches).await?)),
            "race" => return select_all(branches).await.0,
            "sleep" => sleep(Duration::from_millis(step.ms)).map(output).await,
            "input" => return Ok(read_input(ctx, step).await?),
            _ => return compute(prompt, ctx, step),
        };
        match outcome {
            Err(error) if !step.raise => Ok(output(
                json!({"kind": error.kind().as_str(), "message": error.message(), "status": error.status()}),
            )?),
            outcome => Ok(outcome?),
        }
    }
}

/// The steps that wait for nothing.
fn compute(prompt: &str, ctx: &Context, step: &Step) -> Result<Output, Failure> {
    Ok(match (step.op.as_str(), step.read.as_str()) {
        ("lacks", _) => Output::List(Vec::new()),
        ("prompt", _) => output(prompt)?,
        ("context", "env") => output(&ctx.env)?,
        ("context", "config") => output(&ctx.config)?,
        ("context", "input") => output(&ctx.input)?,
        ("context", "session") => output(&ctx.session)?,
        ("context", "output_schema") => output(&ctx.output_schema)?,
        ("context", "skills") => output(&ctx.skills)?,
        ("env", _) => output(ctx.env.get(&step.name))?,
        ("parse", "order") => output(ctx.parse_input::<Order>(prompt)?)?,
        ("parse", "options") => output(ctx.parse_input::<Options>(prompt)?)?,
        ("parse", "operation") => output(ctx.parse_input::<Operation>(prompt)?)?,
        ("parse", "prices") => output(ctx.parse_input::<BTreeMap<String, f64>>(prompt)?)?,
        ("increment", _) => output(ctx.input.require::<i128>(&step.name)? + 1)?,
        ("float", _) => Output::Float(step.text.parse()?),
        ("repeat", _) => output(step.text.repeat(step.count))?,
        ("count", _) => output(COUNT.fetch_add(1, Ordering::Relaxed) + 1)?,
        ("random", _) => output(RandomState::new().hash_one(0).to_string())?,
        ("clock", _) => output(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?,
        ("print", _) => output(println!("{}", step.text))?,
        ("progress", _) => output(match &step.tool {
            Some(tool) => ctx.stream.tool_progress(tool, &step.text),
            None => ctx.stream.progress(&step.text),
        })?,
        ("intent", _) => output(ctx.stream.intent(&step.text))?,
        ("emit", _) => output(ctx.stream.emit(&step.name, &step.data)?)?,
        ("throw", _) => Err(std::io::Error::other(step.text.clone()))?,
        ("panic", _) => panic!("{}", step.text),
        ("recurse", _) => output(recurse(0))?,
        (op, read) => return err(format!("unknown step {op} {read}")),
    })
}

async fn read_input(ctx: &Context, step: &Step) -> islet_sdk::Result<Output> {
    let name = Some(step.name.as_str()).filter(|name| !name.is_empty());
    match step.read.as_str() {
        "get" => output(ctx.input.get::<Value>(&step.name)?),
        "require" => output(ctx.input.require::<Value>(&step.name)?),
        "artifact_refs" => output(ctx.input.artifact_refs(name)?),
        _ => output(ctx.input.artifact_json::<Value>(name).await?),
    }
}

fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(true) { std::hint::black_box(recurse(depth + 1)) + 1 } else { depth }
}
