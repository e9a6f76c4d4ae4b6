//! Which variables a guest gets.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};

use crate::config::Config;
use crate::grants::Globs;
use crate::secrets::{self, looks_like_credential};
use crate::text::brief;
use crate::world::EnvVar;
use crate::{Failure, FailureKind, StorageRules};

/// In bytes: for one `validation` pattern, and for all of an agent's together.
const MAX_COMPILED_PATTERN: usize = 1 << 20;
const MAX_COMPILED_PATTERNS: usize = 16 << 20;
/// Matching takes time in proportion to both the pattern and the value, and cannot be interrupted.
const MAX_VALIDATED_BYTES: usize = 8 << 10;

/// The rules for one agent's variables.
pub(crate) struct EnvPolicy {
    declared: Vec<(EnvVar, Option<Regex>)>,
    /// False where a request holds every secret of a workspace, so that declaring a name must not fetch it.
    declaring_grants: bool,
    allowed: Globs,
    from_file: BTreeMap<String, String>,
    /// The operator's own values and the secrets' placeholders, which no caller can replace.
    fixed: BTreeMap<String, String>,
    /// Names that the operator says are no credentials.
    plain: Vec<String>,
}

/// One run's variables.
#[derive(Debug, Default)]
pub(crate) struct GrantedEnv {
    pub variables: Vec<(String, String)>,
    /// Names that were on offer and not granted.
    pub withheld: Vec<String>,
}

impl EnvPolicy {
    pub fn new(
        config: &Config,
        declared: &[EnvVar],
        declaring_grants: bool,
        from_file: BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let patterns = declared.iter().filter(|variable| variable.validation.is_some()).count();
        let size_limit = MAX_COMPILED_PATTERN.min(MAX_COMPILED_PATTERNS / patterns.max(1));
        let with_pattern = |variable: &EnvVar| {
            let pattern = variable.validation.as_ref().map(|pattern| {
                RegexBuilder::new(pattern).size_limit(size_limit).dfa_size_limit(size_limit).build()
            });
            let fault = |error: regex::Error| {
                format!("the validation of {} is unusable: {}", variable.name, brief(&error.to_string()))
            };
            Ok((variable.clone(), pattern.transpose().map_err(fault)?))
        };
        let placeholders = config.secrets.keys().map(|name| (name.clone(), secrets::placeholder(name)));
        Ok(Self {
            declared: declared.iter().map(with_pattern).collect::<Result<_, String>>()?,
            declaring_grants,
            allowed: Globs::new(config.allow.env.iter().map(String::as_str)),
            from_file,
            fixed: config.env.clone().into_iter().chain(placeholders).collect(),
            plain: config.plain_env.clone(),
        })
    }

    fn declaration(&self, name: &str) -> Option<&EnvVar> {
        self.declared.iter().map(|(variable, _)| variable).find(|variable| variable.name == name)
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.from_file.keys().map(String::as_str)
    }

    /// The first plain variable that the operator gives the agent and that looks like a credential.
    pub fn plain_credential(&self) -> Option<&str> {
        let reaches_guest = |name: &str| self.admits(name) && !self.fixed.contains_key(name);
        let mut given = self.from_file.iter().filter(|(name, _)| reaches_guest(name)).chain(&self.fixed);
        given.find(|(name, value)| self.is_credential(name, value)).map(|(name, _)| name.as_str())
    }

    pub fn is_credential(&self, name: &str, value: &str) -> bool {
        !self.plain.iter().any(|plain| plain == name) && looks_like_credential(name, value)
    }

    pub fn storage_rules(&self) -> StorageRules {
        let declared = self.declared.iter().filter(|_| self.declaring_grants).map(|(it, _)| it.name.clone());
        let with_placeholder = self.fixed.iter().filter(|(_, value)| secrets::is_placeholder_in(value));
        StorageRules {
            admitted: declared.chain(self.allowed.patterns()).collect(),
            secrets: with_placeholder.map(|(name, _)| name.clone()).collect(),
            plain: self.plain.clone(),
        }
    }

    fn admits(&self, name: &str) -> bool {
        self.allowed.matches(name) || (self.declaring_grants && self.declaration(name).is_some())
    }

