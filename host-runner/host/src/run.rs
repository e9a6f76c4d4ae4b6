//! One fresh instance, from its store to its result, held to its limits.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use slab::Slab;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, ComponentType, Lift, Lower};
use wasmtime::{PoolConcurrencyLimitError, ResourceLimiter, Store, Trap, UpdateDeadline};

use crate::capacity::{Charge, Gauge, out_of_memory};
use crate::config::{Limits, Size, Span};
use crate::engine::{MAX_CORE_INSTANCES, MAX_TABLE_ELEMENTS};
use crate::policy::EnvPolicy;
use crate::program::Program;
use crate::protocol::{Context, Extras, Metadata};
use crate::seam::Seam;
use crate::text::cut;
use crate::{Failure, FailureKind, MAX_PAYLOAD, Outcome, Success, json};

/// What one call across the boundary may copy to the host. It is above every payload's own limit, so that
/// those give their better errors, and it stops lists whose entries all point at one huge string.
const MAX_COPY_BYTES: usize = 2 * MAX_PAYLOAD;
const MAX_METADATA_BYTES: usize = 1 << 20;
const MAX_HANDLES: usize = 30_000;

#[derive(ComponentType, Lift)]
#[component(variant)]
enum AgentResult {
    #[component(name = "ok")]
    Ok(String),
    #[component(name = "err")]
    Err(String),
}

/// All that the host keeps for one instance.
pub(crate) struct RunState {
    pub seam: Seam,
    pub extras: Extras,
    /// The deadline of each WASI pollable.
    pub deadlines: Slab<u64>,
    /// The rules that the run's variables came from, and the names that they withheld.
    env: Option<(Arc<EnvPolicy>, Vec<String>)>,
    memory: MemoryCap,
}

impl RunState {
    pub fn new(
        seam: Seam,
        env: Option<(Arc<EnvPolicy>, Vec<String>)>,
        limit: Size,
        worker_memory: &Arc<Gauge>,
    ) -> Self {
        let memory = MemoryCap { limit, used: 0, worker_share: worker_memory.charge(), has_started: false };
        Self { seam, extras: Extras::default(), deadlines: Slab::new(), env, memory }
    }

    pub fn note_missing_variable(&mut self, name: &str) {
        if let Some(advice) =
            self.env.as_ref().and_then(|(policy, withheld)| policy.advice_for_missing(name, withheld))
        {
            self.seam.reporter.warn_once(&advice);
        }
    }
}

struct MemoryCap {
    limit: Size,
    used: u64,
    worker_share: Charge,
    /// Whether the agent may have acted, so that the run can no longer be refused as busy.
    has_started: bool,
}

impl MemoryCap {
    /// Stops the run instead of failing the allocation, which guests report as an obscure crash.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes as u64);
        let stop = |message: String| Err(Failure::new(FailureKind::Memory, message).into());
        if self.used > self.limit.0 {
            return stop(format!("the agent needs more than {} of memory; raise --max-memory", self.limit));
        }
        match self.worker_share.grow(bytes) {
            Ok(()) => Ok(true),
            Err(_) if self.has_started => {
                stop("the worker ran out of memory; raise --max-memory-total".to_owned())
            }
            Err(_) => Err(out_of_memory().into()),
        }
    }
}

impl ResourceLimiter for MemoryCap {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            return Err(Failure::new(
                FailureKind::Memory,
                format!("the agent needs a table of over {MAX_TABLE_ELEMENTS} elements"),
            )
            .into());
        }
        self.grow(desired.saturating_sub(current) * size_of::<usize>())
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES as usize
    }
}

/// Calls the `execute` export.
pub(crate) async fn execute(
    program: &Program,
    state: RunState,
    limits: &Limits,
    prompt: &str,
    context: &Context,
) -> Outcome {
    let mut store = new_store(program, state, MAX_COPY_BYTES);
    let returned =
        within_limits(limits, call(program, &mut store, &program.execute, (prompt, context))).await;
    let RunState { seam, extras, .. } = store.into_data();
    seam.end(returned.and_then(|(result,)| merge(result, extras))).await
}

