//! A fresh-instance run through the library, against the least that Wasmtime needs for the same component.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use islet_host::config::Size;
use islet_host::protocol::Context;
use islet_host::{Capacity, Host, HostOptions, LoadOptions, RunOptions, RunRequest};
use wasmtime::component::{Component, ComponentExportIndex, ComponentType, InstancePre, Lift, Linker};
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Store};

const BATCH: u32 = 5000;
const PROMPT: &str = "hello";
const ANSWER: &str = r#""hello""#;

pub async fn measure(component: &Path) -> Result<serde_json::Value> {
    let capacity = Capacity { max_runs: 64, max_memory_total: Size(1 << 30) };
    let host = Host::new(HostOptions { capacity: Some(capacity), ..HostOptions::default() })?;
    let agent = host.load(component, LoadOptions::default()).await?;
    let bare = Bare::new(component).map_err(anyhow::Error::msg)?.context("the component is not an agent")?;
    let ours = async || {
        for _ in 0..BATCH {
            let outcome = agent.run(RunRequest::new(PROMPT), RunOptions::default()).await;
            ensure!(outcome.result?.data.get() == ANSWER);
        }
        Ok(())
    };
    let peer = async || {
        for _ in 0..BATCH {
            ensure!(bare.run().map_err(anyhow::Error::msg)? == AgentResult::Ok(ANSWER.to_owned()));
        }
        Ok(())
    };
    crate::compare(BATCH, ours, peer).await
}

#[derive(ComponentType, Lift, PartialEq)]
#[component(variant)]
enum AgentResult {
    #[component(name = "ok")]
    Ok(String),
    #[component(name = "err")]
    Err(String),
}

/// Pooled, pre-linked and synchronous, with no limits, no interruption, no WASI and no capabilities.
struct Bare {
    pre: InstancePre<()>,
    execute: ComponentExportIndex,
    context: Context,
}

impl Bare {
    fn new(path: &Path) -> wasmtime::Result<Option<Self>> {
        let mut pool = PoolingAllocationConfig::new();
        pool.linear_memory_keep_resident(2 << 20).table_keep_resident(2 << 20).pagemap_scan(Enabled::Auto);
        let engine =
            Engine::new(Config::new().allocation_strategy(InstanceAllocationStrategy::Pooling(pool)))?;
        let component = Component::from_file(&engine, path)?;
        let mut linker = Linker::new(&engine);
        // `echo` calls no import, so traps are as good as real ones.
        linker.define_unknown_imports_as_traps(&component)?;
        let guest = component.get_export_index(None, "islet:agent/guest@0.1.0");
        let Some(execute) = component.get_export_index(guest.as_ref(), "execute") else { return Ok(None) };
        let empty = || "{}".to_owned();
        let context = Context {
            env: Vec::new(),
            config: empty(),
            input: empty(),
            session: None,
            output_schema: None,
            skills: Vec::new(),
        };
        Ok(Some(Self { pre: linker.instantiate_pre(&component)?, execute, context }))
    }

    fn run(&self) -> wasmtime::Result<AgentResult> {
        let mut store = Store::new(self.pre.engine(), ());
        let instance = self.pre.instantiate(&mut store)?;
        let execute =
            instance.get_typed_func::<(&str, &Context), (AgentResult,)>(&mut store, self.execute)?;
        Ok(execute.call(&mut store, (PROMPT, &self.context))?.0)
    }
}
