//! What the `islet` command's builders need of a host.

use std::path::Path;

use crate::runtime::program::{read_component, unloadable};
use crate::runtime::{image, snapshot};
use crate::{Failure, Host};

impl Host {
    /// The component that starts where `runtime` stands once it has prepared for `input`. The runtime must export
    /// `islet:dev/snapshot`, which is private to the `islet` command. It computes on the caller's thread.
    #[doc(hidden)]
    pub async fn snapshot(&self, runtime: &Path, name: &str, input: &[u8]) -> Result<Vec<u8>, Failure> {
        let _turn = self.0.loading.acquire().await;
        let (wasm, _) = read_component(runtime).map_err(|fault| unloadable(runtime, fault))?;
        snapshot::take(&self.0.compiler, &wasm, name, input).await
    }

    /// `component`, starting with `memory` in place of its own.
    #[doc(hidden)]
    pub fn with_memory(component: &[u8], memory: &[u8]) -> Result<Vec<u8>, Failure> {
        image::with_memory(component, memory).map_err(snapshot::failed)
    }
}
