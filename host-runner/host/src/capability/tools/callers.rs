//! One set of tools for each workspace and user, so that what an MCP server keeps for one caller reaches no other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::backend::{ToolBackend, ToolWrapper};
use super::configured::ConfiguredTools;
use super::mcp::{ClashLog, Server};
use crate::capability::Caller;
use crate::config::Config;

const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// Callers choose their own ids, so these bound what they can make the worker start.
const MAX_CALLERS_WITH_PROCESSES: usize = 64;
const MAX_CALLERS: usize = 4096;
const FULL_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct ToolsByCaller {
    /// For runs with no session, and for all runs where there is nothing to keep apart.
    common: Arc<dyn ToolBackend>,
    /// Absent where there is nothing to keep apart.
    recipe: Option<Recipe>,
    callers: Mutex<HashMap<(String, String), CallersTools>>,
}

struct Recipe {
    config: Arc<Config>,
    shared: HashMap<String, Arc<Server>>,
    wrappers: Vec<ToolWrapper>,
    clashes: Arc<ClashLog>,
}

struct CallersTools {
    backend: Arc<dyn ToolBackend>,
    /// Each run that has used them holds a clone.
    lease: Arc<()>,
    last_used: Instant,
}

impl CallersTools {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.lease) > 1
    }
}

fn wrapped(wrappers: &[ToolWrapper], innermost: Arc<dyn ToolBackend>) -> Arc<dyn ToolBackend> {
    wrappers.iter().fold(innermost, |inner, wrap| wrap(inner))
}

impl Recipe {
    fn make(&self, workspace: &str) -> Arc<dyn ToolBackend> {
        let server = |(id, config): (&String, _)| {
            self.shared.get(id).cloned().unwrap_or_else(|| Server::start_on_use(id, config))
        };
        let servers = self.config.mcp.iter().map(server).collect();
        let artifacts = self.config.artifacts.clone().map(|folder| (folder, workspace.to_owned()));
        wrapped(&self.wrappers, Arc::new(ConfiguredTools::new(servers, artifacts, self.clashes.clone())))
    }

    fn max_callers(&self) -> usize {
        let has_processes = self.config.mcp.values().any(|server| !server.shared && server.command.is_some());
        if has_processes { MAX_CALLERS_WITH_PROCESSES } else { MAX_CALLERS }
    }
}

impl ToolsByCaller {
    pub fn new(
        config: &Arc<Config>,
        replacement: Option<Arc<dyn ToolBackend>>,
        wrappers: &[ToolWrapper],
    ) -> Arc<Self> {
        let (common, recipe) = match replacement {
            Some(replacement) => (wrapped(wrappers, replacement), None),
            None => {
                let shared = config.mcp.iter().filter(|(_, server)| server.shared);
                let shared =
                    shared.map(|(id, server)| (id.clone(), Server::start_on_use(id, server))).collect();
                let recipe = Recipe {
                    config: config.clone(),
                    shared,
                    wrappers: wrappers.to_vec(),
                    clashes: Arc::default(),
                };
                let differs = config.artifacts.is_some() || config.mcp.len() > recipe.shared.len();
                (recipe.make(""), differs.then_some(recipe))
            }
        };
        Arc::new(Self { common, recipe, callers: Mutex::default() })
    }

    /// At the limit, it closes the set that has been idle longest or, if all are in use, waits.
    pub async fn of(self: &Arc<Self>, caller: &Caller) -> Arc<dyn ToolBackend> {
        let is_known = !(caller.workspace.is_empty() && caller.user.is_empty());
        let Some(recipe) = self.recipe.as_ref().filter(|_| is_known) else { return self.common.clone() };
        loop {
            if let Some(backend) = self.lease(recipe, caller) {
                return backend;
            }
            sleep(FULL_POLL_INTERVAL).await;
        }
    }

    fn lease(self: &Arc<Self>, recipe: &Recipe, caller: &Caller) -> Option<Arc<dyn ToolBackend>> {
        let (key, mut callers) = ((caller.workspace.clone(), caller.user.clone()), self.callers.lock());
        if callers.is_empty() {
            tokio::spawn(close_when_idle(Arc::downgrade(self)));
        }
        if callers.len() >= recipe.max_callers() && !callers.contains_key(&key) {
            let idle = callers.iter().filter(|(_, tools)| !tools.is_in_use());
            let longest = idle.min_by_key(|(_, tools)| tools.last_used)?.0.clone();
            callers.remove(&longest);
        }
        let new = || CallersTools {
            backend: recipe.make(&caller.workspace),
            lease: Arc::new(()),
            last_used: Instant::now(),
        };
        let tools = callers.entry(key).or_insert_with(new);
        tools.last_used = Instant::now();
        caller.lease.get_or_init(|| tools.lease.clone());
        Some(tools.backend.clone())
    }

    pub async fn shutdown(&self) {
        let callers = std::mem::take(&mut *self.callers.lock());
        join_all(callers.values().map(|tools| &tools.backend).chain([&self.common]).map(|it| it.shutdown()))
            .await;
    }
}

/// A server that is dropped closes its connection.
async fn close_when_idle(tools: Weak<ToolsByCaller>) {
    loop {
        sleep(IDLE_TIMEOUT / 10).await;
        let Some(tools) = tools.upgrade() else { return };
        let mut callers = tools.callers.lock();
        callers.retain(|_, tools| tools.is_in_use() || tools.last_used.elapsed() < IDLE_TIMEOUT);
        if callers.is_empty() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn caller(user: usize) -> Caller {
        Caller { user: user.to_string(), ..Caller::default() }
    }

    fn tools() -> Arc<ToolsByCaller> {
        ToolsByCaller::new(&Arc::new(toml::from_str("mcp.a.command = 'a'").unwrap()), None, &[])
    }

    #[tokio::test(start_paused = true)]
    async fn a_set_is_closed_when_idle_but_not_while_a_run_has_it() {
        let (tools, running) = (tools(), caller(1));
        let [kept, idle] =
            [tools.of(&running).await, tools.of(&caller(2)).await].map(|it| Arc::downgrade(&it));
        sleep(2 * IDLE_TIMEOUT).await;
        assert_eq!([kept.strong_count(), idle.strong_count()], [1, 0]);
    }

    #[tokio::test]
    async fn at_the_limit_a_caller_waits_for_a_set_that_no_run_has() {
        let (tools, mut running) = (tools(), (0..MAX_CALLERS_WITH_PROCESSES).map(caller).collect::<Vec<_>>());
        join_all(running.iter().map(|caller| tools.of(caller))).await;
        assert!(tools.of(&caller(999)).now_or_never().is_none());
        running.pop();
        assert!(tools.of(&caller(999)).now_or_never().is_some());
    }
}
