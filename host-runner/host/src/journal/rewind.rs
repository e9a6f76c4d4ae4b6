//! Going back to before a stream that broke off.
//!
//! A model cannot be asked for the rest of a stream, and a second answer would differ from the pieces that the guest
//! has seen. So the guest forgets them. That is safe only if it has done nothing since that cannot be done twice.

use std::collections::{HashMap, HashSet};

use super::Entry;

fn ended_calls(entries: &[Entry<'_>]) -> HashSet<u32> {
    let ended = |entry: &Entry<'_>| match *entry {
        Entry::Reply { call, .. } | Entry::Error { call, .. } => Some(call),
        _ => None,
    };
    entries.iter().filter_map(ended).collect()
}

/// The [`Entry::Rewind`] that a resumed run needs, if any. `entries` must be resolved.
pub(super) fn due(entries: &[Entry<'_>]) -> Option<Entry<'static>> {
    let (mut first_pieces, mut cancels, mut earliest) = (HashMap::new(), HashMap::new(), 0);
    let ended = ended_calls(entries);
    for (place, entry) in entries.iter().enumerate() {
        match *entry {
            Entry::Piece { call, .. } if !ended.contains(&call) => {
                _ = first_pieces.entry(call).or_insert(place)
            }
            Entry::Cancel { call, .. } => _ = cancels.insert(call, place),
            // Somebody may have seen its question, or it may have taken effect.
            Entry::Start { repeatable, ref wait, .. } if !repeatable || wait.is_some() => earliest = place,
            _ => {}
        }
    }
    let mut streams: Vec<_> = first_pieces.into_iter().filter(|&(_, place)| place > earliest).collect();
    streams.sort_by_key(|&(_, place)| std::cmp::Reverse(place));
    // Going back may undo the cancel of a stream that began earlier, which is then open again.
    let mut keep = entries.len();
    for (call, place) in streams {
        if cancels.get(&call).is_none_or(|&cancelled| cancelled > keep) {
            keep = place;
        }
    }
    let events = entries.iter().skip(keep).filter(|entry| matches!(entry, Entry::Event { .. })).count();
    (keep < entries.len()).then_some(Entry::Rewind { keep, events })
}

/// The entries that stand, once each [`Entry::Rewind`] has taken effect.
pub(crate) fn resolve(entries: Vec<Entry<'static>>) -> Vec<Entry<'static>> {
    if !entries.iter().any(|entry| matches!(entry, Entry::Rewind { .. })) {
        return entries;
    }
    let mut standing = Vec::new();
    for entry in entries {
        let Entry::Rewind { keep, .. } = entry else {
            standing.push(entry);
            continue;
        };
        let undone = standing.split_off(keep.min(standing.len()));
        let last_started = standing.iter().rev().find_map(|entry| match *entry {
            Entry::Start { call, .. } => Some(call),
            _ => None,
        });
        let ended = ended_calls(&undone);
        standing.extend(undone.into_iter().filter(|entry| match *entry {
            Entry::Usage(_) | Entry::Cost(_) => true,
            Entry::Answer { call, .. } => Some(call) <= last_started,
            Entry::Piece { call, .. } | Entry::Reply { call, .. } | Entry::Error { call, .. } => {
                Some(call) <= last_started && ended.contains(&call)
            }
            _ => false,
        }));
    }
    standing
}
