//! From a file to code that is ready to instantiate, or to the reason why it is no agent.

use std::fs::{File, Metadata};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use wasmtime::Engine;
use wasmtime::component::{Component, ComponentExportIndex};

use super::checks::{self, Fault};
use super::compile_process::Stopped;
use super::compiler::{Code, Compiler};
use super::link::{self, WORLD_SERIES};
use super::linked::Linked;
use crate::cache::compiled::digest_of;
use crate::text::{brief, cut};
use crate::{Failure, FailureKind};

pub(crate) const MAX_COMPONENT_BYTES: u64 = 256 << 20;
const HOW_TO_BUILD: &str = "build an agent with `islet build`, or `cargo build --target wasm32-wasip2`";

/// A linked component.
pub(crate) struct Program {
    pub linked: Linked,
    pub metadata: ComponentExportIndex,
    pub execute: ComponentExportIndex,
    /// For a runtime that takes an agent's source: the export that does, and that source.
    pub source: Option<(ComponentExportIndex, Arc<[u8]>)>,
    pub digest: String,
}

pub(crate) fn unloadable(path: &Path, fault: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Component, format!("cannot load {}: {fault}", path.display()))
}

/// A component's bytes, and how its file stood before they were read.
pub(crate) fn read_component(path: &Path) -> Result<(Vec<u8>, Metadata), String> {
    let stood = path.metadata().map_err(|error| error.to_string())?;
    if !stood.is_file() || stood.len() > MAX_COMPONENT_BYTES {
        return Err("a component is a regular file of at most 256 MiB".to_owned());
    }
    let mut wasm = Vec::with_capacity(stood.len() as usize);
    let file = File::open(path).map_err(|error| error.to_string())?;
    let stood = file
        .metadata()
        .and_then(|stood| (&file).take(MAX_COMPONENT_BYTES).read_to_end(&mut wasm).map(|_| stood))
        .map_err(|error| error.to_string())?;
    match wasm.get(..8) {
        Some(b"\0asm\x01\0\0\0") => {
            Err(format!("it is a core WebAssembly module, not a component; {HOW_TO_BUILD}"))
        }
        Some(header) if header.starts_with(b"\0asm") => Ok((wasm, stood)),
        _ => Err(format!("it is not a WebAssembly component; {HOW_TO_BUILD}")),
    }
}

impl Program {
    /// The quick way, for a component that has been compiled and has not changed since.
    pub fn from_cache(compiler: &Compiler, path: &Path, source: Option<Arc<[u8]>>) -> Option<Self> {
        let digest = compiler.cache.as_ref()?.known_digest(&path.metadata().ok()?)?;
        Self::link(&compiler.engine, compiler.cached(&digest)?, digest, source).ok()
    }

    /// Reads the file and, unless its code is in the cache, compiles it. It blocks, for seconds on a large one.
    pub fn from_file(
        compiler: &Compiler,
        path: &Path,
        name: &str,
        source: Option<Arc<[u8]>>,
    ) -> Result<Self, String> {
        let (wasm, stood) = read_component(path)?;
        let digest = digest_of(&wasm);
        // Before compiling, during which a file that had not settled when it was read would come to look so.
        compiler.cache.iter().for_each(|cache| cache.remember_digest(&stood, &digest));
        Self::from_bytes(compiler, &wasm, digest, name, source)
    }

    /// `digest` is that of `wasm`.
    pub fn from_bytes(
        compiler: &Compiler,
        wasm: &[u8],
        digest: String,
        name: &str,
        source: Option<Arc<[u8]>>,
    ) -> Result<Self, String> {
        let code = compiler.cached(&digest).map_or_else(|| compile(compiler, wasm, &digest, name), Ok)?;
        Self::link(&compiler.engine, code, digest, source)
    }

    fn link(engine: &Engine, code: Code, digest: String, source: Option<Arc<[u8]>>) -> Result<Self, String> {
        let guest = find_guest_export(engine, &code.component)?;
        let export = |name| {
            code.component
                .get_export_index(Some(&guest), name)
                .ok_or_else(|| format!("it has no `{name}` export; {HOW_TO_BUILD}"))
        };
        let (metadata, execute) = (export("metadata")?, export("execute")?);
        let mut program = Self { linked: Linked::new(code)?, metadata, execute, source: None, digest };
        if let Some(source) = source {
            let mount = program.export("islet:dev/source@0.1.0", "mount");
            program.source = Some((mount.ok_or("it is not a runtime that takes source")?, source));
        }
        Ok(program)
    }

    pub fn export(&self, interface: &str, name: &str) -> Option<ComponentExportIndex> {
        let component = &self.linked.component;
        component.get_export_index(Some(&component.get_export_index(None, interface)?), name)
    }
}

fn compile(compiler: &Compiler, wasm: &[u8], digest: &str, name: &str) -> Result<Code, String> {
    let invalid = |error: wasmtime::Error| {
        let cause = cut(&format!("{error:#}"), 600);
        format!("it is damaged or unsupported: {cause}; copy it again, or {HOW_TO_BUILD}")
    };
    checks::expansion(wasm).map_err(|fault| match fault {
        Fault::Damaged(error) => invalid(error.into()),
        Fault::Excessive(limit) => limit,
    })?;
    let explain =
        |error: wasmtime::Error| if error.is::<Stopped>() { error.to_string() } else { invalid(error) };
    compiler.compile(wasm, digest, name).map_err(explain)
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
