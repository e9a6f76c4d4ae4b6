//! Which tools an agent may call, and what to tell an operator who has granted too few.

use std::sync::Arc;

use super::backend::ARTIFACT_TOOLS;
use crate::config::{Config, McpServer};
use crate::grants::{Ask, Globs, flag_value, shell_word, unmatched};
use crate::text::brief;
use crate::world::{CallError, Metadata};

/// Where tools come from, besides an artifacts folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Nowhere,
    /// MCP servers that the operator chose, or an embedder's own tools.
    Operator,
    /// A platform such as Friday, which offers whatever it has.
    Foreign,
}

pub(super) struct ToolGrants {
    metadata: Arc<Metadata>,
    config: Arc<Config>,
    source: Source,
    /// `None` grants all, which is so only for tools that the operator chose.
    named: Option<Globs>,
}

impl ToolGrants {
    pub fn new(metadata: Arc<Metadata>, config: Arc<Config>, source: Source) -> Self {
        let are_chosen =
            source == Source::Operator || (source == Source::Nowhere && config.artifacts.is_some());
        let artifact_tools =
            config.artifacts.iter().flat_map(|_| ARTIFACT_TOOLS).map(|name| -> &str { name });
        let named = (!are_chosen || !config.allow.tools.is_empty())
            .then(|| Globs::new(config.allow.tools.iter().map(String::as_str).chain(artifact_tools)));
        Self { metadata, config, source, named }
    }

    pub fn is_empty(&self) -> bool {
        self.named.as_ref().is_some_and(Globs::is_empty)
    }

    pub fn includes(&self, name: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.matches(name))
    }

    fn ungranted_server(&self) -> Option<&str> {
        let mut declared = self.metadata.mcp.iter().map(|server| server.id.as_str());
        declared.find(|&id| !self.config.mcp.contains_key(id))
    }

    /// A refusal names the flag that suits where tools come from.
    pub fn check(&self, name: &str) -> Result<(), CallError> {
        if self.includes(name) {
            return Ok(());
        }
        let fix = match self.ungranted_server() {
            _ if self.source != Source::Nowhere => format!("add --allow-tool {}", flag_value(name)),
            _ if ARTIFACT_TOOLS.contains(&name) => "add --artifacts DIR".to_owned(),
            Some(id) => format!("add --allow-mcp {id}"),
            None => format!(
                "add its server as [mcp.ID] in islet.toml or, under Friday, --allow-tool {}",
                flag_value(name)
            ),
        };
        Err(CallError::Denied(format!("tool {:?} is not granted; {fix}", brief(name))))
    }

    pub fn asks(&self) -> Vec<Ask> {
        let tools = self.metadata.tools.iter().map(|tool| {
            let (flag, granted) = if ARTIFACT_TOOLS.contains(&tool.as_str()) && self.source != Source::Foreign
            {
                ("--artifacts DIR".to_owned(), self.config.artifacts.is_some())
            } else {
                (format!("--allow-tool {}", shell_word(tool)), self.includes(tool))
            };
            Ask { what: format!("tool {}", brief(tool)), flag, granted }
        });
        let servers = self.metadata.mcp.iter().map(|declared| {
            let command = McpServer::from_declared(declared).map_or_else(|fault| fault, |it| it.to_string());
            let (id, granted) = (&declared.id, self.config.mcp.contains_key(&declared.id));
            Ask { what: format!("MCP server {id}: {command}"), flag: format!("--allow-mcp {id}"), granted }
        });
        tools.chain(servers).collect()
    }

    pub fn idle(&self) -> Vec<String> {
        if self.source != Source::Nowhere {
            return Vec::new();
        }
        unmatched(&self.config.allow.tools, self.config.artifacts.iter().flat_map(|_| ARTIFACT_TOOLS))
            .map(|pattern| format!("--allow-tool {pattern} matches no tool, since no MCP server is granted"))
            .collect()
    }

    /// A short list is not an error, so only the log can tell the operator why it is short.
    pub fn explain_listing<'a>(&self, on_offer: impl Iterator<Item = &'a str> + Clone) {
        let agent = &self.metadata.id;
        for pattern in unmatched(&self.config.allow.tools, on_offer) {
            tracing::warn!(agent, "--allow-tool {pattern} matches no tool");
        }
        if let Some(id) = self.ungranted_server() {
            tracing::warn!(agent, "the agent lists tools without its MCP server {id}; add --allow-mcp {id}");
        } else if self.is_empty() {
            tracing::warn!(
                agent,
                "the agent lists tools and has none; grant them with [mcp.ID], --artifacts or --allow-tool"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(toml: &str, source: Source) -> ToolGrants {
        ToolGrants::new(Arc::default(), Arc::new(toml::from_str(toml).unwrap()), source)
    }

    #[test]
    fn only_the_operators_own_servers_need_no_tool_names() {
        assert!(!grants("", Source::Nowhere).includes("bash"));
        assert!(grants("mcp.a.command = 'x'", Source::Operator).includes("bash"));
        assert!(!grants("mcp.a.command = 'x'", Source::Foreign).includes("bash"));
        let narrowed =
            grants("artifacts = 'a'\nmcp.a.command = 'x'\nallow.tools = ['get_*']", Source::Operator);
        assert_eq!(
            ["get_time", "create_artifact", "bash"].map(|name| narrowed.includes(name)),
            [true, true, false]
        );
    }
}
