//! Grants in the form that a package holds them: no secret value, and nothing that needs the current folder.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use islet_host::backend::ARTIFACT_TOOLS;
use islet_host::config::{Config, FROM_ENVIRONMENT, McpServer};
use islet_host::looks_like_credential;
use islet_host::protocol::Metadata;
use url::Url;

/// Gives the names in `--env NAME` flags, and blanks their values so that the packager's own are never read.
pub fn blank_bare_names(flags: &mut [String]) -> Vec<String> {
    let bare = flags.iter_mut().filter(|flag| !flag.contains('='));
    bare.map(|flag| std::mem::replace(flag, format!("{flag}="))).collect()
}

/// Lets the workspace supply the `named` variables and the declared ones that have no other source.
pub fn name_variables(config: &mut Config, named: &[String], metadata: &Metadata) {
    config.env.retain(|name, value| !(value.is_empty() && named.contains(name)));
    let declared = metadata.environment.iter().map(|variable| &variable.name);
    let unsupplied = |name: &&String| !config.env.contains_key(*name) && !config.secrets.contains_key(*name);
    config.allow.env.extend(named.iter().chain(declared).filter(unsupplied).cloned());
    let mut seen = HashSet::new();
    config.allow.env.retain(|name| seen.insert(name.clone()));
}

/// Takes out what refers to this machine's files, and refuses what must not be written down.
pub fn rewrite(config: &mut Config) -> Result<()> {
    let mut unvouched = config.env.iter().filter(|(name, _)| !config.plain_env.contains(name));
    if let Some((name, _)) = unvouched.find(|(name, value)| looks_like_credential(name, value)) {
        bail!(
            "{name} looks like a credential, and a package holds no secret values; set it in the Friday \
             workspace, and grant it with --secret {name}=HOST or --env {name}; if it is none, add --plain-env {name}"
        );
    }
    if let Some(file) = config.env_file.take() {
        tracing::warn!("{} is not copied; set its variables in the Friday workspace", file.display());
    }
    if config.artifacts.take().is_some() {
        config.allow.tools.extend(ARTIFACT_TOOLS.map(str::to_owned));
    }
    for (id, server) in &mut config.mcp {
        if let Some(place) = credential_in(server) {
            bail!(
                "{place} of [mcp.{id}] looks like a credential, and a package holds no secret values; set it in \
                 the Friday workspace, and pass it with env.NAME = \"{FROM_ENVIRONMENT}\" or token-env"
            );
        }
        let Some(folder) = server.cwd.take() else { continue };
        let command = server.command.iter().filter(|command| command.contains('/'));
        for word in command.chain(&server.args) {
            ensure!(
                !is_relative_path(word, &folder),
                "[mcp.{id}] has the relative path {word:?}, and Friday starts servers in a folder of its own; \
                 write it in full, or from ${{HOME}}"
            );
        }
    }
    Ok(())
}

fn is_relative_path(word: &str, folder: &Path) -> bool {
    let path = folder.join(word);
    // A bare word that happens to name a folder is more likely a subcommand.
    Path::new(word).is_relative() && (path.is_file() || (path.is_dir() && word.contains(['.', '/'])))
}

/// A reference to a variable or a file says where a credential is, and is not one.
fn is_literal_credential(name: &str, value: &str) -> bool {
    looks_like_credential(name, value) && !value.contains("${") && !Path::new(value).is_file()
}

/// Names the place, and never the value.
fn credential_in(server: &McpServer) -> Option<String> {
    let mut literals = server.env.iter().filter(|(_, value)| *value != FROM_ENVIRONMENT);
    if let Some((name, _)) = literals.find(|(name, value)| is_literal_credential(name, value)) {
        return Some(format!("env.{name}"));
    }
    let is_in_url = |text: &String| {
        let in_query = |url: Url| url.query_pairs().any(|(name, value)| is_literal_credential(&name, &value));
        is_literal_credential("", text) || Url::parse(text).is_ok_and(in_query)
    };
    let flags = std::iter::once("").chain(server.args.iter().map(String::as_str));
    let is_in_argument = |(before, word): (&str, &String)| {
        let after_flag = before.starts_with("--")
            && !before.starts_with("--no-")
            && !before.contains('=')
            && !word.starts_with('-');
        is_in_url(word)
            || (after_flag && is_literal_credential(before, word))
            || word
                .split_once(['=', ':'])
                .is_some_and(|(name, value)| is_literal_credential(name, value.trim()))
    };
    let argument = flags.zip(&server.args).position(is_in_argument);
    let argument = argument.map(|index| format!("argument {}", index + 1));
    argument.or_else(|| server.url.iter().any(is_in_url).then(|| "the url".to_owned()))
}
