//! What a server takes from the runner's environment, and keeping those values out of messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use crate::config::{FROM_ENVIRONMENT, McpServer};
use crate::secrets::{Scrubber, looks_like_credential};

/// Anything shorter is a switch such as `1` or `on`, and hiding it would garble every message.
const SHORTEST_HIDDEN: usize = 4;

/// A server's config with the runner's variables filled in.
pub(super) struct Resolved {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub token: Option<String>,
    /// For errors and logs: hides all that came from the runner, and the URL's credentials.
    pub messages: Redactor,
    /// For a tool's results, where a folder or a time zone has to stay as it is: hides credentials only.
    pub results: Redactor,
}

impl Resolved {
    pub fn new(config: &McpServer, lookup: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let require = |name: &str| {
            lookup(name).ok_or_else(|| {
                format!("needs the variable {}, which is not set for the runner", name.escape_debug())
            })
        };
        let mut env: BTreeMap<_, _> =
            ["PATH", "HOME"].into_iter().filter_map(|name| Some((name.to_owned(), lookup(name)?))).collect();
        let (mut private, mut credentials) = (Vec::new(), Vec::new());
        for (name, written) in &config.env {
            let value = if written == FROM_ENVIRONMENT { require(name)? } else { written.clone() };
            if written == FROM_ENVIRONMENT {
                let hidden =
                    if looks_like_credential(name, &value) { &mut credentials } else { &mut private };
                hidden.push((name.clone(), value.clone()));
            }
            env.insert(name.clone(), value);
        }
        let token =
            config.token_env.as_ref().map(|name| env.get(name).cloned().map_or_else(|| require(name), Ok));
        let token = token.transpose()?;
        credentials.extend(config.token_env.clone().zip(token.clone()));
        if let Some(url) = config.url.as_ref().and_then(|url| url::Url::parse(url).ok()) {
            private.extend(
                url.query().into_iter().chain(url.password()).map(|part| ("url".to_owned(), part.to_owned())),
            );
        }
        let expand = |argument: &String| {
            ["HOME", "FRIDAY_HOME"].into_iter().try_fold(argument.clone(), |text, name| {
                let mark = format!("${{{name}}}");
                if text.contains(&mark) {
                    require(name).map(|value| text.replace(&mark, &value))
                } else {
                    Ok(text)
                }
            })
        };
        let args = config.args.iter().map(expand).collect::<Result<_, _>>()?;
        private.extend(credentials.iter().cloned());
        Ok(Self { args, env, token, messages: Redactor::new(&private), results: Redactor::new(&credentials) })
    }
}

#[derive(Clone)]
pub(super) struct Redactor(Arc<Scrubber>);

impl Redactor {
    fn new(values: &[(String, String)]) -> Self {
        // Line by line, since that is how a log takes a key of several lines.
        let lines =
            values.iter().flat_map(|(name, value)| value.lines().map(|line| (name.clone(), line.to_owned())));
        Self(Arc::new(Scrubber::new(lines.filter(|(_, line)| line.len() >= SHORTEST_HIDDEN))))
    }

    pub fn hides_anything(&self) -> bool {
        !self.0.is_empty()
    }

    /// `text` without the values, as one line that is safe on a terminal.
    pub fn line(&self, mut text: String) -> String {
        self.0.clean(&mut text);
        text.trim_end().replace(char::is_control, " ")
    }

    /// Cleans each string value, so that the JSON keeps its shape.
    pub fn hide_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.0.clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_within(item)),
            Value::Object(members) => members.values_mut().for_each(|item| self.hide_within(item)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn resolve(table: &str, runner: &[(&str, &str)]) -> Result<Resolved, String> {
        let lookup =
            |name: &str| runner.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
        Resolved::new(&toml::from_str(table).unwrap(), lookup)
    }

    #[test]
    fn only_the_two_folder_variables_expand() {
        let table = "args = ['${HOME}/a', '${OTHER}', '$HOME']";
        assert_eq!(
            resolve(table, &[("HOME", "/h"), ("OTHER", "x")]).unwrap().args,
            ["/h/a", "${OTHER}", "$HOME"]
        );
        assert!(resolve("args = ['${FRIDAY_HOME}']", &[]).err().unwrap().contains("FRIDAY_HOME"));
    }

    #[test]
    fn the_token_comes_from_the_table_before_the_runner() {
        let runner = [("T", "runner's")];
        assert_eq!(resolve("token-env = 'T'", &runner).unwrap().token.unwrap(), "runner's");
        assert_eq!(resolve("token-env = 'T'\nenv.T = 'own'", &runner).unwrap().token.unwrap(), "own");
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..crate::seeded() })]

        #[test]
        fn no_line_of_a_value_survives(lines in prop::collection::vec(r#"[A-Z"\\é]{4,12}"#, 1..4), around in "[a-z \x1b]{0,9}") {
            let resolved = resolve("env.V = 'from_environment'", &[("V", &lines.join("\n"))]).unwrap();
            for line in lines {
                let shown = resolved.messages.line(format!("{around}{line}{around}"));
                prop_assert!(!shown.contains(&line) && !shown.contains('\x1b'), "{}", shown);
            }
        }
    }
}
