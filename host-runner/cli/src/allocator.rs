//! Two settings of glibc's allocator. Other C libraries need neither.

/// Glibc reserves 64 MiB for each thread that allocates, which under `ulimit -v` would leave nothing for guests.
/// Call it before any thread starts.
pub fn spare_address_space() {
    #[cfg(target_env = "gnu")]
    if rustix::process::getrlimit(rustix::process::Resource::As).current.is_some() {
        // SAFETY: no other thread exists yet.
        #[allow(unsafe_code)]
        let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Loading a component frees buffers of tens of megabytes, which glibc would keep for good.
pub fn release_free_memory() {
    // SAFETY: it may be called at any time.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    let _ = unsafe { libc::malloc_trim(0) };
}
