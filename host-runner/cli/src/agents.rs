//! From AGENT arguments, a config file and flags to loaded agents.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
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
        self.load_built(host, self.build(host, form).await?).await
    }

    pub async fn build(&self, host: &Host, form: Form) -> Result<Built> {
        match builders::source_folder(&self.path) {
            Some(_) => Ok(builders::build(&self.path, form, host).await?),
            None => Ok(Built::component(self.path.clone())),
        }
    }

    pub async fn load_built(&self, host: &Host, built: Built) -> Result<Agent> {
        let options =
            built.load_options(LoadOptions { config: self.config.clone(), ..LoadOptions::default() });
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

/// Loads agents for a long-lived front, all at once. It gives each as it is ready, with its place in `specs`.
pub fn load_each(host: &Host, specs: &[AgentSpec], form: Form) -> impl Stream<Item = Result<(usize, Agent)>> {
    // Small components take their turns first, so that none waits for an interpreter to compile.
    let mut queue: Vec<_> = specs.iter().enumerate().collect();
    queue.sort_by_cached_key(|(_, spec)| spec.path.metadata().map_or(0, |file| file.len()));
    let load =
        |(place, spec): (usize, _)| AgentSpec::load(spec, host, form).map_ok(move |agent| (place, agent));
    let mut owners = HashMap::new();
    queue.into_iter().map(load).collect::<FuturesUnordered<_>>().map(move |loaded| {
        let (place, agent) = loaded?;
        let id = &agent.metadata().id;
        if let Some(other) = owners.insert(id.clone(), place) {
            let paths = specs.iter().enumerate().filter(|(at, _)| [other, place].contains(at));
            let paths: Vec<_> = paths.map(|(_, spec)| spec.path.display().to_string()).collect();
            bail!("{} both have the id {id}", paths.join(" and "));
        }
        agent.idle_grants(None).iter().for_each(|warning| tracing::warn!("{id}: {warning}"));
        Ok((place, agent))
    })
}

/// As [`load_each`], but it gives them all at the end, in the order of `specs`.
pub async fn load_all(host: &Host, specs: &[AgentSpec], form: Form) -> Result<Vec<Agent>> {
    let loaded: BTreeMap<_, _> = load_each(host, specs, form).try_collect().await?;
    Ok(loaded.into_values().collect())
}
