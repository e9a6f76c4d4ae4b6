//! From AGENT arguments, a config file and flags to loaded agents.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use islet_host::config::Config;
use islet_host::{Agent, Host, LoadOptions};

use crate::builders::{self, Built, Form};
use crate::flags::{AccessFlags, Grants};

/// One agent and all that it is granted.
#[derive(Clone)]
pub struct AgentSpec {
    /// A component or source.
    pub path: PathBuf,
    pub config: Config,
}

impl AgentSpec {
    /// Source is trusted, since building it runs its code, so its folder's `islet.toml` applies. A component is
    /// not, so a file that lies beside it grants nothing.
    pub fn one(path: &Path, grants: &Grants) -> Result<Self> {
        let beside_source = || {
            builders::source_folder(path).map(|folder| folder.join("islet.toml")).filter(|file| file.exists())
        };
        let file = grants.config.clone().or_else(beside_source);
        let mut config = file.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        if !config.agents.is_empty() {
            let same_file = |spec: &Self| {
                spec.path
                    .canonicalize()
                    .is_ok_and(|listed| path.canonicalize().is_ok_and(|asked| asked == listed))
            };
            let listed = listed_in(config).into_iter().find(same_file);
            let missing = || {
                format!(
                    "{} has no [agents.NAME] table whose path is {}",
                    file.unwrap_or_default().display(),
                    path.display()
                )
            };
            config = listed.with_context(missing)?.config;
        }
        Ok(Self { path: path.to_owned(), config: grants.apply(config)? })
    }

    /// The agents in `paths` or, with none, those that the config file lists.
    pub fn several(paths: &[PathBuf], grants: &Grants) -> Result<Vec<Self>> {
        let file = grants.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let count = if paths.is_empty() { file.agents.len() } else { paths.len() };
        ensure!(count > 0, "name an agent, or pass --config with an [agents.NAME] table for each");
        let grants_in_file =
            file.agents.is_empty() && file != Config { limits: file.limits, ..Config::default() };
        if count > 1 && (grants.access != AccessFlags::default() || grants_in_file) {
            bail!(
                "grants belong to one agent; give each an [agents.NAME] table, with a path and its grants, in a --config file"
            );
        }
        if !paths.is_empty() {
            return paths.iter().map(|path| Self::one(path, grants)).collect();
        }
        listed_in(file)
            .into_iter()
            .map(|spec| Ok(Self { config: grants.apply(spec.config)?, ..spec }))
            .collect()
    }

    /// Builds the agent if it is source, and loads it with this config.
    pub async fn load(&self, host: &Host, form: Form) -> Result<Agent> {
        self.load_built(host, self.build(form).await?).await
    }

    pub async fn build(&self, form: Form) -> Result<Built> {
        match builders::source_folder(&self.path) {
            Some(_) => {
                let source = self.path.clone();
                Ok(tokio::task::spawn_blocking(move || builders::build(&source, form)).await??)
            }
            None => Ok(Built { component: self.path.clone(), source: None, inputs: Vec::new() }),
        }
    }

    pub async fn load_built(&self, host: &Host, built: Built) -> Result<Agent> {
        let options = LoadOptions {
            config: self.config.clone(),
            source: built.source.map(Into::into),
            ..LoadOptions::default()
        };
        Ok(host.load(&built.component, options).await?)
    }
}

fn listed_in(file: Config) -> Vec<AgentSpec> {
    let spec = |mut config: Config| {
        config.limits = config.limits.or(file.limits);
        AgentSpec { path: config.path.take().unwrap_or_default(), config }
    };
    file.agents.into_values().map(spec).collect()
}

/// Loads each agent for a long-lived front, in the order given.
pub async fn load_all(host: &Host, specs: &[AgentSpec], form: Form) -> Result<Vec<Agent>> {
    let mut agents: Vec<Agent> = Vec::new();
    for spec in specs {
        let agent = spec.load(host, form).await?;
        let id = &agent.metadata().id;
        if let Some((_, other)) = agents.iter().zip(specs).find(|(other, _)| other.metadata().id == *id) {
            bail!("{} and {} both have the id {id}", other.path.display(), spec.path.display());
        }
        agent.idle_grants(None).iter().for_each(|warning| tracing::warn!("{id}: {warning}"));
        agents.push(agent);
    }
    Ok(agents)
}
