//! From a file and its grants to an [`Agent`].

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Agent, Bound};
use crate::capability::{Backends, Capabilities};
use crate::capacity::Account;
use crate::config::{Config, Limits, McpServer, read_env_file};
use crate::env::EnvPolicy;
use crate::journal::Cursor;
use crate::pipeline::Access;
use crate::reporter::Reporter;
use crate::runtime::instance;
use crate::runtime::program::{Program, unloadable};
use crate::runtime::state::RunState;
use crate::seam::{Calling, Seam};
use crate::secrets::SecretStore;
use crate::world::Metadata;
use crate::{Failure, FailureKind, Host};

/// How to load an [`Agent`]. The default grants nothing.
#[derive(Clone, Default)]
pub struct LoadOptions {
    /// Grants and limits.
    pub config: Config,
    /// Replacements for the direct backends.
    pub backends: Backends,
    /// Set where a request's `env` holds secrets meant for other agents, as under Friday. Then declaring
    /// a variable does not fetch it, and only `allow.env` does.
    pub shared_env: bool,
    /// The source for a runtime component that takes it at run time.
    pub source: Option<Arc<[u8]>>,
    /// What to call it while it is compiled. The default is the name of its file.
    pub name: Option<String>,
}

impl Host {
    /// Compiles a component, reads its metadata and binds it to its grants.
    pub async fn load(&self, path: &Path, options: LoadOptions) -> Result<Agent, Failure> {
        let source = options.source.clone();
        let file = self.capacity().filter(|_| path.is_file()).and_then(|_| File::open(path).ok());
        let program = match Program::from_cache(&self.0.compiler, path, source.clone()) {
            Some(program) => program,
            None => {
                let _turn = self.0.loading.acquire().await;
                let file_name = || path.file_name().unwrap_or_default().display().to_string();
                let (host, file, name) =
                    (self.0.clone(), path.to_owned(), options.name.clone().unwrap_or_else(file_name));
                let compile = move || Program::from_file(&host.compiler, &file, &name, source);
                let compiled =
                    tokio::task::spawn_blocking(compile).await.unwrap_or_else(|error| Err(error.to_string()));
                compiled.map_err(|fault| unloadable(path, fault))?
            }
        };
        self.bind(program, options, file).await
    }

    pub(super) async fn bind(
        &self,
        mut program: Program,
        options: LoadOptions,
        file: Option<File>,
    ) -> Result<Agent, Failure> {
        let LoadOptions { mut config, backends, shared_env, .. } = options;
        config.check().map_err(|fault| Failure::new(FailureKind::Config, fault))?;
        let env_file = config.env_file.as_deref().map(read_env_file).transpose()?.unwrap_or_default();

        let unusable = |fault| Failure::new(FailureKind::Component, fault);
        let metadata = Arc::new(read_metadata(self, &program, &config.limits).await.map_err(unusable)?);

        if self.capacity().is_some() {
            program.linked = program.linked.on_demand();
        } else {
            // With no total to count toward, no run need pay for counting its pages.
            program.linked.untouched = 0;
        }

        pin_declared_servers(&mut config, &metadata).map_err(unusable)?;
        let config = Arc::new(config);
        let secrets = SecretStore::new(&config.secrets, &env_file);
        let env = EnvPolicy::new(&config, &metadata.environment, !shared_env, env_file).map_err(unusable)?;
        let capabilities = Capabilities::bind(&metadata, &config, backends.clone(), &self.0.capabilities);
        let access = Arc::new(Access::new(capabilities, config.limits));
        let (host, env, share) = (self.clone(), Arc::new(env), self.0.load.share_of(&metadata.id));
        Ok(Agent(Arc::new(Bound {
            host,
            program,
            metadata,
            config,
            access,
            env,
            secrets,
            share,
            backends,
            shared_env,
            file,
        })))
    }
}

async fn read_metadata(host: &Host, program: &Program, limits: &Limits) -> Result<Metadata, String> {
    // A runtime component's metadata depends on the source that it is given.
    let cache = host.0.compiler.cache.as_ref().filter(|_| program.source.is_none());
    if let Some(known) = cache.and_then(|cache| cache.load_metadata(&program.digest)) {
        return Ok(known);
    }
    let _turn = host.0.loading.acquire().await;
    let seam = Seam::new(
        Cursor::new(Timestamp::now(), None),
        rand::random(),
        Calling::default(),
        Reporter::default(),
        // So that a full worker can still load a new version.
        Account::unbounded(),
    );
    let state = RunState::new(seam, None, limits.max_memory(), None);
    let metadata = instance::metadata(program, state).await?;
    // A cache that cannot be written has already been warned of, when compiling.
    let _ = cache.map(|cache| cache.store_metadata(&program.digest, &metadata));
    Ok(metadata)
}

fn pin_declared_servers(config: &mut Config, metadata: &Metadata) -> Result<(), String> {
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
