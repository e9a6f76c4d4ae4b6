//! What each server listed last, and which of them wins a name that several have.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use crate::capability::tools::backend::Tool;
use crate::text::brief;

/// One server's tools by name.
pub(super) type Listing = BTreeMap<String, Tool>;

/// The artifact tools win a name, and after them the server whose id sorts first.
pub(in crate::capability::tools) struct Catalog {
    artifact_tools: &'static [&'static str],
    listings: Mutex<BTreeMap<String, Listing>>,
}

impl Catalog {
    pub fn new(artifact_tools: &'static [&'static str]) -> Self {
        Self { artifact_tools, listings: Mutex::default() }
    }

    pub fn has(&self, server: &str, tool: &str) -> bool {
        self.listings.lock().get(server).is_some_and(|listing| listing.contains_key(tool))
    }

    /// The servers' tools, without those that lose their name.
    pub fn winners(&self) -> Vec<Tool> {
        let listings = self.listings.lock();
        let mut taken: HashSet<&str> = self.artifact_tools.iter().copied().collect();
        listings
            .values()
            .flatten()
            .filter(|(name, _)| taken.insert(name))
            .map(|(_, tool)| tool.clone())
            .collect()
    }

    /// Replaces a server's tools, and warns of the clashes that are new.
    pub(super) fn publish(&self, server: &str, listing: Listing) {
        let mut listings = self.listings.lock();
        let previous = listings.remove(server).unwrap_or_default();
        let added = || listing.keys().map(String::as_str).filter(|name| !previous.contains_key(*name));
        warn_of_clash(
            "the artifacts folder",
            server,
            added().filter(|name| self.artifact_tools.contains(name)),
        );
        for (other, theirs) in &*listings {
            let (winner, loser) = (server.min(other), server.max(other));
            warn_of_clash(
                &format!("MCP server {winner}"),
                loser,
                added().filter(|name| theirs.contains_key(*name)),
            );
        }
        listings.insert(server.to_owned(), listing);
    }
}

fn warn_of_clash<'a>(winner: &str, loser: &str, names: impl Iterator<Item = &'a str>) {
    let names: Vec<_> = names.collect();
    if !names.is_empty() {
        let names = brief(&format!("{names:?}"));
        tracing::warn!(
            "{winner} hides the tools {names} of MCP server {loser}; choose with except-tools in [mcp.ID]"
        );
    }
}
