//! The providers' own APIs.

use async_trait::async_trait;

use super::{BackendError, Generated, Generation, LlmBackend, PieceSink};
use crate::protocol::CallError;

/// Reads keys and endpoints from the runner's environment, and builds its client on first use.
#[derive(Default)]
pub(crate) struct Providers {}

#[async_trait]
impl LlmBackend for Providers {
    async fn generate(
        &self,
        generation: &Generation,
        _pieces: Option<PieceSink<'_>>,
    ) -> Result<Generated, BackendError> {
        Err(CallError::Unsupported(format!("this host has no adapter for {}", generation.model)).into())
    }
}
