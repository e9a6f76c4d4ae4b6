//! Saves an instance of an interpreter as a component, once it has loaded an agent.
//!
//! The interpreter is compiled already, so this takes a fraction of a second. Its clock and randomness are fixed, so
//! equal inputs give equal bytes.

use std::pin::pin;
use std::time::Duration;

use wasmtime::component::{Instance, Lift};
use wasmtime::{Store, format_err};
use wasmtime_wizer::{ComponentInstanceState, Wizer};

use super::compiler::Compiler;
use super::image::{blank_memory, with_memory, with_memory_of};
use super::instance::{explain, export, new_store};
use super::metering::Meter;
use super::program::Program;
use super::state::RunState;
use crate::cache::compiled::digest_of;
use crate::capacity::Account;
use crate::config::{Limits, Size, Span};
use crate::journal::Cursor;
use crate::reporter::Reporter;
use crate::seam::{Calling, Seam};
use crate::{Failure, FailureKind};

const INTERFACE: &str = "islet:dev/snapshot@0.1.0";
/// Loading takes a second or two, so only a top level that never ends gets this far.
const PATIENCE: Span = Span(Duration::from_mins(15));
/// A component may be no larger than a quarter of this.
const MAX_MEMORY: Size = Size(1 << 30);

type Prepared = (Result<Option<Vec<u8>>, String>,);

pub(crate) fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Component, format!("cannot take a snapshot: {error:#}"))
}

/// The component that starts where `runtime` stands once it has prepared for `input`. It tells of compiling as `name`.
pub(crate) async fn take(
    compiler: &Compiler,
    runtime: &[u8],
    name: &str,
    input: &[u8],
) -> Result<Vec<u8>, Failure> {
    // Wizer sees only a blank memory. It would scan the real one byte by byte, which would be most of a build, and
    // would put its size in the code, which would then be compiled again.
    let blank = blank_memory(runtime).map_err(failed)?;
    let bare = with_memory(runtime, &blank).map_err(failed)?;
    let (context, instrumented) = Wizer::new().instrument_component(&bare).map_err(failed)?;
    let program = with_memory_of(&instrumented, runtime).map_err(failed).and_then(|wasm| {
        Program::from_bytes(compiler, &wasm, digest_of(&wasm), name, None).map_err(failed)
    })?;

    let (mut prepared, plan) = prepare(&program, input, None).await?;
    if let Some(plan) = plan {
        drop(prepared);
        (prepared, _) = prepare(&program, input, Some(&plan)).await?;
    }
    let (store, instance) = prepared;
    let mut state = State { store, instance, blank, memory: Vec::new(), failure: None };
    let bare = Wizer::new().snapshot_component(&context, &mut state).await.map_err(failed)?;
    state.failure.map_or_else(|| with_memory(&bare, &state.memory), Err).map_err(failed)
}

async fn prepare(
    program: &Program,
    input: &[u8],
    plan: Option<&[u8]>,
) -> Result<((Store<RunState>, Instance), Option<Vec<u8>>), Failure> {
    let seam = Seam::new(
        Cursor::simulated(),
        [0; 32],
        Calling::default(),
        Reporter::default(),
        Account::unbounded(),
    );
    let state = RunState::new(seam, None, MAX_MEMORY, None);
    let meter = Meter::new(program, &state);
    let mut store = new_store(program, state, usize::MAX);
    let guest = async {
        let instance = program.linked.pre()?.instantiate_async(&mut store).await?;
        let index = program.export(INTERFACE, "prepare").ok_or_else(|| failed("it is not a runtime"))?;
        let prepared: Prepared =
            export(&mut store, instance, &index)?.call_async(&mut store, (input, plan)).await?;
        Ok((instance, prepared.0))
    };
    let limits = Limits { timeout: Some(PATIENCE), max_cpu: Some(Span::OFF), ..Limits::default() };
    let stopped = |failure: Failure| match failure.kind {
        FailureKind::Timeout => format!("importing the agent did not end within {PATIENCE}"),
        FailureKind::Memory => format!("importing the agent took over {MAX_MEMORY} of memory"),
        _ => format!("cannot import the agent: {failure}"),
    };
    let prepared = meter.run(&limits, pin!(guest)).await.and_then(|prepared| prepared.map_err(explain));
    let prepared = prepared.map_err(|stop| stopped(stop.into()));
    store.data_mut().seam.reporter.flush_output();
    let (instance, plan) = prepared
        .and_then(|(instance, plan)| Ok((instance, plan?)))
        .map_err(|message| Failure::new(FailureKind::Component, message))?;
    Ok(((store, instance), plan))
}

/// Reads a prepared instance for Wizer, whose trait has no way to fail.
struct State {
    store: Store<RunState>,
    instance: Instance,
    /// What Wizer is shown in place of `memory`.
    blank: Vec<u8>,
    memory: Vec<u8>,
    failure: Option<wasmtime::Error>,
}

impl State {
    async fn read<T: Lift + Default + 'static>(&mut self, interface: &str, name: &str) -> T {
        let (store, instance) = (&mut self.store, self.instance);
        let read = async {
            let interface = instance.get_export_index(&mut *store, None, interface);
            let index = instance.get_export_index(&mut *store, interface.as_ref(), name);
            let index = index.ok_or_else(|| format_err!("it has no accessor {name}"))?;
            instance.get_typed_func::<(), (T,)>(&mut *store, index)?.call_async(&mut *store, ()).await
        };
        read.await.map_err(|error| self.failure = Some(error)).unwrap_or_default().0
    }
}

impl ComponentInstanceState for State {
    async fn call_func_ret_list_u8(&mut self, interface: &str, name: &str, take: impl FnOnce(&[u8]) + Send) {
        // Wizer asks twice, and each reading grows the memory.
        if self.memory.is_empty() {
            self.memory = self.read(interface, name).await;
        }
        take(&self.blank);
    }

    async fn call_func_ret_s32(&mut self, interface: &str, name: &str) -> i32 {
        self.read(interface, name).await
    }

    async fn call_func_ret_s64(&mut self, interface: &str, name: &str) -> i64 {
        self.read(interface, name).await
    }

    async fn call_func_ret_f32(&mut self, interface: &str, name: &str) -> u32 {
        self.read::<f32>(interface, name).await.to_bits()
    }

    async fn call_func_ret_f64(&mut self, interface: &str, name: &str) -> u64 {
        self.read::<f64>(interface, name).await.to_bits()
    }
}
