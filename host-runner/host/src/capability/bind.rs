//! Making each capability from one agent's grants and backends.

use std::sync::Arc;

use super::http::Http;
use super::llm::{Llm, RateLimits};
use super::tools::{ToolCall, ToolList, Toolbox};
use super::{Backends, Capabilities};
use crate::config::Config;
use crate::world::Metadata;

/// What the capabilities of all of a host's agents share.
#[derive(Default)]
pub(crate) struct Shared {
    rate_limits: Arc<RateLimits>,
}

impl Capabilities {
    pub fn bind(metadata: &Arc<Metadata>, config: &Arc<Config>, backends: Backends, shared: &Shared) -> Self {
        let Backends { llm, http, tools, tool_wrappers } = backends;
        let toolbox = Arc::new(Toolbox::new(metadata, config, tools, &tool_wrappers));
        Self {
            llm: Llm::new(metadata, config, llm, shared.rate_limits.clone()),
            http: Http::new(metadata, config, http),
            tool: ToolCall::new(toolbox.clone()),
            tool_list: ToolList::new(toolbox),
            #[cfg(test)]
            scripted: Default::default(),
        }
    }
}
