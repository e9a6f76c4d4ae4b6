//! From a component's bytes to native code, by the shortest way: code that another agent has loaded, the cache, or
//! Cranelift. Two components share code only where their bytes are equal, so neither need trust the other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::compile_process::{self, Stopped};
use super::image::{self, Split};
use crate::STEP_SPANS;
use crate::cache::compiled::{Cache, CodeFile, Compiled, Indexed, digest_of};

/// A compiled component.
pub(crate) struct Code {
    pub component: Arc<Component>,
    /// Its initial memory, if that was split off, and the file that it is mapped from.
    pub memory: Option<(Module, Option<CodeFile>)>,
}

/// Locked while its code is being compiled, so that others wait for that.
type Slot = Arc<Mutex<Weak<Component>>>;

pub(crate) struct Compiler {
    pub engine: Engine,
    pub cache: Option<Cache>,
    /// The code of split components, by the digest of its bytes.
    shared: Mutex<HashMap<String, Slot>>,
}

impl Compiler {
    pub fn new(engine: Engine, cache: Option<Cache>) -> Self {
        Self { engine, cache, shared: Mutex::default() }
    }

    /// The code of the component with this digest, if nothing needs to be compiled or waited for.
    pub fn cached(&self, digest: &str) -> Option<Code> {
        let cache = self.cache.as_ref()?;
        let Indexed { code, shared } = cache.look_up(digest)?;
        let Some(shared) = shared else {
            return Some(Code { component: Arc::new(cache.load(&self.engine, &code)?.0), memory: None });
        };
        let slot = self.slot(&shared);
        let component = self.loaded(&shared, &mut *slot.try_lock()?)?;
        let (memory, file) = cache.load(&self.engine, &code)?;
        Some(Code { component, memory: Some((memory, Some(file))) })
    }

    /// Compiles what has not been yet, and tells of it under `name`. It blocks, for seconds on an interpreter.
    pub fn compile(&self, wasm: &[u8], digest: &str, name: &str) -> wasmtime::Result<Code> {
        let code =
            image::split(wasm).and_then(|split| self.compile_parts(split, digest, name)).or_else(|why| {
                if why.is::<Stopped>() {
                    return Err(why);
                }
                tracing::debug!("{name} is compiled whole: {why:#}");
                let _step = step(name, wasm);
                let component = self.keep(digest, None, compile_process::compile(&self.engine, wasm)?).0;
                wasmtime::Result::<_>::Ok(Code { component: Arc::new(component), memory: None })
            });
        self.cache.iter().for_each(Cache::trim);
        code
    }

    fn compile_parts(
        &self,
        Split { code, memory }: Split,
        digest: &str,
        name: &str,
    ) -> wasmtime::Result<Code> {
        // Never the digest of a file, which could otherwise reach this code without its checks.
        let shared = digest_of(format!("code of {}", digest_of(&code)).as_bytes());
        let slot = self.slot(&shared);
        let mut slot = slot.lock();
        let component = match self.loaded(&shared, &mut slot) {
            Some(component) => component,
            None => {
                let _step = step(name, &code);
                Arc::new(self.keep(&shared, None, compile_process::compile(&self.engine, &code)?).0)
            }
        };
        *slot = Arc::downgrade(&component);
        drop((slot, code));
        let module = Module::from_binary(&self.engine, &memory)?;
        drop(memory);
        Ok(Code { component, memory: Some(self.keep(digest, Some(&shared), module)) })
    }

    fn slot(&self, shared: &str) -> Slot {
        let mut slots = self.shared.lock();
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.lock().strong_count() > 0);
        slots.entry(shared.to_owned()).or_default().clone()
    }

    fn loaded(&self, shared: &str, slot: &mut Weak<Component>) -> Option<Arc<Component>> {
        // Looked up in any case, so that the cache counts it as used.
        let indexed = self.cache.as_ref().and_then(|cache| Some((cache, cache.look_up(shared)?)));
        let component = slot.upgrade().or_else(|| {
            let (cache, indexed) = indexed?;
            cache.load(&self.engine, &indexed.code).map(|(component, _)| Arc::new(component))
        })?;
        *slot = Arc::downgrade(&component);
        Some(component)
    }

    /// Stores `compiled`, and gives it back mapped from its file. Its pages are then shared, and this copy is freed.
    fn keep<C: Compiled>(&self, digest: &str, shared: Option<&str>, compiled: C) -> (C, Option<CodeFile>) {
        let Some(cache) = &self.cache else { return (compiled, None) };
        let stored = || {
            let indexed = cache.look_up(digest).filter(|indexed| indexed.shared.as_deref() == shared)?;
            cache.load(&self.engine, &indexed.code)
        };
        // Another process may have finished first, and two compiles do not give the same bytes.
        let kept = stored().or_else(|| {
            let advice = "cannot write to the cache, so each start compiles again";
            let kept = cache.store(&self.engine, digest, shared, &compiled);
            kept.inspect_err(|error| tracing::warn!("{advice}: {error}; set ISLET_CACHE_DIR")).ok()
        });
        kept.map_or((compiled, None), |(mapped, file)| (mapped, Some(file)))
    }
}

fn step(name: &str, wasm: &[u8]) -> tracing::Span {
    let size = bytesize::ByteSize(wasm.len() as u64).display().si();
    tracing::info_span!(target: STEP_SPANS, "step", label = format!("Compiling {name} ({size}, first use)"))
}
