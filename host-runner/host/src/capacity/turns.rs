//! Turns at the processor, by agent.
//!
//! Tokio serves tasks in order, so 200 runs that compute would put 200 time slices ahead of every other task. Here
//! an agent that computes gets one lane for each thread. Each time that the scheduler comes round, a lane lets the
//! agent's waiting runs have one time slice between them. A run never owns a lane, so one that is no longer polled
//! holds nobody up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A run that computes for this long at once, or an agent's runs between them, must let others go first.
const WORTH_A_TURN: Duration = Duration::from_millis(2);

pub(super) struct Turns {
    max_lanes: usize,
    /// Changed only while `queue` is locked.
    lanes: AtomicUsize,
    /// Each is sent the time that is left of its round.
    queue: Mutex<VecDeque<oneshot::Sender<Duration>>>,
    has_neighbours: AtomicBool,
    /// Brief work since a lane was last opened.
    micros: AtomicU64,
}

/// Leave to poll a guest once.
pub(crate) struct Turn<'a> {
    turns: &'a Arc<Turns>,
    left_of_round: Option<Duration>,
}

impl Turns {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            max_lanes: tokio::runtime::Handle::current().metrics().num_workers(),
            lanes: AtomicUsize::new(0),
            queue: Mutex::default(),
            has_neighbours: AtomicBool::new(false),
            micros: AtomicU64::new(0),
        })
    }

    /// An agent that is alone need not have its brief work added up.
    pub fn note_neighbours(&self) {
        self.has_neighbours.store(true, Relaxed);
    }

    pub fn try_take(self: &Arc<Self>) -> Option<Turn<'_>> {
        (self.lanes.load(Relaxed) < self.max_lanes).then_some(Turn { turns: self, left_of_round: None })
    }

    pub async fn take(self: &Arc<Self>) -> Turn<'_> {
        let (sender, called) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            if let Some(turn) = self.try_take() {
                return turn;
            }
            queue.push_back(sender);
        }
        Turn { turns: self, left_of_round: called.await.ok() }
    }

    fn call_next(queue: &mut VecDeque<oneshot::Sender<Duration>>, left_of_round: Duration) -> bool {
        std::iter::from_fn(|| queue.pop_front()).any(|next| next.send(left_of_round).is_ok())
    }

    fn open_lane(self: &Arc<Self>) {
        let _queue = self.queue.lock();
        if self.lanes.load(Relaxed) < self.max_lanes {
            self.lanes.fetch_add(1, Relaxed);
            tokio::spawn(self.clone().lane());
        }
    }

    async fn lane(self: Arc<Self>) {
        loop {
            tokio::task::yield_now().await;
            let mut queue = self.queue.lock();
            if !Self::call_next(&mut queue, WORTH_A_TURN) {
                self.lanes.fetch_sub(1, Relaxed);
                return;
            }
        }
    }
}

impl Turn<'_> {
    pub fn end(self, took: Duration) {
        let turns = self.turns;
        if let Some(left) = self.left_of_round.and_then(|left| left.checked_sub(took)) {
            Turns::call_next(&mut turns.queue.lock(), left);
            return;
        }
        let adds_up = || {
            let micros = took.as_micros() as u64;
            turns.has_neighbours.load(Relaxed)
                && turns.micros.fetch_add(micros, Relaxed) + micros >= WORTH_A_TURN.as_micros() as u64
        };
        if took >= WORTH_A_TURN || adds_up() {
            turns.micros.store(0, Relaxed);
            turns.open_lane();
        }
    }
}
