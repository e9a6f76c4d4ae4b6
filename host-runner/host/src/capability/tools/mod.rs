//! Tools: calling one, and listing those that are granted.

mod artifacts;
pub mod backend;
mod call;
mod callers;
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
use self::callers::ToolsByCaller;
use self::grants::{Source, ToolGrants};
pub(crate) use self::list::ToolList;
use crate::config::Config;
use crate::world::Metadata;

/// One agent's tools, for both calls and listings.
pub(crate) struct Toolbox {
    tools: Arc<ToolsByCaller>,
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
        let tools = ToolsByCaller::new(config, replacement, wrappers);
        Self { tools, grants: ToolGrants::new(metadata.clone(), config.clone(), source) }
    }
}
