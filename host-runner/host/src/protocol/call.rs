//! The capabilities' requests and replies as one type each, which is how the journal sees them.

use serde::{Deserialize, Serialize};

use super::tools::ToolDefinition;
use super::{http, llm, size_of_texts, tools};
use crate::json;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Llm,
    Http,
    Tool,
    ToolList,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Llm(llm::Request),
    Http(http::Request),
    Tool(tools::Request),
    ToolList {},
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Llm(llm::Response),
    Http(http::Response),
    /// The tool's raw JSON.
    Tool(#[serde(with = "json::inline")] String),
    ToolList(Vec<ToolDefinition>),
}

impl Request {
    pub fn kind(&self) -> CallKind {
        match self {
            Self::Llm(_) => CallKind::Llm,
            Self::Http(_) => CallKind::Http,
            Self::Tool(_) => CallKind::Tool,
            Self::ToolList {} => CallKind::ToolList,
        }
    }

    /// Whether this is known to be safe to send twice. For a tool only its server can say.
    pub(crate) fn is_repeatable(&self) -> bool {
        match self {
            Self::Llm(_) | Self::ToolList {} => true,
            Self::Http(request) => request.is_repeatable(),
            Self::Tool(_) => false,
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Llm(request) => request.size(),
            Self::Http(request) => request.size(),
            Self::Tool(request) => request.name.len() + request.arguments.len(),
            Self::ToolList {} => 0,
        }
    }

    /// The memory of the JSON that the host keeps parsed, which can be a hundred times that of its text.
    pub(crate) fn size_of_trees(&self) -> usize {
        let tree = |text: &Option<String>| text.as_deref().map_or(0, json::size_as_tree);
        match self {
            // A schema is also copied for the provider and for the check.
            Self::Llm(request) => 3 * tree(&request.output_schema) + tree(&request.provider_options),
            Self::Tool(request) => json::size_as_tree(&request.arguments),
            Self::Http(_) | Self::ToolList {} => 0,
        }
    }
}

impl Reply {
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Llm(response) => response.message.size() + size_of_texts(&response.object),
            Self::Http(response) => response.size(),
            Self::Tool(raw) => raw.len(),
            Self::ToolList(tools) => size_of_texts(tools.iter().flat_map(ToolDefinition::texts)),
        }
    }
}
