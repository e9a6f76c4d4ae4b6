//! Holds an instance's memories and tables to the run's limit, and counts what they hold toward its worker's total.

use std::sync::{Arc, LazyLock};

use wasmtime::{Module, ResourceLimiterAsync};

use super::engine::{MAX_TABLE_ELEMENTS, TABLES_FOR_EACH_SLOT};
use crate::capacity::{Account, Permit, Taken};
use crate::config::Size;
use crate::{Failure, FailureKind};

pub(super) struct MemoryCap {
    limit: Size,
    used: u64,
    taken: Taken,
    /// How much of the first memory counts only as it is touched.
    untouched: usize,
    /// The memories and tables that have been made, while the instance is.
    made: Option<(u64, u64)>,
    permit: Option<Permit>,
}

pub(super) fn system_is_full() -> Failure {
    Failure::new(FailureKind::Memory, "the system has no more memory for the agent; check `ulimit -v`")
}

/// How much of an interpreter's initial memory takes no room until it is touched, one page at a time.
pub(super) fn untouched_bytes(memory: &Module) -> usize {
    static HAS_HUGE_PAGES: LazyLock<bool> = LazyLock::new(|| {
        let setting = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        setting.is_ok_and(|setting| setting.contains("[always]"))
    });
    let (image, pages) = (memory.image_range(), memory.resources_required().max_initial_memory_size);
    let whole = usize::try_from(pages.unwrap_or(0) << 16).unwrap_or(0);
    // A huge page can back only what is not mapped from the image, and one touch fills it.
    if *HAS_HUGE_PAGES { whole.min(image.end.addr() - image.start.addr()) } else { whole }
}

/// How often this thread has touched a page that was not there yet.
#[cfg(target_os = "linux")]
fn page_faults() -> Option<usize> {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the pointer is valid for one `rusage`, which the call has filled in if it returns 0.
    #[allow(unsafe_code)]
    let usage = unsafe {
        (libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr()) == 0).then(|| usage.assume_init())
    }?;
    (usage.ru_minflt + usage.ru_majflt).try_into().ok()
}

#[cfg(not(target_os = "linux"))]
fn page_faults() -> Option<usize> {
    None
}

/// Counts the pages of an initial memory that a guest has touched. Other faults count too, so it errs upward.
pub(super) struct TouchedPages {
    left: usize,
    has_grown: bool,
    taken: Taken,
}

impl TouchedPages {
    pub fn new(untouched: usize, account: &Arc<Account>) -> Self {
        Self { left: untouched, has_grown: false, taken: account.nothing() }
    }

    pub fn during<T>(&mut self, work: impl FnOnce() -> T) -> T {
        if self.left == 0 {
            return work();
        }
        let (before, done) = (page_faults(), work());
        let faults = page_faults().zip(before).map(|(after, before)| after - before);
        let bytes = faults.map_or(self.left, |faults| self.left.min(faults * rustix::param::page_size()));
        self.left -= bytes;
        self.has_grown |= bytes > 0;
        self.taken.overdraw(bytes);
        done
    }

    /// Since this was last asked.
    pub fn has_grown(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
    }
}

impl MemoryCap {
    pub fn new(limit: Size, account: &Arc<Account>, permit: Option<Permit>) -> Self {
        Self { limit, used: 0, taken: account.nothing(), untouched: 0, made: Some((0, 0)), permit }
    }

    /// Leaves this much of the first memory to [`TouchedPages`].
    pub fn discount(&mut self, untouched: usize) {
        self.untouched = untouched;
    }

    pub fn note_instantiated(&mut self) {
        self.made = None;
    }

    pub fn take_permit(&mut self) -> Option<Permit> {
        self.permit.take()
    }

    /// An instance with several memories or many tables takes the place of several runs in the pool.
    fn count_new(&mut self, memories: u64, tables: u64) -> Result<(), Failure> {
        let (Some(made), Some(permit)) = (&mut self.made, &mut self.permit) else { return Ok(()) };
        *made = (made.0 + memories, made.1 + tables);
        permit.widen_to(made.0.max(made.1.div_ceil(TABLES_FOR_EACH_SLOT.into())))
    }

    /// Stops the run instead of failing the allocation, which guests report as an obscure crash.
    async fn grow(&mut self, bytes: usize, discount: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes as u64);
        if self.used > self.limit.0 {
            let message = format!("the agent needs more than {} of memory; raise --max-memory", self.limit);
            return Err(Failure::new(FailureKind::Memory, message).into());
        }
        self.taken.grow(bytes.saturating_sub(discount)).await;
        Ok(true)
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for MemoryCap {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        // Growth past the memory's own maximum fails, as WebAssembly specifies, and so costs nothing.
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.count_new((current == 0).into(), 0)?;
        let discount = std::mem::take(&mut self.untouched);
        self.grow(desired.saturating_sub(current), discount).await
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> wasmtime::Result<()> {
        Err(system_is_full().into())
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            let message = format!("the agent needs a table of over {MAX_TABLE_ELEMENTS} elements");
            return Err(Failure::new(FailureKind::Memory, message).into());
        }
        self.count_new(0, (current == 0).into())?;
        self.grow(desired.saturating_sub(current) * size_of::<usize>(), 0).await
    }
}
