//! What a server listed last, and which of several wins a name.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::capability::tools::backend::Tool;
use crate::text::brief;

/// One server's tools by name.
pub(in crate::capability::tools) type Listing = BTreeMap<String, Tool>;

/// Warns of each clash once, however many callers meet it.
#[derive(Default)]
pub(in crate::capability::tools) struct ClashLog(Mutex<HashSet<String>>);

impl ClashLog {
    /// The servers' tools, without those that lose their name: to an artifact tool, or to an earlier server.
    pub fn winners<'a>(
        &self,
        artifact_tools: &[&'a str],
        listings: &'a [(&str, Arc<Listing>)],
    ) -> Vec<&'a Tool> {
        let mut owners: BTreeMap<&str, Option<&str>> =
            artifact_tools.iter().map(|&name| (name, None)).collect();
        let (mut winners, mut clashes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (server, listing) in listings {
            for (name, tool) in listing.iter() {
                match *owners.entry(name).or_insert(Some(server)) {
                    owner if owner == Some(server) => winners.push(tool),
                    owner => clashes.entry((owner, server)).or_default().push(name),
                }
            }
        }
        for ((winner, loser), names) in clashes {
            let winner =
                winner.map_or_else(|| "the artifacts folder".to_owned(), |id| format!("MCP server {id}"));
            let names = brief(&format!("{names:?}"));
            let warning = format!("{winner} hides the tools {names} of MCP server {loser}");
            if self.0.lock().insert(warning.clone()) {
                tracing::warn!("{warning}; choose with except-tools in [mcp.ID]");
            }
        }
        winners
    }
}