/// Calls the `metadata` export, and checks what it gives.
pub(crate) async fn metadata(program: &Program, state: RunState) -> Result<Metadata, String> {
    let limits = Limits { timeout: Some(Span(Duration::from_secs(10))), ..Limits::default() };
    let mut store = new_store(program, state, MAX_METADATA_BYTES);
    let returned = within_limits(&limits, call(program, &mut store, &program.metadata, ())).await;
    store.data_mut().seam.reporter.flush_output();
    let (metadata,): (Result<Metadata, String>,) = returned.map_err(|failure| match failure.kind {
        FailureKind::Timeout => "the agent took over 10s to start and give its metadata".to_owned(),
        _ => format!("the agent failed to give its metadata: {failure}"),
    })?;
    let metadata = metadata.map_err(|fault| cut(&fault, 16 << 10))?;
    metadata.check().map_err(|fault| format!("the agent's metadata is invalid: {fault}"))?;
    Ok(metadata)
}

fn new_store(program: &Program, state: RunState, max_copy_bytes: usize) -> Store<RunState> {
    let mut store = Store::new(program.pre.engine(), state);
    store.limiter(|state| &mut state.memory);
    store.set_hostcall_fuel(max_copy_bytes);
    store.set_max_component_handles(MAX_HANDLES);
    store.set_epoch_deadline(1);
    // Tokio's own yield lets timers and sockets be served before the guest goes on; a plain one does not.
    store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
    store
}

async fn call<P, R>(
    program: &Program,
    store: &mut Store<RunState>,
    export: &ComponentExportIndex,
    parameters: P,
) -> wasmtime::Result<R>
where
    P: ComponentNamedList + Lower,
    R: ComponentNamedList + Lift + 'static,
{
    let instance = program.pre.instantiate_async(&mut *store).await?;
    store.data_mut().memory.has_started = true;
    let mismatch = |error| {
        Failure::new(
            FailureKind::Component,
            format!("the agent's exports do not match the islet:agent world: {error:#}"),
        )
    };
    instance
        .get_typed_func::<P, R>(&mut *store, export)
        .map_err(mismatch)?
        .call_async(store, parameters)
        .await
}

/// A guest computes only while it is being polled, and the epoch ends each poll within a time slice.
async fn within_limits<R>(
    limits: &Limits,
    guest: impl Future<Output = wasmtime::Result<R>>,
) -> Result<R, Failure> {
    let (timeout, max_cpu) = (limits.timeout(), limits.max_cpu());
    let (mut guest, mut computed) = (pin!(guest), Duration::ZERO);
    let metered = poll_fn(|context| {
        let resumed = Instant::now();
        if let Poll::Ready(returned) = guest.as_mut().poll(context) {
            return Poll::Ready(returned.map_err(explain));
        }
        computed += resumed.elapsed();
        if computed > max_cpu.0 {
            return Poll::Ready(Err(Failure::new(
                FailureKind::Cpu,
                format!("the agent computed for over {max_cpu}; raise --max-cpu"),
            )));
        }
        Poll::Pending
    });
    let late =
        |_| Err(Failure::new(FailureKind::Timeout, format!("the run took over {timeout}; raise --timeout")));
    tokio::time::timeout(timeout.0, metered).await.unwrap_or_else(late)
}

fn explain(error: wasmtime::Error) -> Failure {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    }
    if error.is::<PoolConcurrencyLimitError>() {
        return Failure::new(FailureKind::Busy, "busy: the worker's instance pool is full");
    }
    tracing::debug!("{}", cut(&format!("{error:?}"), 16 << 10));
    let cause = cut(&error.root_cause().to_string(), 600);
    match error.downcast_ref::<Trap>() {
        Some(Trap::StackOverflow) => {
            Failure::new(FailureKind::Limit, "the agent overflowed its stack; look for endless recursion")
        }
        // Wasmtime has no type for these two.
        _ if cause.contains("hostcall") => {
            Failure::new(FailureKind::Limit, "the agent passed the host too much data at once")
        }
        _ if cause.contains("handle") && cause.contains("limit") => {
            Failure::new(FailureKind::Limit, format!("the agent holds over {MAX_HANDLES} handles"))
        }
        _ => Failure::new(FailureKind::Trap, format!("the agent crashed: {cause}")),
    }
}

fn merge(result: AgentResult, extras: Extras) -> Result<Success, Failure> {
    match result {
        AgentResult::Ok(data) if data.len() + extras.size() > MAX_PAYLOAD => {
            Err(Failure::new(FailureKind::Limit, "the agent's result is over the limit of 32 MiB"))
        }
        AgentResult::Ok(data) => match json::parse(data) {
            Ok(data) => Ok(Success { data, extras }),
            Err(fault) => Err(Failure::new(FailureKind::Trap, format!("the agent's result {fault}"))),
        },
        AgentResult::Err(message) => Err(Failure::new(FailureKind::Agent, cut(&message, 1 << 20))),
    }
}
