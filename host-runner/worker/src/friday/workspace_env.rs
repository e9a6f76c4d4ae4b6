//! Keeps a workspace's variables from steering the host.
//!
//! The daemon lays them over its own environment, and only the request says which they are. Left there,
//! `ISLET_CACHE_DIR`, `XDG_CACHE_HOME` or `HOME` would choose where native code is loaded from, and
//! `SSL_CERT_FILE` who is trusted with secrets. The agent gets its variables from the request.

use std::collections::HashSet;
use std::env;

use islet_host::{RequestContext, RunRequest};

/// Removes them from this process. Call it before anything is loaded.
///
/// # Safety
///
/// No other thread may be in C code that reads the environment.
#[allow(unsafe_code)]
pub unsafe fn forget(request: &RunRequest) {
    let names: HashSet<&str> = request.context.iter().flat_map(RequestContext::env_names).collect();
    let is_removable = |name: &str| !name.is_empty() && !name.contains('=') && names.contains(name);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_removable)) {
        // SAFETY: the caller's promise.
        unsafe { env::remove_var(name) };
    }
}
