//! What one agent may reach. Everything here is a pure function of its grants.

mod address;
mod env;
mod hosts;
mod models;
mod scrub;
mod secrets;

pub use address::Reach;
pub use env::looks_like_credential;
pub(crate) use env::{EnvPolicy, GrantedEnv};
pub use hosts::HostPattern;
pub(crate) use hosts::is_loopback;
use models::ModelGrants;
pub(crate) use scrub::Scrubber;
pub(crate) use secrets::{SecretStore, Secrets, is_placeholder_in};
use url::Url;
use wildmatch::WildMatch;

use crate::backend::ARTIFACT_TOOLS;
use crate::config::Config;
use crate::protocol::{CallError, ModelId};
use crate::text::brief;

/// Names with `*` and `?`.
#[derive(Default)]
pub(crate) struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self(patterns.into_iter().map(WildMatch::new).collect())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// The patterns that match none of `names`, which are likely mistakes.
pub(crate) fn unmatched<'a, 'n>(
    patterns: &'a [String],
    names: impl Iterator<Item = &'n str> + Clone,
) -> impl Iterator<Item = &'a String> {
    patterns.iter().filter(move |pattern| {
        let pattern = WildMatch::new(pattern);
        !names.clone().any(|name| pattern.matches(name))
    })
}

/// The hosts, tools and models that an agent was granted.
pub(crate) struct Policy {
    http: Vec<HostPattern>,
    private_http: Vec<HostPattern>,
    /// `None` grants all, which is so only for servers that the operator chose.
    tools: Option<Globs>,
    models: ModelGrants,
}

impl Policy {
    /// `foreign_tools` says that the tools come from somewhere that the operator did not configure.
    pub fn new(config: &Config, foreign_tools: bool) -> Self {
        let allow = &config.allow;
        let has_local_tools = !foreign_tools && (config.artifacts.is_some() || !config.mcp.is_empty());
        let artifact_tools = config.artifacts.iter().flat_map(|_| ARTIFACT_TOOLS);
        let named_tools = Globs::new(
            allow.tools.iter().map(String::as_str).chain(artifact_tools.map(|name| -> &str { name })),
        );
        Self {
            http: allow.http.clone(),
            private_http: allow.private_http.clone(),
            tools: (!has_local_tools || !allow.tools.is_empty()).then_some(named_tools),
            models: ModelGrants::new(config),
        }
    }

    /// Which addresses a request to `url` may connect to.
    pub fn check_url(&self, url: &Url) -> Result<Reach, CallError> {
        hosts::check(url, &self.http, &self.private_http)
    }

    pub fn grants_no_tool(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| tools.0.is_empty())
    }

    pub fn grants_tool(&self, name: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.matches(name))
    }

    pub fn check_model(&self, model: &ModelId) -> Result<(), CallError> {
        self.models.check(model)
    }
}

/// A guest's word as it may stand in a flag that we suggest: whoever pastes it runs nothing else and grants no more.
pub(crate) fn flag_value(word: &str) -> &str {
    let plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/[]".contains(&byte));
    if plain && (1..=260).contains(&word.len()) { word } else { "NAME" }
}

/// Why a tool is refused, with the flag that suits where tools come from.
pub(crate) fn tool_refusal(name: &str, has_source: bool, declared_server: Option<&str>) -> CallError {
    let fix = match declared_server {
        _ if ARTIFACT_TOOLS.contains(&name) && !has_source => "add --artifacts DIR".to_owned(),
        _ if has_source => format!("add --allow-tool {}", flag_value(name)),
        Some(id) => format!("add --allow-mcp {id}"),
        None => format!(
            "add its server as [mcp.ID] in islet.toml or, under Friday, --allow-tool {}",
            flag_value(name)
        ),
    };
    CallError::Denied(format!("tool {:?} is not granted; {fix}", brief(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(toml: &str, foreign_tools: bool) -> Policy {
        Policy::new(&toml::from_str(toml).unwrap(), foreign_tools)
    }

    #[test]
    fn only_the_operators_own_servers_need_no_tool_names() {
        assert!(!policy("", false).grants_tool("bash"));
        assert!(policy("mcp.a.command = 'x'", false).grants_tool("bash"));
        assert!(!policy("mcp.a.command = 'x'", true).grants_tool("bash"));
        let narrowed = policy("artifacts = 'a'\nmcp.a.command = 'x'\nallow.tools = ['get_*']", false);
        assert_eq!(
            ["get_time", "create_artifact", "bash"].map(|name| narrowed.grants_tool(name)),
            [true, true, false]
        );
    }
}
