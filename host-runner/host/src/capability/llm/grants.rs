//! Which models an agent may use.

use wildmatch::WildMatch;

use crate::config::Config;
use crate::grants::{Ask, Globs, flag_value, shell_word};
use crate::world::{CallError, ModelId, Provider};

/// Marks of the models that act beyond the sandbox: Claude Code runs a program with full access, and the
/// others browse from the provider's side. Only a pattern that holds the mark is consent to that.
const ACTS_OUTSIDE: [&str; 6] =
    ["claude-code:", ":online", "compound", "-search", "deep-research", "perplexity/"];

pub(super) struct ModelGrants {
    /// With the model that the operator forces, which is one that they named.
    patterns: Vec<(String, WildMatch)>,
    grants_any_plain_model: bool,
}

impl ModelGrants {
    pub fn new(config: &Config) -> Self {
        let named = config.allow.models.iter().chain(&config.model);
        Self {
            patterns: named.map(|pattern| (pattern.to_ascii_lowercase(), WildMatch::new(pattern))).collect(),
            grants_any_plain_model: config.allow.models.is_empty(),
        }
    }

    pub fn check(&self, model: &ModelId) -> Result<(), CallError> {
        let id = model.text();
        let lower_case = id.to_ascii_lowercase();
        let marks = || {
            ACTS_OUTSIDE.iter().filter(|&mark| model.provider != Provider::Local && lower_case.contains(mark))
        };
        let is_named = |(text, pattern): &(String, WildMatch)| {
            pattern.matches(&id) && marks().all(|mark| text.contains(mark))
        };
        let is_plain = marks().next().is_none();
        if (is_plain && self.grants_any_plain_model) || self.patterns.iter().any(is_named) {
            return Ok(());
        }
        let why = if is_plain { "is not granted" } else { "acts outside the sandbox, so it must be named" };
        Err(CallError::Denied(format!("model {id} {why}; add --allow-model {}", flag_value(&id))))
    }

    pub fn ask(&self, model: &ModelId) -> Ask {
        let flag = format!("--allow-model {}", shell_word(&model.text()));
        Ask { what: format!("model {model}"), flag, granted: self.check(model).is_ok() }
    }
}

/// A warning for each pattern that can match no model.
pub(super) fn idle(patterns: &[String]) -> Vec<String> {
    let is_idle = |pattern: &&String| {
        let provider = Globs::new(pattern.split(':').take(1));
        !Provider::ALL.iter().any(|known| provider.matches(known.prefix())) || !pattern.contains([':', '*'])
    };
    let warning = |pattern| format!("--allow-model {pattern} matches no model; write provider:model");
    patterns.iter().filter(is_idle).map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(toml: &str, model: &str) -> bool {
        ModelGrants::new(&toml::from_str(toml).unwrap())
            .check(&ModelId::resolve(model, None).unwrap())
            .is_ok()
    }

    #[test]
    fn a_model_that_acts_outside_must_be_named() {
        for model in [
            "claude-code:opus",
            "openrouter:a/b:Online",
            "groq:groq/compound",
            "openai:gpt-4o-search-preview",
        ] {
            assert!(!grants("", model) && !grants("allow.models = ['*']", model), "{model}");
            assert!(
                grants(&format!("allow.models = ['{model}']"), model)
                    && grants(&format!("model = '{model}'"), model)
            );
        }
        assert!(grants("allow.models = ['claude-code:*']", "claude-code:opus"));
        assert!(!grants("allow.models = ['openrouter:a/*']", "openrouter:a/b:online"));
    }

    #[test]
    fn other_models_are_open_until_one_is_named() {
        assert!(grants("", "openai:m") && grants("", "local:compound"));
        assert!(!grants("allow.models = ['claude-code:*']", "openai:m"));
    }
}
