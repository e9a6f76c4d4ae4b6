//! A journal's entries, grouped into the turns that its guest took.

use std::collections::VecDeque;

use super::Entry;
use super::call_form::CallForm;
use crate::capability::{Answer, Reply};
use crate::world::CallError;
use crate::{Outcome, Usage};

/// Something that arrives for a call.
pub(crate) enum Item {
    Answer(Answer),
    Piece(Vec<u8>),
    Outcome(Result<Reply, CallError>),
}

/// A call that the journal holds.
pub(crate) struct Started {
    pub(super) form: CallForm,
    /// Whether it had to wait for an answer before it could be sent.
    pub waits: bool,
}

/// The end of a turn.
pub(crate) struct Wake {
    pub items: Vec<(u32, Item)>,
    pub timed_out: bool,
    pub(super) at: u64,
}

/// What a guest did between two waits.
#[derive(Default)]
pub(super) struct Turn {
    pub starts: VecDeque<Started>,
    pub clocks: VecDeque<u64>,
    pub events: usize,
    /// Absent from the turn in which the journal ends.
    pub wake: Option<Wake>,
}

#[derive(Default)]
pub(super) struct Past {
    /// The last is the one in which the journal ends.
    pub turns: VecDeque<Turn>,
    pub usage: Usage,
    pub end: Option<Box<Outcome>>,
    pub last_wake: u64,
    /// What arrived after the last wake. The guest gets it when it next waits.
    pub unseen: Vec<(u32, Item)>,
}

impl Past {
    pub fn of(entries: Vec<Entry<'static>>) -> Self {
        let (mut past, mut turn, mut items) = (Self::default(), Turn::default(), Vec::new());
        for entry in entries {
            match entry {
                Entry::Start { request, settings, wait, .. } => turn
                    .starts
                    .push_back(Started { form: CallForm { request, settings }, waits: wait.is_some() }),
                Entry::Clock(at) => turn.clocks.push_back(at),
                Entry::Event { .. } => turn.events += 1,
                Entry::Answer { call, answer, .. } => items.push((call, Item::Answer(answer.into_owned()))),
                Entry::Piece { call, data, .. } => items.push((call, Item::Piece(data.into_owned()))),
                Entry::Reply { call, reply, .. } => items.push((call, Item::Outcome(Ok(reply.into_owned())))),
                Entry::Error { call, error, .. } => {
                    items.push((call, Item::Outcome(Err(error.into_owned()))))
                }
                Entry::Wake { at, timed_out } => {
                    past.end_turn(&mut turn, Wake { items: std::mem::take(&mut items), timed_out, at })
                }
                Entry::Usage(usage) => past.usage = usage,
                Entry::End { outcome, .. } => past.end = Some(Box::new(outcome.into_owned())),
                Entry::IsletJournal(_)
                | Entry::Cancel { .. }
                | Entry::Cost(_)
                | Entry::Suspend { .. }
                | Entry::Rewind { .. } => {}
            }
        }
        past.unseen = items;
        past.turns.push_back(turn);
        past
    }

    fn end_turn(&mut self, turn: &mut Turn, wake: Wake) {
        self.last_wake = wake.at;
        self.turns.push_back(Turn { wake: Some(wake), ..std::mem::take(turn) });
    }
}
