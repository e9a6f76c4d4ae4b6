//! One fresh instance, from its store to its result, held to its limits.

use std::pin::pin;
use std::time::Duration;

use rustix::io::Errno;
use wasmtime::component::{
    ComponentExportIndex, ComponentNamedList, ComponentType, Instance, Lift, Lower, TypedFunc,
};
use wasmtime::{PoolConcurrencyLimitError, Store, Trap, UpdateDeadline};

use super::memory::system_is_full;
use super::metering::{Meter, Stop};
use super::program::Program;
use super::state::{RunState, check_result_size};
use crate::config::{Limits, McpServer, Span};
use crate::text::cut;
use crate::world::{Context, Extras, Metadata};
use crate::{Attempt, Failure, FailureKind, MAX_PAYLOAD, Success, json};

/// What one call across the boundary may copy to the host. It is above every payload's own limit, so that
/// those give their better errors, and it stops lists whose entries all point at one huge string.
const MAX_COPY_BYTES: usize = 2 * MAX_PAYLOAD;
const MAX_METADATA_BYTES: usize = 1 << 20;
const MAX_HANDLES: usize = 30_000;

type Execute<'a> = TypedFunc<(&'a str, &'a Context), (AgentResult,)>;

#[derive(ComponentType, Lift)]
#[component(variant)]
enum AgentResult {
    #[component(name = "ok")]
    Ok(String),
    #[component(name = "err")]
    Err(String),
}

/// Calls the `execute` export.
pub(crate) async fn execute(
    program: &Program,
    state: RunState,
    limits: &Limits,
    prompt: &str,
    context: &Context,
) -> Attempt {
    let (meter, mut has_started) = (Meter::new(program, &state), false);
    let mut store = new_store(program, state, MAX_COPY_BYTES);
    let guest = async {
        let instance = program.linked.pre()?.instantiate_async(&mut store).await?;
        has_started = true;
        store.data_mut().memory.note_instantiated();
        mount_source(program, &mut store, instance).await?;
        let execute: Execute<'_> = export(&mut store, instance, &program.execute)?;
        execute.call_async(&mut store, (prompt, context)).await
    };
    let returned = meter.run(limits, pin!(guest)).await.and_then(|returned| returned.map_err(explain));
    let RunState { seam, extras: (extras, _held), mut memory, .. } = store.into_data();
    let _permit = memory.take_permit();
    drop(memory);
    let result = match returned {
        Ok((result,)) => merge(result, extras),
        // Boxed, so that other runs do not carry room for it.
        Err(Stop::HandedBack) => return Box::pin(seam.hand_back()).await,
        // Busy invites the caller to send the request again, which is safe only if the agent did nothing.
        Err(Stop::Failed(failure))
            if failure.kind == FailureKind::Busy && (has_started || seam.has_made_calls()) =>
        {
            Err(Failure::worker_out_of_memory())
        }
        Err(stop) => Err(stop.into()),
    };
    seam.end(result).await
}

/// Calls the `metadata` export, and checks what it gives.
pub(crate) async fn metadata(program: &Program, state: RunState) -> Result<Metadata, String> {
    let limits = Limits { timeout: Some(Span(Duration::from_secs(10))), ..Limits::default() };
    let meter = Meter::new(program, &state);
    let mut store = new_store(program, state, MAX_METADATA_BYTES);
    let guest = async {
        let instance = program.linked.pre()?.instantiate_async(&mut store).await?;
        mount_source(program, &mut store, instance).await?;
        // So that it is the load which fails, and not every run.
        let _: Execute<'_> = export(&mut store, instance, &program.execute)?;
        export(&mut store, instance, &program.metadata)?.call_async(&mut store, ()).await
    };
    let returned = meter.run(&limits, pin!(guest)).await.and_then(|returned| returned.map_err(explain));
    store.data_mut().seam.reporter.flush_output();
    let (metadata,): (Result<Metadata, String>,) = returned.map_err(|stop| match stop {
        Stop::TooMuchData => "the agent's metadata is over the limit of 1 MiB".to_owned(),
        stop => match Failure::from(stop) {
            Failure { kind: FailureKind::Timeout, .. } => {
                "the agent took over 10s to start and give its metadata".to_owned()
            }
            Failure { kind: FailureKind::Component, message } => message,
            failure => format!("the agent failed to give its metadata: {failure}"),
        },
    })?;
    let metadata = metadata.map_err(|fault| cut(&fault, 16 << 10))?;
    metadata
        .check()
        .and_then(|()| metadata.mcp.iter().try_for_each(|server| McpServer::from_declared(server).map(drop)))
        .map_err(|fault| format!("the agent's metadata is invalid: {fault}"))?;
    Ok(metadata)
}

async fn mount_source(
    program: &Program,
    store: &mut Store<RunState>,
    instance: Instance,
) -> wasmtime::Result<()> {
    let Some((mount, source)) = &program.source else { return Ok(()) };
    // An engine times each call into it, and those readings must not use up the ones that a recording holds.
    store.data_mut().seam.hold_clock(true);
    // Boxed, so that other runs do not carry room for it.
    let mounted = Box::pin(export(store, instance, mount)?.call_async(&mut *store, (&**source,))).await;
    store.data_mut().seam.hold_clock(false);
    mounted
}

pub(super) fn new_store(program: &Program, mut state: RunState, max_copy_bytes: usize) -> Store<RunState> {
    state.memory.discount(program.linked.untouched);
    let mut store = Store::new(program.linked.component.engine(), state);
    store.limiter_async(|state| &mut state.memory);
    store.set_hostcall_fuel(max_copy_bytes);
    store.set_max_component_handles(MAX_HANDLES);
    store.set_epoch_deadline(1);
    // Tokio's own yield lets timers and sockets be served before the guest goes on; a plain one does not.
    store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
    store
}

pub(super) fn export<P: ComponentNamedList + Lower, R: ComponentNamedList + Lift>(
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

pub(super) fn explain(error: wasmtime::Error) -> Stop {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return Stop::Failed(failure.clone());
    }
    if error.is::<PoolConcurrencyLimitError>() {
        return Stop::Failed(Failure::new(FailureKind::Busy, "busy: the worker's instance pool is full"));
    }
    if error.downcast_ref::<Errno>() == Some(&Errno::NOMEM) {
        return Stop::Failed(system_is_full());
    }
    tracing::debug!("{}", cut(&format!("{error:?}"), 16 << 10));
    let cause = cut(&error.root_cause().to_string(), 600);
    Stop::Failed(match error.downcast_ref::<Trap>() {
        Some(Trap::StackOverflow) => {
            Failure::new(FailureKind::Limit, "the agent overflowed its stack; look for endless recursion")
        }
        // Wasmtime has no public type for these two.
        _ if cause.contains("hostcall") => return Stop::TooMuchData,
        _ if cause.contains("handle") && cause.contains("limit") => {
            Failure::new(FailureKind::Limit, format!("the agent holds over {MAX_HANDLES} handles"))
        }
        _ => Failure::new(FailureKind::Trap, format!("the agent crashed: {cause}")),
    })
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
