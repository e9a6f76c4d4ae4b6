//! A component with its imports, which gives up its memory's pages while nobody runs it.
//!
//! Runs of an interpreter leave megabytes mapped, in its initial memory and in the pool's slots. Wasmtime frees those
//! only with the module that holds that memory. So a worker drops the module of an idle agent, and maps it again from
//! its file for the next run.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::component::{Component, InstancePre};

use super::compiler::Code;
use super::link::link;
use super::memory::untouched_bytes;
use super::state::RunState;
use crate::cache::compiled::CodeFile;

/// An agent is idle once a whole period of this length has seen no run start. Waking it takes a few milliseconds.
const IDLE_PERIOD: Duration = Duration::from_secs(2);

pub(crate) struct Linked {
    /// While this lives, other agents with the same code share it.
    pub component: Arc<Component>,
    /// See [`untouched_bytes`].
    pub untouched: usize,
    state: State,
}

enum State {
    Resident { pre: InstancePre<RunState>, memory_file: Option<CodeFile> },
    OnDemand(Arc<OnDemand>),
}

struct OnDemand {
    memory_file: CodeFile,
    pre: Mutex<Option<InstancePre<RunState>>>,
    was_used: AtomicBool,
}

impl Linked {
    /// The error says why the component cannot run here, and what to do.
    pub fn new(Code { component, memory }: Code) -> Result<Self, String> {
        let (memory, memory_file) = memory.unzip();
        let pre = link(&component, memory.as_ref())?;
        let untouched = memory.as_ref().map_or(0, untouched_bytes);
        Ok(Self { component, untouched, state: State::Resident { pre, memory_file: memory_file.flatten() } })
    }

    /// From now on, it holds its memory only while it is in use.
    pub fn on_demand(self) -> Self {
        let State::Resident { memory_file: Some(memory_file), .. } = self.state else { return self };
        let idle = OnDemand { memory_file, pre: Mutex::default(), was_used: AtomicBool::default() };
        Self { state: State::OnDemand(Arc::new(idle)), ..self }
    }

    /// What one run instantiates.
    pub fn pre(&self) -> wasmtime::Result<Cow<'_, InstancePre<RunState>>> {
        let state = match &self.state {
            State::Resident { pre, .. } => return Ok(Cow::Borrowed(pre)),
            State::OnDemand(state) => state,
        };
        let mut slot = state.pre.lock();
        state.was_used.store(true, Ordering::Relaxed);
        if let Some(pre) = &*slot {
            return Ok(Cow::Owned(pre.clone()));
        }
        let memory = state.memory_file.map(self.component.engine())?;
        let pre = link(&self.component, Some(&memory)).map_err(wasmtime::Error::msg)?;
        tokio::spawn(state.clone().release_when_idle());
        Ok(Cow::Owned(slot.insert(pre).clone()))
    }
}

impl OnDemand {
    /// A run in progress keeps the module alive by itself.
    async fn release_when_idle(self: Arc<Self>) {
        while self.was_used.swap(false, Ordering::Relaxed) {
            tokio::time::sleep(IDLE_PERIOD).await;
        }
        let released = self.pre.lock().take();
        drop(released);
    }
}
