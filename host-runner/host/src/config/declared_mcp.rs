//! MCP servers as a component declares them, which is Friday's form.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{FROM_ENVIRONMENT, FridayLink, McpServer};
use crate::world::DeclaredServer;

/// Friday's server config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "Friday accepts these keys, and they have no effect on an agent's calls")]
struct Declaration {
    transport: Transport,
    #[serde(default)]
    env: BTreeMap<String, EnvValue>,
    auth: Option<Auth>,
    #[serde(default)]
    tools: ToolFilter,
    startup: Option<IgnoredAny>,
    client_config: Option<IgnoredAny>,
    description: Option<String>,
    #[serde(rename = "skipResolverCheck")]
    skip_resolver_check: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
enum Transport {
    Stdio {
        command: String,
        #[serde(default)]
        args: Vec<String>,
    },
    Http {
        url: String,
    },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a stored credential")]
enum EnvValue {
    Text(String),
    Link { key: String, id: Option<String>, provider: Option<String> },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
enum Auth {
    Bearer { token_env: Option<String> },
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolFilter {
    allow: Option<Vec<String>>,
    #[serde(default)]
    deny: Vec<String>,
}

impl McpServer {
    /// What granting a component's declared server means. Outside Friday, its stored credentials come from the environment.
    pub(crate) fn from_declared(declared: &DeclaredServer) -> Result<Self, String> {
        let in_server = |fault: &dyn fmt::Display| format!("MCP server {}: {fault}", declared.id);
        let declaration: Declaration =
            serde_json::from_str(&declared.config).map_err(|error| in_server(&error))?;
        let mut friday_links = BTreeMap::new();
        let env = declaration.env.into_iter().map(|(name, value)| match value {
            EnvValue::Text(text) if text != "auto" => (name, text),
            EnvValue::Text(_) => (name, FROM_ENVIRONMENT.to_owned()),
            EnvValue::Link { key, id, provider } => {
                friday_links.insert(name.clone(), FridayLink { key, id, provider });
                (name, FROM_ENVIRONMENT.to_owned())
            }
        });
        let mut server = Self {
            env: env.collect(),
            friday_links,
            token_env: declaration.auth.and_then(|Auth::Bearer { token_env }| token_env),
            only_tools: declaration.tools.allow,
            except_tools: declaration.tools.deny,
            ..Self::default()
        };
        match declaration.transport {
            Transport::Stdio { command, args } => (server.command, server.args) = (Some(command), args),
            Transport::Http { url } => server.url = Some(url),
        }
        server.check().map_err(|fault| in_server(&fault))?;
        Ok(server)
    }
}
