//! One fresh instance, from its store to its result, held to its limits.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use slab::Slab;
use wasmtime::component::{
    ComponentExportIndex, ComponentNamedList, ComponentType, Instance, Lift, Lower, TypedFunc,
};
use wasmtime::{PoolConcurrencyLimitError, ResourceLimiter, Store, Trap, UpdateDeadline};

use crate::capacity::{Charge, Gauge, out_of_memory};
use crate::config::{Limits, Size, Span};
use crate::cpu::CpuMeter;
use crate::engine::{MAX_TABLE_ELEMENTS, TIME_SLICE};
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
const TOO_MUCH_DATA: &str = "the agent passed the host over 64 MiB at once";

type Execute<'a> = TypedFunc<(&'a str, &'a Context), (AgentResult,)>;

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
    extras: (Extras, Option<Charge>),
    /// The deadline of each WASI pollable.
    pub deadlines: Slab<u64>,
    /// The rules that the run's variables came from, and the names that they withheld.
    env: Option<(Arc<EnvPolicy>, Vec<String>)>,
    memory: MemoryCap,
    paused: Instant,
}

impl RunState {
    pub fn new(
        seam: Seam,
        env: Option<(Arc<EnvPolicy>, Vec<String>)>,
        limit: Size,
        worker_memory: &Arc<Gauge>,
    ) -> Self {
        let memory = MemoryCap { limit, used: 0, worker_share: worker_memory.charge() };
        Self { seam, extras: Default::default(), deadlines: Slab::new(), env, memory, paused: Instant::now() }
    }

    /// For imports whose cost grows with their arguments. The epoch interrupts only loops and the guest's own
    /// functions, so a long row of calls to one would keep the thread, past every limit.
    pub async fn pace(&mut self) {
        if self.paused.elapsed() > TIME_SLICE {
            tokio::task::yield_now().await;
            self.paused = Instant::now();
        }
    }