    /// Later wins: declared defaults, the env file, the request, the operator's own values.
    pub fn grant(&self, requested: BTreeMap<String, String>) -> Result<GrantedEnv, Failure> {
        let (mut variables, mut withheld) = (BTreeMap::new(), Vec::new());
        for (name, value) in self.from_file.clone().into_iter().chain(requested) {
            if self.admits(&name) {
                variables.insert(name, value);
            } else {
                withheld.push(name);
            }
        }
        variables.extend(self.fixed.clone());
        let mut faults = Vec::new();
        for (EnvVar { name, required, default_value, description, .. }, pattern) in &self.declared {
            match (variables.get(name), default_value, pattern) {
                (Some(value), _, Some(_)) if value.len() > MAX_VALIDATED_BYTES => {
                    faults.push(format!("{name} is over 8 KiB, the limit for a variable with a pattern"));
                }
                (Some(value), _, Some(pattern))
                    if !secrets::is_placeholder_in(value) && !pattern.is_match(value) =>
                {
                    faults.push(format!(
                        "{name} does not match the agent's pattern {}",
                        brief(pattern.as_str())
                    ));
                }
                (None, Some(default), _) => drop(variables.insert(name.clone(), default.clone())),
                (None, None, _) if *required => {
                    let about =
                        description.as_deref().map(|text| format!(" ({})", brief(text))).unwrap_or_default();
                    faults.push(format!("the agent requires {name}{about}; {}", self.fix(name, &withheld)));
                }
                _ => {}
            }
        }
        if faults.is_empty() {
            Ok(GrantedEnv { variables: variables.into_iter().collect(), withheld })
        } else {
            Err(Failure::new(FailureKind::Input, faults.join("\n")))
        }
    }

    fn fix(&self, name: &str, withheld: &[String]) -> String {
        if withheld.iter().any(|offered| offered == name) {
            format!("it was withheld: add --allow-env {name}, or --secret {name}=HOST")
        } else if self.declaring_grants {
            format!("add --env {name}[=VALUE], or --secret {name}=HOST")
        } else if self.allowed.matches(name) {
            "set it in the workspace".to_owned()
        } else {
            format!("set it in the workspace and add --allow-env {name}")
        }
    }

    /// What to tell the operator when the agent reads a name that it lacks, unless that is by design.
    pub fn advice_for_missing(&self, name: &str, withheld: &[String]) -> Option<String> {
        let merely_unset =
            self.declaration(name).is_some() && !withheld.iter().any(|offered| offered == name);
        let worth_saying = crate::world::is_variable_name(name) && !merely_unset;
        worth_saying
            .then(|| format!("the agent read {name}, which it does not have; {}", self.fix(name, withheld)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(toml: &str, declaring_grants: bool, offered: &[(&str, &str)]) -> Result<String, String> {
        let declared = [
            EnvVar {
                name: "ID".into(),
                required: true,
                validation: Some("^[0-9]+$".into()),
                ..EnvVar::default()
            },
            EnvVar { name: "MODE".into(), default_value: Some("fast".into()), ..EnvVar::default() },
        ];
        let policy =
            EnvPolicy::new(&toml::from_str(toml).unwrap(), &declared, declaring_grants, BTreeMap::new())
                .unwrap();
        let granted =
            policy.grant(offered.iter().map(|&(name, value)| (name.into(), value.into())).collect());
        let show =
            |env: GrantedEnv| env.variables.iter().map(|(name, value)| format!("{name}={value} ")).collect();
        granted.map(show).map_err(|failure| failure.message)
    }

    #[test]
    fn a_request_is_cut_down_to_declared_and_allowed_names() {
        let offered = [("ID", "1"), ("X_A", "a"), ("OTHER", "b")];
        assert_eq!(grant("allow.env = ['X_*']", true, &offered).unwrap(), "ID=1 MODE=fast X_A=a ");
        assert_eq!(grant("env.ID = '2'", true, &offered).unwrap(), "ID=2 MODE=fast ");
        assert!(grant("", false, &offered).unwrap_err().contains("--allow-env ID"));
    }

    #[test]
    fn a_bad_value_is_refused_without_being_shown() {
        assert_eq!(
            grant("", true, &[("ID", "hunter2")]).unwrap_err(),
            "ID does not match the agent's pattern ^[0-9]+$"
        );
    }
}
