//! What a worker needs of an agent to keep its jobs on a broker: its code, and what of a request may be stored.

use std::os::unix::fs::FileExt;

use super::{Agent, LoadOptions};
use crate::cache::compiled::digest_of;
use crate::runtime::program::{MAX_COMPONENT_BYTES, Program};
use crate::{Failure, FailureKind, RunRequest, StorageRules};

impl Agent {
    /// The bytes of the component, for an agent of a host that has a capacity. It blocks while it reads them.
    pub fn read_component(&self) -> Result<Vec<u8>, Failure> {
        let read = || {
            let file = self.0.file.as_ref()?;
            let mut wasm = vec![0; file.metadata().ok()?.len().min(MAX_COMPONENT_BYTES) as usize];
            file.read_exact_at(&mut wasm, 0).ok()?;
            (digest_of(&wasm) == self.digest()).then_some(wasm)
        };
        let message = "the component's file has been written over since it was loaded";
        read().ok_or_else(|| Failure::new(FailureKind::Component, message))
    }

    /// Loads another version of this agent, with this one's grants and backends. `wasm` must have that `digest`.
    pub async fn other_version(&self, wasm: Vec<u8>, digest: &str) -> Result<Self, Failure> {
        let (host, id, wanted) = (self.0.host.clone(), self.metadata().id.clone(), digest.to_owned());
        let unusable = |fault: String| {
            Failure::new(FailureKind::Component, format!("cannot load version {digest:.12} of {id}: {fault}"))
        };
        let compiled = {
            let (_turn, name) = (self.0.host.0.loading.acquire().await, id.clone());
            let compile = move || match digest_of(&wasm) == wanted {
                true => Program::from_bytes(&host.0.compiler, &wasm, wanted, &name, None),
                false => Err("its bytes do not have that SHA-256".to_owned()),
            };
            tokio::task::spawn_blocking(compile).await.unwrap_or_else(|error| Err(error.to_string()))
        };
        let options = LoadOptions {
            config: self.config().clone(),
            backends: self.0.backends.clone(),
            shared_env: self.0.shared_env,
            ..LoadOptions::default()
        };
        let other = self.0.host.bind(compiled.map_err(unusable)?, options, None).await?;
        if other.metadata().id == id { Ok(other) } else { Err(unusable("it is another agent".to_owned())) }
    }

    /// Which of a request's variables are worth storing for this agent. They hold names, and no value.
    pub fn storage_rules(&self) -> StorageRules {
        self.0.env.storage_rules()
    }

    /// Takes the values of the agent's secrets out of a request, and says whether it held any.
    pub fn scrub_request(&self, request: &mut RunRequest) -> Result<bool, Failure> {
        request.scrub(self.0.secrets.scrubber())
    }
}
