//! What all the agents of a process share: the engine, the compile cache and the limits on their total load.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::cache::compiled::Cache;
use crate::cache::{CacheDir, default_cache_dir};
use crate::capacity::{Capacity, Held, Load, Permit};
use crate::runtime::compiler::Compiler;
use crate::runtime::engine;
use crate::{Failure, capability};

/// How to set up a [`Host`]. The default suits a process that makes a few runs and exits.
#[derive(Debug, Clone)]
pub struct HostOptions {
    /// Where compiled code is kept. Only the user should be able to write there. See [`CacheDir`].
    pub cache_dir: Option<PathBuf>,
    /// For a long-lived process: bounds admission, and takes instances from a pool.
    pub capacity: Option<Capacity>,
}

impl Default for HostOptions {
    fn default() -> Self {
        Self { cache_dir: default_cache_dir(), capacity: None }
    }
}

/// Loads agents. Clones share everything. It needs a Tokio runtime, of either flavour.
#[derive(Clone)]
pub struct Host(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub compiler: Compiler,
    /// Turns at the slow parts of loading.
    pub loading: Semaphore,
    capacity: Option<Capacity>,
    pub load: Load,
    pub capabilities: capability::Shared,
}

impl Host {
    /// Sets up the engine.
    pub fn new(options: HostOptions) -> Result<Self, Failure> {
        let engine = engine::build(options.capacity)?;
        let cache = options.cache_dir.map(CacheDir::new).transpose()?.map(|dir| Cache::new(dir, &engine));
        Ok(Self(Arc::new(Shared {
            compiler: Compiler::new(engine, cache),
            loading: Semaphore::new(engine::LOADS_AT_ONCE as usize),
            capacity: options.capacity,
            load: Load::new(options.capacity.map(engine::within_address_space)),
            capabilities: capability::Shared::default(),
        })))
    }

    /// What it was made with.
    pub fn capacity(&self) -> Option<Capacity> {
        self.0.capacity
    }

    /// As [`Agent::admit`](crate::Agent::admit), for a run whose agent is not known yet. It can use no agent's reserve.
    pub fn admit(&self) -> Result<Permit, Failure> {
        self.0.load.common.admit()
    }

    /// Counts bytes that outlive their run, such as a reply on its way out, if the total has room for them.
    pub fn hold(&self, bytes: usize) -> Option<Held> {
        self.0.load.hold(bytes)
    }

    /// How many runs are admitted now.
    pub fn active_runs(&self) -> u64 {
        self.0.load.active_runs()
    }

    /// The bytes that count toward [`Capacity::max_memory_total`] now.
    pub fn memory_in_use(&self) -> u64 {
        self.0.load.memory_in_use()
    }
}
