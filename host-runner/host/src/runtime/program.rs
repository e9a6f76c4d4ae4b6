//! From a file to code that is ready to instantiate, or to the reason why it is no agent.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use wasmtime::Engine;
use wasmtime::component::{Component, ComponentExportIndex, InstancePre};

use super::cache::{Cache, digest_of};
use super::checks::{self, Fault};
use super::engine::{MAX_MEMORIES, MAX_TABLES};
use super::link::{self, WORLD_SERIES};
use super::state::RunState;
use crate::text::{brief, cut};
use crate::{Failure, FailureKind, STEP_SPANS};

const MAX_COMPONENT_BYTES: u64 = 256 << 20;
const HOW_TO_BUILD: &str = "build an agent with `islet build`, or `cargo build --target wasm32-wasip2`";

/// A linked component.
pub(crate) struct Program {
    pub pre: InstancePre<RunState>,
    pub metadata: ComponentExportIndex,
    pub execute: ComponentExportIndex,
    pub digest: String,
}

pub(crate) fn unloadable(path: &Path, fault: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Component, format!("cannot load {}: {fault}", path.display()))
}

impl Program {
    /// The quick way, for a component that has been compiled and has not changed since.
    pub fn from_cache(
        engine: &Engine,
        cache: &Cache,
        path: &Path,
        source: Option<&Arc<[u8]>>,
    ) -> Option<Self> {
        let digest = cache.known_digest(&path.metadata().ok()?)?;
        Self::link(engine, &cache.load(engine, &digest)?, digest, source).ok()
    }

    /// Reads the file and, unless its code is in the cache, compiles it. It blocks, for seconds on a large one.
    pub fn from_file(
        engine: &Engine,
        cache: Option<&Cache>,
        path: &Path,
        source: Option<&Arc<[u8]>>,
    ) -> Result<Self, String> {
        let stood = path.metadata().map_err(|error| error.to_string())?;
        if !stood.is_file() || stood.len() > MAX_COMPONENT_BYTES {
            return Err("a component is a regular file of at most 256 MiB".to_owned());
        }
        let mut wasm = Vec::new();
        let file = File::open(path).map_err(|error| error.to_string())?;
        let stood = file
            .metadata()
            .and_then(|stood| (&file).take(MAX_COMPONENT_BYTES).read_to_end(&mut wasm).map(|_| stood))
            .map_err(|error| error.to_string())?;
        match wasm.get(..8) {
            Some(b"\0asm\x01\0\0\0") => {
                return Err(format!("it is a core WebAssembly module, not a component; {HOW_TO_BUILD}"));
            }
            Some(header) if header.starts_with(b"\0asm") => {}
            _ => return Err(format!("it is not a WebAssembly component; {HOW_TO_BUILD}")),
        }
        let digest = digest_of(&wasm);
        let cached = cache
            .inspect(|cache| cache.remember_digest(&stood, &digest))
            .and_then(|cache| cache.load(engine, &digest));
        let component = cached.map_or_else(|| compile(engine, cache, path, &wasm, &digest), Ok)?;
        Self::link(engine, &component, digest, source)
    }

    fn link(
        engine: &Engine,
        component: &Component,
        digest: String,
        source: Option<&Arc<[u8]>>,
    ) -> Result<Self, String> {
        let guest = find_guest_export(engine, component)?;
        let export = |name| {
            component
                .get_export_index(Some(&guest), name)
                .ok_or_else(|| format!("it has no `{name}` export; {HOW_TO_BUILD}"))
        };
        let (metadata, execute) = (export("metadata")?, export("execute")?);
        if component
            .resources_required()
            .is_none_or(|needs| needs.num_memories > MAX_MEMORIES || needs.num_tables > MAX_TABLES)
        {
            return Err(format!(
                "a component may have at most {MAX_MEMORIES} memories and {MAX_TABLES} tables"
            ));
        }
        Ok(Self { pre: link::link(engine, component, source)?, metadata, execute, digest })
    }
}

fn compile(
    engine: &Engine,
    cache: Option<&Cache>,
    path: &Path,
    wasm: &[u8],
    digest: &str,
) -> Result<Component, String> {
    let name = path.file_name().unwrap_or_default().display();
    let _step =
        tracing::info_span!(target: STEP_SPANS, "step", label = format!("Compiling {name} (first use)"));
    let invalid = |error: wasmtime::Error| {
        let cause = cut(&format!("{error:#}"), 600);
        format!("it is damaged or unsupported: {cause}; copy it again, or {HOW_TO_BUILD}")
    };
    checks::expansion(wasm).map_err(|fault| match fault {
        Fault::Damaged(error) => invalid(error.into()),
        Fault::Excessive(limit) => limit,
    })?;
    let component = Component::from_binary(engine, wasm).map_err(invalid)?;
    let Some(cache) = cache else { return Ok(component) };
    // Another process may have finished first, and two compiles do not give the same bytes.
    if let Some(stored) = cache.load(engine, digest) {
        return Ok(stored);
    }
    if let Err(error) = cache.store(digest, &component.serialize().map_err(invalid)?) {
        tracing::warn!(
            "cannot write to the cache, so each start compiles again: {error}; set ISLET_CACHE_DIR"
        );
    }
    // Mapped from its file, the code and the initial memory are shared, and this copy is freed.
    Ok(cache.load(engine, digest).unwrap_or(component))
}

fn find_guest_export(engine: &Engine, component: &Component) -> Result<ComponentExportIndex, String> {
    let kind = component.component_type();
    let names = || kind.exports(engine).map(|(name, _)| name);
    match names().find(|name| link::split_version(name).0 == "islet:agent/guest") {
        Some(name) if link::is_in_series(link::split_version(name).1, WORLD_SERIES) => {
            component.get_export_index(None, name).ok_or_else(|| format!("it has no usable {name}"))
        }
        Some(name) => Err(format!(
            "it is for version {} of the islet:agent world, and this host has {WORLD_SERIES}; rebuild it with this release's SDK, or upgrade Islet",
            brief(link::split_version(name).1)
        )),
        None if names().any(|name| name.starts_with("friday:agent/")) => Err(
            "it is for Friday's retired world; give `islet run` or `islet build` the agent's source instead"
                .to_owned(),
        ),
        None => Err(format!("it does not export islet:agent/guest, so it is not an agent; {HOW_TO_BUILD}")),
    }
}
