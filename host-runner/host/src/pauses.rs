//! Time that does not count toward a timeout.

use std::pin::{Pin, pin};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// How often a timeout that is all but spent looks again while it is paused.
const LEAST_DELAY: Duration = Duration::from_millis(5);

/// Adds up the time during which at least one [`Pause`] lives.
#[derive(Default)]
pub(crate) struct Pauses(Mutex<Count>);

#[derive(Default)]
struct Count {
    /// How many pauses live, and since when there has been one.
    open: Option<(u32, Instant)>,
    ended: Duration,
}

pub(crate) struct Pause<'a>(&'a Pauses);

impl Pauses {
    pub fn begin(&self) -> Pause<'_> {
        self.0.lock().open.get_or_insert_with(|| (0, Instant::now())).0 += 1;
        Pause(self)
    }

    fn total(&self) -> Duration {
        let count = self.0.lock();
        count.ended + count.open.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    /// Gives `None` once `work` has taken `limit`, besides pauses.
    pub async fn timeout<F: Future>(&self, limit: Duration, mut work: Pin<&mut F>) -> Option<F::Output> {
        let (started, paused_before) = (Instant::now(), self.total());
        let mut left = limit;
        while !left.is_zero() {
            tokio::select! {
                biased;
                output = &mut work => return Some(output),
                () = pin!(sleep(left)) => {}
            }
            let paused = self.total().saturating_sub(paused_before);
            left = limit.saturating_sub(started.elapsed().saturating_sub(paused));
            left = if left.is_zero() { left } else { left.max(LEAST_DELAY) };
        }
        None
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut count = self.0.0.lock();
        match count.open.take() {
            Some((1, since)) => count.ended += since.elapsed(),
            open => count.open = open.map(|(pauses, since)| (pauses - 1, since)),
        }
    }
}
