//! When to try a failed call again.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::protocol::Provider;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(8);

/// The attempts that one call has left.
pub(super) struct Retries {
    left: u32,
    delay: Duration,
    deadline: Instant,
}

impl Retries {
    pub fn new(retries: u32, timeout: Duration) -> Self {
        Self { left: retries, delay: FIRST_DELAY, deadline: Instant::now() + timeout }
    }

    /// When the next attempt is due, unless none is left or it would fall after the deadline.
    pub fn next(&mut self, retry_after: Option<Duration>) -> Option<Instant> {
        self.left = self.left.checked_sub(1)?;
        // Jitter keeps runs that failed together from returning together.
        let backoff = self.delay.mul_f64(rand::random_range(0.5..1.0));
        self.delay = LONGEST_DELAY.min(self.delay * 2);
        Instant::now().checked_add(retry_after.unwrap_or(backoff)).filter(|&due| due < self.deadline)
    }
}

/// When each rate-limited provider may be called again, shared by all of a host's runs since they share its key.
#[derive(Default)]
pub(crate) struct SharedBackoff(Mutex<HashMap<Provider, Instant>>);

impl SharedBackoff {
    /// Longer waits are better spent failing: the caller can decide what to do.
    pub(super) const LONGEST_PAUSE: Duration = Duration::from_mins(1);

    pub(super) fn pause(&self, provider: Provider, until: Instant) {
        let mut paused = self.0.lock();
        paused.entry(provider).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    pub(super) async fn wait(&self, provider: Provider) {
        while let Some(until) = self.paused_until(provider) {
            tokio::time::sleep_until(until + FIRST_DELAY.mul_f64(rand::random())).await;
        }
    }

    fn paused_until(&self, provider: Provider) -> Option<Instant> {
        let paused = self.0.lock();
        paused.get(&provider).copied().filter(|&until| until > Instant::now())
    }
}
