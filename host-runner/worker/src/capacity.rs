//! How much a worker takes on at once.

use islet_host::config::Size;
use islet_host::{Capacity, Failure, FailureKind};
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// A [`Capacity`] whose defaults suit a worker that has the machine to itself.
#[derive(Debug, Clone, Copy)]
pub struct CapacityOptions {
    /// Runs at once. More are refused as busy.
    pub max_runs: u32,
    /// Memory for all runs together. `None` is three quarters of the machine's or the cgroup's.
    pub max_memory_total: Option<Size>,
}

impl Default for CapacityOptions {
    fn default() -> Self {
        Self { max_runs: 1000, max_memory_total: None }
    }
}

impl CapacityOptions {
    /// The capacity on this machine.
    pub fn resolve(self) -> Result<Capacity, Failure> {
        let unknown = "cannot tell how much memory there is; pass --max-memory-total";
        let max_memory_total = self.max_memory_total.or_else(most_of_the_memory);
        let max_memory_total = max_memory_total.ok_or_else(|| Failure::new(FailureKind::Config, unknown))?;
        Ok(Capacity { max_runs: self.max_runs, max_memory_total })
    }
}

/// The rest is for compiled code, connections and MCP servers.
fn most_of_the_memory() -> Option<Size> {
    let (mut system, us) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[us]), false, ProcessRefreshKind::nothing());
    let cgroup = system.process(us).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    let total = cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory).min(system.total_memory());
    (total > 0).then_some(Size(total / 4 * 3))
}
