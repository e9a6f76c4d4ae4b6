//! `islet cache`: what the cache holds, and a way to empty it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use islet_host::cache::Item;

use crate::{builders, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove all that no build is using. Running workers are not affected
    Clear,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let cache = builders::cache_dir()?;
    let (place, items) = (cache.path().display(), cache.items());
    let text = match args.action {
        None => format!("{place} holds {} of at most {}\n{}", size(&items), cache.limit(), table(&items)?),
        Some(Action::Clear) => {
            let left = cache.clear();
            let freed = HumanBytes(size(&items).0.saturating_sub(size(&left).0));
            let rest = if left.is_empty() {
                String::new()
            } else {
                format!("In use or read-only:\n{}", table(&left)?)
            };
            format!("Removed {freed} from {place}\n{rest}")
        }
    };
    output::print(&text).map(|()| ExitCode::SUCCESS)
}

fn size(items: &[Item]) -> HumanBytes {
    HumanBytes(items.iter().map(|item| item.bytes).sum())
}

fn table(items: &[Item]) -> Result<String> {
    let mut kinds = BTreeMap::<_, u64>::new();
    for item in items {
        let kind = item.name.as_deref().map_or("compiled code", builders::kind_of_folder);
        *kinds.entry(kind).or_default() += item.bytes;
    }
    let mut text = String::new();
    for (kind, bytes) in kinds {
        writeln!(text, "  {kind:<14} {:>11}", HumanBytes(bytes).to_string())?;
    }
    Ok(text)
}
