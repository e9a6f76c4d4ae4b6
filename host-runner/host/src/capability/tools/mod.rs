//! Tools: calling one, and listing those that are granted.

mod artifacts;
pub mod backend;
mod call;
mod configured;
mod grants;
mod list;
mod mcp;
pub mod output;
pub(super) mod own;
pub mod types;

use std::sync::Arc;

use self::backend::{ToolBackend, ToolWrapper};
pub(crate) use self::call::ToolCall;
use self::configured::ConfiguredTools;
use self::grants::{Source, ToolGrants};
pub(crate) use self::list::ToolList;
use crate::config::Config;
use crate::world::Metadata;

/// One agent's tools, for both calls and listings.
pub(crate) struct Toolbox {
    backend: Arc<dyn ToolBackend>,
    grants: ToolGrants,
}

impl Toolbox {
    pub fn new(
        metadata: &Arc<Metadata>,
        config: &Arc<Config>,
        replacement: Option<Arc<dyn ToolBackend>>,
        wrappers: &[ToolWrapper],
    ) -> Self {
        let source = match &replacement {
            Some(_) => Source::Foreign,
            None if config.mcp.is_empty() && wrappers.is_empty() => Source::Nowhere,
            None => Source::Operator,
        };
        let innermost = replacement
            .unwrap_or_else(|| Arc::new(ConfiguredTools::new(&config.mcp, config.artifacts.clone())));
        let backend = wrappers.iter().fold(innermost, |inner, wrap| wrap(inner));
        Self { backend, grants: ToolGrants::new(metadata.clone(), config.clone(), source) }
    }
}
