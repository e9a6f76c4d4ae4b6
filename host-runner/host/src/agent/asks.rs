//! What an agent asks for, set against what it was granted.

use super::Agent;
use crate::backend::ARTIFACT_TOOLS;
use crate::config::{Config, HostPattern, McpServer};
use crate::policy::{Globs, flag_value, looks_like_credential, unmatched};
use crate::protocol::{Metadata, ModelId, Provider};
use crate::text::brief;

/// One piece of access that an agent's metadata asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ask {
    /// What it is, for people. It holds the component's text.
    pub what: String,
    /// The flag that would grant it, safe to paste into a shell.
    pub flag: String,
    /// Whether the agent's config grants it.
    pub granted: bool,
}

pub(super) fn pin_declared_servers(config: &mut Config, metadata: &Metadata) -> Result<(), String> {
    for id in std::mem::take(&mut config.allow.declared_mcp) {
        match metadata.mcp.iter().find(|declared| declared.id == id) {
            Some(_) if config.mcp.contains_key(&id) => {}
            Some(declared) => {
                let server = McpServer::from_declared(declared)?;
                tracing::info!("granted MCP server {id}: {server}");
                config.mcp.insert(id, server);
            }
            None => tracing::warn!("--allow-mcp {id} matches no server that the agent declares"),
        }
    }
    Ok(())
}

/// A pattern as one shell word.
fn quoted(pattern: &str) -> String {
    match flag_value(&pattern.replace(['*', '?'], "x")) {
        "NAME" => "NAME".to_owned(),
        _ if pattern.contains(['*', '?', '[']) => format!("'{pattern}'"),
        _ => pattern.to_owned(),
    }
}

impl Agent {
    /// The hosts, tools, servers, models and variables in the agent's metadata.
    pub fn asks(&self) -> Vec<Ask> {
        let (metadata, config, policy) = (self.metadata(), self.config(), &self.0.access.policy);
        let mut asks = Vec::new();
        let mut ask = |what: String, flag: String, granted: bool| asks.push(Ask { what, flag, granted });
        for host in &metadata.http_hosts {
            let granted = host.parse().is_ok_and(|wanted| is_reachable(config, &wanted));
            ask(format!("HTTP to {}", brief(host)), format!("--allow-http {}", quoted(host)), granted);
        }
        for tool in &metadata.tools {
            let is_local_artifact = ARTIFACT_TOOLS.contains(&tool.as_str()) && !self.0.access.foreign_tools;
            let flag = if is_local_artifact {
                "--artifacts DIR".to_owned()
            } else {
                format!("--allow-tool {}", quoted(tool))
            };
            let granted =
                if is_local_artifact { config.artifacts.is_some() } else { policy.grants_tool(tool) };
            ask(format!("tool {}", brief(tool)), flag, granted);
        }
        for declared in &metadata.mcp {
            let command =
                McpServer::from_declared(declared).map_or_else(|fault| fault, |server| server.to_string());
            let id = &declared.id;
            ask(
                format!("MCP server {id}: {command}"),
                format!("--allow-mcp {id}"),
                config.mcp.contains_key(id),
            );
        }
        if let Some(model) = self.default_model() {
            ask(
                format!("model {model}"),
                format!("--allow-model {}", quoted(&model.to_string())),
                policy.check_model(&model).is_ok(),
            );
        }
        let allowed = Globs::new(config.allow.env.iter().map(String::as_str));
        for variable in &metadata.environment {
            let name = &variable.name;
            let granted =
                config.env.contains_key(name) || config.secrets.contains_key(name) || allowed.matches(name);
            let flag = if looks_like_credential(name, "?") {
                format!("--secret {name}=HOST")
            } else {
                format!("--env {name}")
            };
            let need = if variable.required { "required" } else { "optional" };
            let about =
                variable.description.as_deref().map(|text| format!(": {}", brief(text))).unwrap_or_default();
            ask(format!("{need} variable {name}{about}"), flag, granted);
        }
        asks
    }

    fn default_model(&self) -> Option<ModelId> {
        let defaults = self.metadata().llm.as_ref()?;
        let name = self.config().model.as_ref().or(defaults.model.as_ref())?;
        ModelId::resolve(name, defaults.provider.as_deref().and_then(Provider::from_prefix)).ok()
    }

    /// A warning for each grant that can match nothing. `requested_env` is the names in the request, where
    /// there is only one; otherwise a later request may hold any name.
    pub fn idle_grants(&self, requested_env: Option<&[&str]>) -> Vec<String> {
        let config = self.config();
        let mut warnings = Vec::new();
        if !self.0.access.foreign_tools && config.mcp.is_empty() {
            let on_offer = config.artifacts.iter().flat_map(|_| ARTIFACT_TOOLS);
            let idle = unmatched(&config.allow.tools, on_offer);
            warnings.extend(idle.map(|pattern| {
                format!("--allow-tool {pattern} matches no tool, since no MCP server is granted")
            }));
        }
        let prefixes = Provider::ALL.map(Provider::prefix);
        for pattern in &config.allow.models {
            let provider = Globs::new(pattern.split(':').take(1));
            if !prefixes.iter().any(|prefix| provider.matches(prefix)) || !pattern.contains([':', '*']) {
                warnings.push(format!("--allow-model {pattern} matches no model; write provider:model"));
            }
        }
        if let Some(requested) = requested_env {
            let idle = unmatched(&config.allow.env, self.0.env.file_names().chain(requested.iter().copied()));
            warnings.extend(idle.map(|pattern| format!("--allow-env {pattern} matches nothing in the context or env file; --env NAME passes one of the runner's variables")));
        }
        for (name, secret) in &config.secrets {
            let idle = secret.hosts.iter().filter(|host| {
                !granted_hosts(config).any(|granted| granted.covers(host) || host.covers(granted))
            });
            warnings.extend(idle.map(|host| {
                format!("secret {name} is for {host}, which is not granted; add --allow-http {host}")
            }));
        }
        warnings
    }
}

fn granted_hosts(config: &Config) -> impl Iterator<Item = &HostPattern> {
    config.allow.http.iter().chain(&config.allow.private_http)
}

fn is_reachable(config: &Config, wanted: &HostPattern) -> bool {
    granted_hosts(config).any(|granted| granted.covers(wanted))
}
