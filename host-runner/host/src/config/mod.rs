//! What an operator grants one agent, as `islet.toml` spells it. The default grants nothing.

mod declared_mcp;
mod env_file;
mod limits;
mod mcp;
mod units;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(crate) use env_file::read_env_file;
pub use limits::Limits;
pub use mcp::{FROM_ENVIRONMENT, FridayLink, McpServer};
use serde::{Deserialize, Serialize};
pub use units::{Size, Span};

pub use crate::net::HostPattern;
use crate::text::{read_at_most, with_plain_newlines, without_bom};
use crate::world::{ModelId, is_server_id, is_variable_name};
use crate::{Failure, FailureKind};

/// The grants and limits of one agent or, through `agents`, of several.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The component or source, in an `[agents.NAME]` table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The `provider:model` that replaces the agent's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The folder behind `create_artifact` and `get_artifact`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<PathBuf>,
    /// A file of variables and secrets. The agent gets only those that it declares or `allow.env` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_file: Option<PathBuf>,
    /// Hosts, tools, models and variables.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Allow,
    /// Variables that the agent gets, declared or not.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// Variables that only look like credentials, and so may be in a recording, a job or a package.
    #[serde(skip_serializing_if = "is_default")]
    pub plain_env: Vec<String>,
    /// Variables that the agent sees only as placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<String, Secret>,
    /// The operator's MCP servers.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp: BTreeMap<String, McpServer>,
    /// Limits for each run. Beside `agents`, they are defaults for all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// Settings that apply under Friday.
    #[serde(skip_serializing_if = "is_default")]
    pub friday: Friday,
    /// Several agents, each with its own grants.
    #[serde(skip_serializing_if = "is_default")]
    pub agents: BTreeMap<String, Config>,
}

/// The `[allow]` table. Patterns for tools, models and variables take `*` and `?`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Allow {
    /// Hosts with public addresses.
    #[serde(skip_serializing_if = "is_default")]
    pub http: Vec<HostPattern>,
    /// Hosts that may have private addresses.
    #[serde(skip_serializing_if = "is_default")]
    pub private_http: Vec<HostPattern>,
    /// If any, only these tools. If none, all those of the granted MCP servers, and none of Friday's.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Vec<String>,
    /// If any, only these models. `*` does not grant `claude-code:` or a model that browses the web.
    #[serde(skip_serializing_if = "is_default")]
    pub models: Vec<String>,
    /// Undeclared variables that a request or the env file may supply.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<String>,
    /// MCP servers that the component declares. Loading copies them to `mcp`, which pins their commands.
    /// A file cannot say this, since it would trust every later version of the component.
    #[serde(skip)]
    pub declared_mcp: Vec<String>,
}

/// A `[secrets.NAME]` table: where the host may put the value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Secret {
    /// The hosts that may receive it.
    pub hosts: Vec<HostPattern>,
    /// The headers that may carry it. Unless this or `query` is set, `Authorization`.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Vec<String>,
    /// The query parameters that may carry it.
    #[serde(skip_serializing_if = "is_default")]
    pub query: Vec<String>,
}

/// The `[friday]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Friday {
    /// Who makes the agent's HTTP requests.
    pub http: HttpRoute,
}

/// Who makes an agent's HTTP requests under Friday.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HttpRoute {
    /// The host, which checks each redirect and address.
    #[default]
    Direct,
    /// The daemon, which follows redirects anywhere.
    Daemon,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Config {
    /// Reads an `islet.toml`. Its relative paths start from its folder.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let mut config = Self::parse(&read_small_file(path)?).map_err(|fault| in_file(path, fault))?;
        let file = std::path::absolute(path).map_err(|error| in_file(path, error))?;
        config.anchor(file.parent().unwrap_or(&file));
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = with_plain_newlines(text);
        let config: Self = toml::from_str(&text).map_err(|error| {
            // The library's own form quotes the line, which may hold a credential.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let number = before.matches('\n').count();
            let looks_plain = |c: &char| !c.is_ascii() && (c.is_whitespace() || "“”‘’\u{200b}".contains(*c));
            let pasted = text.lines().nth(number).and_then(|line| line.chars().find(looks_plain));
            let hint =
                pasted.map(|c| format!("; retype its U+{:04X} as a plain space or quote", u32::from(c)));
            format!("line {}: {}{}", number + 1, error.message(), hint.unwrap_or_default())
        })?;
        if config.path.is_some() {
            return Err("`path` belongs in an [agents.NAME] table".to_owned());
        }
        for (name, agent) in &config.agents {
            if agent.path.is_none() || !agent.agents.is_empty() {
                return Err(format!("[agents.{name}] needs a `path`, and cannot hold other agents"));
            }
            agent.check().map_err(|fault| format!("[agents.{name}]: {fault}"))?;
        }
        let shared = Self { agents: BTreeMap::new(), limits: Limits::default(), ..config.clone() };
        if !config.agents.is_empty() && !is_default(&shared) {
            return Err("each agent has its own grants; move all but [limits] into the [agents.NAME] tables"
                .to_owned());
        }
        config.check()?;
        Ok(config)
    }

    /// The text of an `islet.toml` that says the same.
    pub fn to_toml(&self) -> Result<String, Failure> {
        toml::to_string(self).map_err(|error| Failure::new(FailureKind::Config, error.to_string()))
    }

    fn anchor(&mut self, folder: &Path) {
        for path in [&mut self.path, &mut self.artifacts, &mut self.env_file].into_iter().flatten() {
            *path = folder.join(&path);
        }
        for server in self.mcp.values_mut().filter(|server| server.command.is_some()) {
            server.cwd = Some(server.cwd.as_ref().map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd)));
        }
        self.agents.values_mut().for_each(|agent| agent.anchor(folder));
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.model.as_deref().map(|model| ModelId::resolve(model, None)).transpose()?;
        if let Some(name) = self.env.keys().chain(self.secrets.keys()).find(|name| !is_variable_name(name)) {
            return Err(format!("{name:?} is not a variable name: use letters, digits and _"));
        }
        for (name, secret) in &self.secrets {
            if secret.hosts.is_empty() {
                return Err(format!("secret {name} needs `hosts`: those that may receive it"));
            }
            if self.env.contains_key(name) {
                return Err(format!("{name} is both a secret and a plain variable; drop the variable"));
            }
        }
        for (id, server) in &self.mcp {
            if !is_server_id(id) {
                return Err(format!("MCP server id {id:?} must be letters, digits, _ and - only"));
            }
            server.check().map_err(|fault| format!("[mcp.{id}]: {fault}"))?;
        }
        Ok(())
    }
}