    pub fn set_extras(&mut self, extras: Extras) -> Result<(), Failure> {
        self.extras = Default::default();
        let (size, mut held) = (extras.size(), self.memory.worker_share.sibling());
        check_result_size(size)?;
        held.grow(size).map_err(|_| Failure::worker_out_of_memory())?;
        self.extras = (extras, Some(held));
        Ok(())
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
}

fn system_is_full() -> Failure {
    Failure::new(FailureKind::Memory, "the system has no more memory for the agent; check `ulimit -v`")
}

impl MemoryCap {
    /// Stops the run instead of failing the allocation, which guests report as an obscure crash.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes as u64);
        if self.used > self.limit.0 {
            let message = format!("the agent needs more than {} of memory; raise --max-memory", self.limit);
            return Err(Failure::new(FailureKind::Memory, message).into());
        }
        self.worker_share.grow(bytes).map_err(|_| out_of_memory())?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryCap {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // Growth past the memory's own maximum fails, as WebAssembly specifies, and so costs nothing.
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow(desired.saturating_sub(current))
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> wasmtime::Result<()> {
        Err(system_is_full().into())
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
}

/// Calls the `execute` export.
pub(crate) async fn execute(
    program: &Program,
    state: RunState,
    limits: &Limits,
    prompt: &str,
    context: &Context,
) -> Outcome {
    let (cpu, mut has_started) = (state.seam.cpu(), false);
    let mut store = new_store(program, state, MAX_COPY_BYTES);
    let guest = async {
        let instance = program.pre.instantiate_async(&mut store).await?;
        has_started = true;
        let execute: Execute<'_> = export(&mut store, instance, &program.execute)?;
        execute.call_async(&mut store, (prompt, context)).await
    };
    let returned = within_limits(limits, &cpu, pin!(guest)).await;
    let RunState { seam, extras: (extras, _held), .. } = store.into_data();
    let result = match returned {
        Ok((result,)) => merge(result, extras),
        // Busy invites the caller to send the request again, which is safe only if the agent did nothing.
        Err(failure) if failure.kind == FailureKind::Busy && (has_started || seam.has_made_calls()) => {
            Err(Failure::worker_out_of_memory())
        }
        Err(failure) => Err(failure),
    };
    seam.end(result).await
}

/// Calls the `metadata` export, and checks what it gives.
pub(crate) async fn metadata(program: &Program, state: RunState) -> Result<Metadata, String> {
    let limits = Limits { timeout: Some(Span(Duration::from_secs(10))), ..Limits::default() };
    let cpu = state.seam.cpu();
    let mut store = new_store(program, state, MAX_METADATA_BYTES);
    let guest = async {
        let instance = program.pre.instantiate_async(&mut store).await?;
        // So that it is the load which fails, and not every run.
        let _: Execute<'_> = export(&mut store, instance, &program.execute)?;
        export(&mut store, instance, &program.metadata)?.call_async(&mut store, ()).await
    };
    let returned = within_limits(&limits, &cpu, pin!(guest)).await;
    store.data_mut().seam.reporter.flush_output();
    let (metadata,): (Result<Metadata, String>,) = returned.map_err(|failure| match failure.kind {
        FailureKind::Timeout => "the agent took over 10s to start and give its metadata".to_owned(),
        FailureKind::Component => failure.message,
        _ if failure.message == TOO_MUCH_DATA => "the agent's metadata is over the limit of 1 MiB".to_owned(),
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

fn export<P: ComponentNamedList + Lower, R: ComponentNamedList + Lift>(
    store: &mut Store<RunState>,
    instance: Instance,
    index: &ComponentExportIndex,
) -> Result<TypedFunc<P, R>, Failure> {
    instance.get_typed_func(store, index).map_err(|error| {
        let cause = cut(&format!("{error:#}"), 600);
        let message = format!(
            "the agent's exports do not match the islet:agent world: {cause}; rebuild it with this release's SDK"
        );
        Failure::new(FailureKind::Component, message)
    })
}

/// A guest computes only while it is being polled, and the epoch ends each poll within a time slice.
async fn within_limits<R>(
    limits: &Limits,
    cpu: &CpuMeter,
    mut guest: Pin<&mut impl Future<Output = wasmtime::Result<R>>>,
) -> Result<R, Failure> {
    let (timeout, max_cpu) = (limits.timeout(), limits.max_cpu());
    let metered = poll_fn(|context| {
        if let Poll::Ready(returned) = cpu.time(|| guest.as_mut().poll(context)) {
            return Poll::Ready(returned.map_err(explain));
        }
        if cpu.spent() > max_cpu.0 {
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
    if error.downcast_ref::<Errno>() == Some(&Errno::NOMEM) {
        return system_is_full();
    }
    tracing::debug!("{}", cut(&format!("{error:?}"), 16 << 10));
    let cause = cut(&error.root_cause().to_string(), 600);
    match error.downcast_ref::<Trap>() {
        Some(Trap::StackOverflow) => {
            Failure::new(FailureKind::Limit, "the agent overflowed its stack; look for endless recursion")
        }
        // Wasmtime has no type for these two.
        _ if cause.contains("hostcall") => Failure::new(FailureKind::Limit, TOO_MUCH_DATA),
        _ if cause.contains("handle") && cause.contains("limit") => {
            Failure::new(FailureKind::Limit, format!("the agent holds over {MAX_HANDLES} handles"))
        }
        _ => Failure::new(FailureKind::Trap, format!("the agent crashed: {cause}")),
    }
}

fn check_result_size(bytes: usize) -> Result<(), Failure> {
    if bytes > MAX_PAYLOAD {
        return Err(Failure::new(FailureKind::Limit, "the agent's result is over the limit of 32 MiB"));
    }
    Ok(())
}

fn merge(result: AgentResult, extras: Extras) -> Result<Success, Failure> {
    match result {
        AgentResult::Ok(data) => {
            check_result_size(data.len() + extras.size())?;
            let malformed = |fault| Failure::new(FailureKind::Trap, format!("the agent's result {fault}"));
            Ok(Success { data: json::parse(data).map_err(malformed)?, extras })
        }
        AgentResult::Err(message) => Err(Failure::new(FailureKind::Agent, cut(&message, 1 << 20))),
    }
}
