//! The steps that call a capability.

use islet_sdk::Result;
use islet_sdk::llm::{Generate, Response, ToolChoice};
use islet_sdk::prelude::*;
use islet_sdk::serde_json::value::RawValue;
use islet_sdk::tools::Definition;

use crate::step::{Order, Output, Step, Turn, output};

/// Chains an option onto a call if the step gives it.
trait Maybe: Sized {
    fn maybe<T>(self, option: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<R, T> Maybe for islet_sdk::Call<'_, R, T> {}

fn tuned<'a, T>(call: Generate<'a, T>, step: &Step) -> Generate<'a, T> {
    let choice = step.tool_choice.as_deref().map(|choice| match choice {
        "auto" => ToolChoice::Auto,
        "forbidden" => ToolChoice::Forbidden,
        "required" => ToolChoice::Required,
        name => ToolChoice::Named(name.into()),
    });
    let tools = step.tools.iter().map(|tool| Definition {
        name: tool.name.clone(),
        description: tool.description.clone(),
        input_schema: tool.input_schema.clone().into(),
    });
    call.tools(tools)
        .maybe(choice, Generate::tool_choice)
        .maybe(step.model.as_ref(), Generate::model)
        .maybe(step.max_tokens, Generate::max_tokens)
        .maybe(step.temperature, Generate::temperature)
        .maybe(step.provider_options.as_ref(), Generate::provider_options)
        .maybe(step.timeout_ms.map(Duration::from_millis), Generate::timeout)
}

pub async fn llm(ctx: &Context, step: &Step) -> Result<Output> {
    let messages = match &step.messages {
        Some(turns) => turns.iter().map(Turn::message).collect(),
        None => vec![Message::user(&step.text)],
    };
    if step.read == "order" {
        return output(tuned(ctx.llm.generate_object::<Order>(messages), step).await?.object);
    }
    if let Some(schema) = &step.output_schema {
        return output(tuned(ctx.llm.generate_object::<Value>(messages), step).schema(schema).await?.object);
    }
    if !step.streaming {
        return describe(&tuned(ctx.llm.generate(messages), step).await?, step);
    }
    let (mut stream, mut taken) = (tuned(ctx.llm.stream(messages), step).await?, 0);
    while let Some(piece) = stream.next().await {
        ctx.stream.progress(piece?);
        taken += 1;
        if step.take == Some(taken) {
            return output(());
        }
    }
    describe(&stream.finish().await?, step)
}

fn describe(response: &Response, step: &Step) -> Result<Output> {
    let calls =
        response.tool_calls().map(|it| json!({"id": it.id, "name": it.name, "arguments": it.arguments}));
    let all = json!({
        "text": response.text,
        "tool_calls": Vec::from_iter(calls),
        "signature": response.message.signature,
        "model": response.model,
        "usage": response.usage,
        "finish_reason": response.finish_reason,
    });
    output(if step.read == "all" { &all } else { &all["text"] })
}

#[data]
struct Addends {
    a: i64,
    b: i64,
}

pub async fn run_tools(ctx: &Context, step: &Step) -> Result<Output> {
    let tools =
        ctx.tools.toolbox().await?.function("add", "Adds two integers.", async |Addends { a, b }| Ok(a + b));
    let run =
        tuned(ctx.llm.run_tools(&step.text, &tools), step).maybe(step.max_steps, Generate::max_steps).await?;
    output(json!({"text": run.text, "steps": run.steps, "usage": run.usage}))
}

pub async fn http(ctx: &Context, step: &Step) -> Result<Output> {
    use islet_sdk::http::Fetch;
    let call =
        step.query.iter().fold(ctx.http.fetch(&step.url), |call, (name, value)| call.query(name, value));
    let call = step.headers.iter().fold(call, |call, (name, value)| call.header(name, value));
    let mut response = call
        .maybe(step.method.as_ref(), Fetch::method)
        .maybe(step.content(), Fetch::body)
        .maybe(step.json.as_ref(), Fetch::json)
        .maybe(step.retries, Fetch::retries)
        .maybe(step.follow_redirects, Fetch::follow_redirects)
        .maybe(step.timeout_ms.map(Duration::from_millis), Fetch::timeout)
        .await?;
    if step.check {
        response = response.error_for_status()?;
    }
    match step.read.as_str() {
        "all" => output(json!({"status": response.status, "url": response.url, "text": response.text()?})),
        "hex" => output(hex::encode(&response.body)),
        "header" => {
            let values = response.headers.iter().filter(|(name, _)| *name == step.name);
            output(values.map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(", "))
        }
        "json" => output(response.json::<&RawValue>()?),
        "order" => output(response.json::<Order>()?),
        _ => output(response.text()?),
    }
}

pub async fn tool(ctx: &Context, step: &Step) -> Result<Output> {
    let call = ctx.tools.call(&step.name, &step.data);
    let call = call.maybe(step.timeout_ms.map(Duration::from_millis), |call, limit| call.timeout(limit));
    match step.read.as_str() {
        "text" => output(call.await?.text),
        "value" => output(call.await?.json::<&RawValue>().ok()),
        "order" => output(call.await?.json::<Order>()?),
        _ => output(call.accept_error().await?.raw),
    }
}

pub async fn create_artifact(ctx: &Context, step: &Step) -> Result<Output> {
    let call = ctx.tools.create_artifact(&step.text, &step.summary, step.content().unwrap_or_default());
    let file_name = Some(&step.name).filter(|name| !name.is_empty());
    let call = call.maybe(step.mime_type.as_ref(), |call, it| call.mime_type(it));
    output(call.maybe(file_name, |call, it| call.file_name(it)).await?)
}
