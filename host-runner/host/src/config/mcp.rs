//! MCP servers as an operator configures them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The value in a server's `env` that stands for the runner's variable of the same name.
pub const FROM_ENVIRONMENT: &str = "from_environment";

/// An `[mcp.ID]` table: a command to start, or a URL to connect to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct McpServer {
    /// A program that speaks MCP on stdio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Its arguments. `${HOME}` and `${FRIDAY_HOME}` expand.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Where the program starts. A config file sets its own folder; otherwise it is the runner's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// A streamable HTTP endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The variable, from `env` or else the runner's, that holds the endpoint's bearer token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_env: Option<String>,
    /// Only these of its tools, by exact name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_tools: Option<Vec<String>>,
    /// None of these tools, by exact name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except_tools: Vec<String>,
    /// One connection for all callers, in place of one for each workspace and user.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// The child's environment besides `PATH` and `HOME`. See [`FROM_ENVIRONMENT`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Under Friday, the stored credentials that take the place of these variables.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub friday_links: BTreeMap<String, FridayLink>,
}

/// A credential that Friday stores, by its `id`, its `provider` or both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FridayLink {
    /// Which field of the credential.
    pub key: String,
    /// One credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The service whose credential it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
}

impl McpServer {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        if self.friday_links.values().any(|link| link.id.is_none() && link.provider.is_none()) {
            return Err("a stored credential needs an id or a provider");
        }
        match (&self.command, &self.url) {
            (Some(_), None) if self.token_env.is_some() => Err("token-env goes with url, not command"),
            (Some(_), None) => Ok(()),
            (None, Some(_)) if !self.args.is_empty() => Err("args go with command, not url"),
            (None, Some(url))
                if url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) =>
            {
                Ok(())
            }
            (None, Some(_)) => Err("url must start with http:// or https://"),
            _ => Err("give either command or url"),
        }
    }

    /// Whether the server's own filter keeps this tool.
    pub fn offers(&self, tool: &str) -> bool {
        let named = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.only_tools.as_ref().is_none_or(named) && !named(&self.except_tools)
    }
}

/// All that an operator agrees to by granting the server. Literal values show, since they can steer a program.
impl fmt::Display for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let variables = self.env.iter().map(|(name, value)| match value.as_str() {
            FROM_ENVIRONMENT => format!("{}=${}", name.escape_debug(), name.escape_debug()),
            _ => format!("{}={value:?}", name.escape_debug()),
        });
        let words = self.command.iter().chain(&self.args).chain(&self.url).map(|word| {
            let plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@=".contains(&byte));
            if plain && !word.is_empty() { word.clone() } else { format!("{word:?}") }
        });
        let token =
            self.token_env.iter().map(|name| format!("(sending ${} as its token)", name.escape_debug()));
        let links = self.friday_links.iter().map(|(name, FridayLink { key, id, provider })| {
            let owner = provider.iter().chain(id).map(|part| format!("{part:?} ")).collect::<String>();
            format!("(under Friday, ${} is the stored {owner}{key:?})", name.escape_debug())
        });
        f.write_str(&variables.chain(words).chain(token).chain(links).collect::<Vec<_>>().join(" "))
    }
}