fn in_file(path: &Path, fault: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Config, format!("{}: {fault}", path.display()))
}

fn read_small_file(path: &Path) -> Result<String, Failure> {
    let bytes = read_at_most(path, 1 << 20).map_err(|error| in_file(path, error))?;
    let bytes = bytes.ok_or_else(|| in_file(path, "the file is over 1 MiB"))?;
    let text =
        String::from_utf8(bytes).map_err(|_| in_file(path, "it is not UTF-8 text; save it as UTF-8"))?;
    Ok(without_bom(&text).to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn configs() -> impl Strategy<Value = Config> {
        let hosts = || prop::collection::vec(r"(\*\.)?[a-z]{1,8}\.[a-z]{2,3}(:[1-9][0-9]{0,3})?", 1..3);
        let env = prop::collection::btree_map("[A-R][A-Z_]{0,6}", any::<String>(), 0..3);
        (hosts(), hosts(), env, any::<Vec<String>>(), 1u64..1 << 40, any::<u32>()).prop_map(
            |(http, secret_hosts, env, tools, bytes, millis)| {
                let parse = |hosts: Vec<String>| hosts.iter().map(|host| host.parse().unwrap()).collect();
                let timeout = Some(Span(std::time::Duration::from_millis(u64::from(millis) + 1)));
                Config {
                    allow: Allow { http: parse(http), tools, ..Allow::default() },
                    secrets: [("S".to_owned(), Secret { hosts: parse(secret_hosts), ..Secret::default() })]
                        .into(),
                    limits: Limits { max_memory: Some(Size(bytes)), timeout, ..Limits::default() },
                    env,
                    ..Config::default()
                }
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_written_config_reads_back_the_same(config in configs()) {
            prop_assert_eq!(Config::parse(&config.to_toml().unwrap()).unwrap(), config);
        }

        #[test]
        fn an_unknown_key_is_named(table in r"(\[(allow|limits|friday|secrets\.A|mcp\.a)\])?", key in "x[a-z]{1,8}") {
            let fault = Config::parse(&format!("{table}\n{key} = 1")).unwrap_err();
            prop_assert!(fault.starts_with("line 2") && fault.contains(&key), "{}", fault);
        }
    }

    #[test]
    fn grants_cannot_be_shared_between_agents() {
        let fault = Config::parse("[allow]\nhttp = ['*']\n[agents.a]\npath = 'a.wasm'").unwrap_err();
        assert!(fault.contains("each agent has its own grants"));
        assert!(Config::parse("[limits]\ntimeout = '1s'\n[agents.a]\npath = 'a.wasm'").is_ok());
    }

    #[test]
    fn line_endings_do_not_reach_a_value() {
        for newline in ["\r\n", "\r"] {
            let config = Config::parse(&"[env]\nA = '''one\ntwo'''\n".replace('\n', newline)).unwrap();
            assert_eq!(config.env["A"], "one\ntwo");
        }
    }

    #[test]
    fn a_character_that_only_looks_right_is_named() {
        assert!(Config::parse("model\u{a0}= 'openai:m'").unwrap_err().contains("U+00A0"));
        assert!(Config::parse("\nmodel = “openai:m”").unwrap_err().contains("U+201C"));
    }

    #[test]
    fn a_syntax_error_does_not_quote_the_line() {
        assert!(!Config::parse("[env]\nTOKEN = hunter2-value").unwrap_err().contains("hunter2"));
    }
}
