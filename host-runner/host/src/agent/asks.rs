//! What an agent asks for, set against what it was granted.

use super::Agent;
use crate::grants::{Ask, Globs, unmatched};
use crate::secrets::looks_like_credential;
use crate::text::brief;

impl Agent {
    /// The models, hosts, tools, servers and variables in the agent's metadata.
    pub fn asks(&self) -> Vec<Ask> {
        let (config, mut asks) = (self.config(), self.0.access.capabilities.asks());
        let allowed = Globs::new(config.allow.env.iter().map(String::as_str));
        for variable in &self.metadata().environment {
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
            asks.push(Ask { what: format!("{need} variable {name}{about}"), flag, granted });
        }
        asks
    }

    /// A warning for each grant that can match nothing. `requested_env` is the names in the request, where
    /// there is only one; otherwise a later request may hold any name.
    pub fn idle_grants(&self, requested_env: Option<&[&str]>) -> Vec<String> {
        let (config, mut warnings) = (self.config(), self.0.access.capabilities.idle_grants());
        if let Some(requested) = requested_env {
            let idle = unmatched(&config.allow.env, self.0.env.file_names().chain(requested.iter().copied()));
            warnings.extend(idle.map(|pattern| format!("--allow-env {pattern} matches nothing in the context or env file; --env NAME passes one of the runner's variables")));
        }
        warnings
    }
}
