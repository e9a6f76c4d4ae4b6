//! Settings of glibc's allocator. Other C libraries need none.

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

/// Once glibc has freed a buffer of tens of megabytes, as loading a component does, it keeps twice that for each thread.
/// Call it before any thread starts.
pub fn return_large_buffers() {
    // SAFETY: no other thread allocates yet.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    let _ = unsafe {
        (libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20), libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20))
    };
}

/// Compiling leaves holes all over the heap.
pub fn release_free_memory() {
    // SAFETY: it may be called at any time.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    let _ = unsafe { libc::malloc_trim(0) };
}
