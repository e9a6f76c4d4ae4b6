//! The calls that a guest holds, and what has arrived for each.

use std::collections::{BTreeMap, VecDeque};

use serde_json::value::RawValue;

use super::launch::{History, Launcher, Running};
use super::misuse;
use crate::capability::{Capability, Reply};
use crate::capacity::Charge;
use crate::journal::Item;
use crate::reporter::Reporter;
use crate::world::CallError;
use crate::{Failure, FailureKind};

const MAX_OPEN_CALLS: usize = 10_000;
/// Refused calls cost no budget, so only this ends a flood of them.
const MAX_CALLS: u32 = 100_000;

#[derive(Default)]
pub(super) struct OpenCalls {
    calls: BTreeMap<u32, OpenCall>,
    started: u32,
}

pub(super) struct OpenCall {
    capability: &'static str,
    pieces: VecDeque<(Vec<u8>, Option<Charge>)>,
    state: State,
}

type Relaunch = Box<dyn FnOnce(&mut Launcher, u32, History, &mut Reporter) -> Running + Send>;

pub(super) enum State {
    /// Started by an earlier attempt or a recording. The request is kept in case the journal has no outcome.
    Journalled(History, Relaunch),
    Running(Running),
    Done {
        outcome: Result<Reply, CallError>,
        _held: Option<Charge>,
    },
}

impl State {
    pub fn journalled<C: Capability>(history: History, request: C::Request) -> Self {
        let relaunch = |launcher: &mut Launcher, id, history, reporter: &mut Reporter| {
            let admitted = launcher.admit::<C>(request, history);
            launcher.launch(id, admitted, None, reporter)
        };
        Self::Journalled(history, Box::new(relaunch))
    }
}

impl OpenCall {
    pub fn new(capability: &'static str, state: State) -> Self {
        Self { capability, pieces: VecDeque::new(), state }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done { .. })
    }

    pub fn is_ready(&self) -> bool {
        self.is_done() || !self.pieces.is_empty()
    }

    pub fn receive(&mut self, item: Item, held: Option<Charge>) {
        match (item, &mut self.state) {
            (Item::Answer(answer), State::Journalled(history, _)) => {
                *history = History::MaybeSent(Some(answer))
            }
            (Item::Answer(_), State::Running(running)) => running.waits_for = None,
            (Item::Answer(_), State::Done { .. }) => {}
            (Item::Piece(piece), state) => {
                if let State::Journalled(history, _) = state {
                    *history = History::HalfRead;
                }
                self.pieces.push_back((piece, held));
            }
            (Item::Outcome(outcome), state) => *state = State::Done { outcome, _held: held },
        }
    }

    /// Each piece leaves the call as it is taken.
    pub fn take_pieces(&mut self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::from_fn(|| self.pieces.pop_front().map(|(piece, _)| piece))
    }

    pub fn into_outcome(self) -> Option<Result<Reply, CallError>> {
        if let State::Done { outcome, .. } = self.state { Some(outcome) } else { None }
    }
}

impl OpenCalls {
    pub fn next_id(&mut self) -> Result<u32, Failure> {
        let past_limit = |what| Err(Failure::new(FailureKind::Limit, format!("the agent {what}")));
        if self.calls.len() >= MAX_OPEN_CALLS {
            return past_limit(format!("holds over {MAX_OPEN_CALLS} unfinished calls"));
        }
        if self.started >= MAX_CALLS {
            return past_limit(format!("started over {MAX_CALLS} calls"));
        }
        self.started += 1;
        Ok(self.started - 1)
    }

    pub fn has_had_any(&self) -> bool {
        self.started > 0
    }

    pub fn insert(&mut self, id: u32, call: OpenCall) {
        self.calls.insert(id, call);
    }

    pub fn remove(&mut self, id: u32) -> Option<OpenCall> {
        self.calls.remove(&id)
    }

    pub fn contains(&self, id: u32) -> bool {
        self.calls.contains_key(&id)
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut OpenCall> {
        self.calls.get_mut(&id)
    }

    pub fn of_capability(&mut self, id: u32, capability: &str) -> Result<&mut OpenCall, Failure> {
        let call = self.get_mut(id).filter(|call| call.capability == capability);
        call.ok_or_else(|| misuse("it passed a call to a capability that did not start it"))
    }

    pub fn is_ready(&self, id: u32) -> bool {
        self.calls.get(&id).is_some_and(OpenCall::is_ready)
    }

    pub fn is_making_only(&self, id: u32) -> bool {
        let is_made = |call: &OpenCall| matches!(&call.state, State::Running(running) if running.has_task());
        self.calls.len() == 1 && self.calls.get(&id).is_some_and(is_made)
    }

    /// Whether any call is on its way to a service, or back.
    pub fn has_any_in_flight(&self) -> bool {
        self.calls.values().any(|call| matches!(&call.state, State::Running(it) if it.waits_for.is_none()))
    }

    /// What each unfinished call waits for, or `None` if any of them is doing more than that.
    pub fn only_waits(&self) -> Option<Vec<(u32, Box<RawValue>)>> {
        let unfinished = self.calls.iter().filter(|(_, call)| !call.is_done());
        unfinished
            .map(|(&id, call)| match &call.state {
                State::Running(running) => Some((id, running.waits_for.clone()?)),
                _ => None,
            })
            .collect()
    }

    /// Launches the calls to which the journal has no outcome.
    pub fn relaunch(&mut self, launcher: &mut Launcher, reporter: &mut Reporter) {
        for (&id, call) in &mut self.calls {
            call.state = match std::mem::replace(&mut call.state, State::Running(Running::default())) {
                State::Journalled(history, relaunch) => {
                    State::Running(relaunch(launcher, id, history, reporter))
                }
                other => other,
            };
        }
    }
}
