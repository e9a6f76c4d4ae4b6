//! The one place where Wasmtime is set up.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::config::Size;
use crate::{Capacity, Failure, FailureKind};

/// How long a computing guest keeps its thread before other runs get a turn.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(4);
/// Interpreters recurse deeply: CPython needs this for its default limit of 1,000 frames.
const GUEST_STACK: usize = 2 << 20;
/// Host functions run on top of the guest's stack.
const HOST_STACK: usize = 1 << 20;

/// What one component may have, with a pool or without, so that it behaves alike on every front.
pub(crate) const MAX_MEMORIES: u32 = 4;
pub(crate) const MAX_TABLES: u32 = 16;
pub(crate) const MAX_TABLE_ELEMENTS: usize = 200_000;
pub(crate) const MAX_INSTANCES: u32 = 500;

/// Each toolchain's components have one memory and up to this many tables.
pub(crate) const TABLES_FOR_EACH_SLOT: u32 = 4;

/// Each holds a whole component in memory, or an instance.
pub(crate) const LOADS_AT_ONCE: u32 = 4;

/// Slots beyond `max_runs`, so that a full worker can still load components.
const SPARE_SLOTS: u32 = 2 * LOADS_AT_ONCE;

/// What a memory can grow by without moving, where address space is limited.
const ROOM_TO_GROW: u64 = 16 << 20;

/// Under `ulimit -v`, runs get only part of the address space, since the host aborts if it cannot allocate.
pub(crate) fn within_address_space(wanted: Capacity) -> Capacity {
    let Some(limit) = getrlimit(Resource::As).current else { return wanted };
    let (share, for_each_run) = (limit / 4, ROOM_TO_GROW + (GUEST_STACK + HOST_STACK) as u64);
    let max_runs = wanted.max_runs.min((share / for_each_run).try_into().unwrap_or(u32::MAX).max(1));
    let max_memory_total = Size(wanted.max_memory_total.0.min(share));
    if (max_runs, max_memory_total) != (wanted.max_runs, wanted.max_memory_total) {
        tracing::warn!(
            "ulimit -v leaves room for {max_runs} runs at once and {max_memory_total} for them all"
        );
    }
    Capacity { max_runs, max_memory_total }
}

/// With a capacity, instances come from a pool, which is quicker for each run and slower to start.
pub(crate) fn build(capacity: Option<Capacity>) -> Result<Engine, Failure> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(GUEST_STACK)
        .async_stack_size(GUEST_STACK + HOST_STACK)
        // Registering unwind tables is most of the cost of loading a large component, and only native debuggers use them.
        .native_unwind_info(false)
        .generate_address_map(false)
        // Keeps an interpreter's snapshot copy-on-write, however sparse it is.
        .memory_guaranteed_dense_image_size(256 << 20)
        .wasm_memory64(false);

    // Each memory normally reserves 4 GiB of address space to do without bounds checks.
    let address_space_is_limited = getrlimit(Resource::As).current.is_some();
    if address_space_is_limited {
        config.memory_reservation(0).memory_reservation_for_growth(ROOM_TO_GROW).memory_guard_size(64 << 10);
    }
    let pooled = capacity.filter(|_| !address_space_is_limited).and_then(|capacity| {
        let pooled = Engine::new(
            config.clone().allocation_strategy(InstanceAllocationStrategy::Pooling(pool(capacity))),
        );
        pooled
            .inspect_err(|error| {
                tracing::warn!("no room for an instance pool, so runs start more slowly: {error:#}")
            })
            .ok()
    });
    let unusable = |error: &dyn std::fmt::Display| {
        Failure::new(FailureKind::Host, format!("cannot start Wasmtime: {error:#}"))
    };
    let engine = pooled.map_or_else(|| Engine::new(&config), Ok).map_err(|error| unusable(&error))?;
    start_ticking(&engine).map_err(|error| unusable(&error))?;
    Ok(engine)
}

fn pool(capacity: Capacity) -> PoolingAllocationConfig {
    let slots = capacity.max_runs.saturating_add(SPARE_SLOTS);
    // With a scan, only dirty pages are reset. Without one, all that stays resident is rewritten after each run.
    let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 4 << 20 } else { 64 << 10 };
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        .total_memories(slots)
        .total_tables(slots.saturating_mul(TABLES_FOR_EACH_SLOT))
        .total_core_instances(slots.saturating_mul(MAX_INSTANCES + 1))
        .max_memories_per_module(MAX_MEMORIES)
        .max_tables_per_module(MAX_TABLES)
        .table_elements(MAX_TABLE_ELEMENTS)
        // These two are only checked, not reserved.
        .max_core_instance_size(16 << 20)
        .max_component_instance_size(64 << 20)
        .linear_memory_keep_resident(resident)
        // An interpreter's table fits. More would let a guest that grows one leave megabytes in every slot.
        .table_keep_resident(resident.min(128 << 10))
        .pagemap_scan(Enabled::Auto);
    pool
}

/// A thread, because a guest that spins on a single-threaded runtime would never let a task tick.
fn start_ticking(engine: &Engine) -> std::io::Result<()> {
    let engine = engine.weak();
    let tick = move || {
        while let Some(engine) = engine.upgrade() {
            engine.increment_epoch();
            drop(engine);
            std::thread::sleep(TIME_SLICE);
        }
    };
    std::thread::Builder::new().name("islet-epoch".to_owned()).stack_size(256 << 10).spawn(tick).map(drop)
}
