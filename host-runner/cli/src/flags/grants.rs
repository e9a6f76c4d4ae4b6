//! The flags that grant access and set limits, which lie over the config file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use islet_host::config::{Config, HostPattern, Limits, Size, Span};

#[derive(clap::Args, Clone, Default)]
pub struct Grants {
    /// Read grants and limits from FILE, instead of a source folder's islet.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use this provider:model in place of the agent's choice
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    #[command(flatten)]
    pub access: AccessFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

/// What only one agent can be given.
#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Grants")]
pub struct AccessFlags {
    /// Allow HTTP to host, host:port, *.domain or *; public addresses only, unless it is an IP or localhost
    #[arg(long, value_name = "HOST")]
    allow_http: Vec<HostPattern>,
    /// Allow HTTP to a name that resolves to a private address
    #[arg(long, value_name = "HOST")]
    allow_private_http: Vec<HostPattern>,
    /// Allow only these tools, by name or glob
    #[arg(long, value_name = "PATTERN")]
    allow_tool: Vec<String>,
    /// Allow only these models, by provider:model or glob
    #[arg(long, value_name = "PATTERN")]
    allow_model: Vec<String>,
    /// Start an MCP server that the agent declares; `islet inspect` shows its command
    #[arg(long, value_name = "ID")]
    allow_mcp: Vec<String>,
    /// Provide create_artifact and get_artifact, on this folder
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
    /// Give the agent a variable; NAME alone passes the runner's own value
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,
    /// Offer the variables and secrets in FILE; the agent gets those that it declares or is allowed
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Let undeclared variables through from the context or the env file, by name or glob
    #[arg(long, value_name = "PATTERN")]
    allow_env: Vec<String>,
    /// Say that NAME only looks like a credential, so that a recording, job or package may hold its value
    #[arg(long, value_name = "NAME")]
    plain_env: Vec<String>,
    /// Give the agent a placeholder for NAME, which becomes the value only in Authorization headers to HOST
    #[arg(long, value_name = "NAME=HOST")]
    secret: Vec<String>,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Limits for each run")]
struct LimitFlags {
    /// Time in all, or `off` [default: 180s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Time spent computing [default: 30s]
    #[arg(long, value_name = "TIME")]
    max_cpu: Option<Span>,
    /// The agent's memories and tables [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<Size>,
    /// Requests in flight and unread replies [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    max_buffered: Option<Size>,
    /// LLM calls, repairs included [default: 100]
    #[arg(long, value_name = "N")]
    max_llm_calls: Option<u32>,
    /// Prompt and completion tokens [default: 1000000]
    #[arg(long, value_name = "N")]
    max_tokens_total: Option<u64>,
    /// HTTP calls [default: 1000]
    #[arg(long, value_name = "N")]
    max_http_calls: Option<u32>,
    /// Tool calls [default: 1000]
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u32>,
}

impl Grants {
    /// Lays the flags over `config`: lists grow, and single values are replaced.
    pub fn apply(&self, mut config: Config) -> Result<Config> {
        let LimitFlags {
            timeout,
            max_cpu,
            max_memory,
            max_buffered,
            max_llm_calls,
            max_tokens_total,
            max_http_calls,
            max_tool_calls,
        } = self.limits;
        let limits = Limits {
            timeout,
            max_cpu,
            max_memory,
            max_buffered,
            max_llm_calls,
            max_tokens_total,
            max_http_calls,
            max_tool_calls,
        };
        config.limits = limits.or(config.limits);
        config.model = self.model.clone().or(config.model);

        let flags = self.access.clone();
        config.allow.http.extend(flags.allow_http);
        config.allow.private_http.extend(flags.allow_private_http);
        config.allow.tools.extend(flags.allow_tool);
        config.allow.models.extend(flags.allow_model);
        config.allow.env.extend(flags.allow_env);
        config.allow.declared_mcp.extend(flags.allow_mcp);
        config.plain_env.extend(flags.plain_env);
        config.artifacts = flags.artifacts.or(config.artifacts);
        config.env_file = flags.env_file.or(config.env_file);
        for flag in &flags.env {
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, value.to_owned()),
                None => (
                    flag.as_str(),
                    std::env::var(flag)
                        .with_context(|| format!("--env {flag}: the runner has no usable value for it"))?,
                ),
            };
            config.env.insert(name.to_owned(), value);
        }
        for flag in &flags.secret {
            // What follows the name stays out of messages, in case someone gave the value there.
            let usage = "--secret takes NAME=HOST, such as GITHUB_TOKEN=api.github.com; the value comes from the environment";
            let (name, host) = flag
                .split_once('=')
                .and_then(|(name, host)| Some((name, host.parse().ok()?)))
                .context(usage)?;
            config.secrets.entry(name.to_owned()).or_default().hosts.push(host);
        }
        Ok(config)
    }
}
