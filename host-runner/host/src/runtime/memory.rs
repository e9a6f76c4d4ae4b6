//! Holds an instance's memories and tables to the run's limit, and to what its worker has left.

use std::sync::Arc;

use wasmtime::ResourceLimiter;

use super::engine::MAX_TABLE_ELEMENTS;
use crate::capacity::{Charge, Gauge, out_of_memory};
use crate::config::Size;
use crate::{Failure, FailureKind};

pub(super) struct MemoryCap {
    limit: Size,
    used: u64,
    pub worker_share: Charge,
}

pub(super) fn system_is_full() -> Failure {
    Failure::new(FailureKind::Memory, "the system has no more memory for the agent; check `ulimit -v`")
}

impl MemoryCap {
    pub fn new(limit: Size, worker_memory: &Arc<Gauge>) -> Self {
        Self { limit, used: 0, worker_share: worker_memory.charge() }
    }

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
