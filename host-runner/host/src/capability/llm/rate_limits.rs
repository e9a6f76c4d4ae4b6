//! Pauses that a provider has asked for.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::net::FIRST_DELAY;
use crate::world::Provider;

/// When each rate-limited provider may be called again, shared by all of a host's runs since they share its key.
#[derive(Default)]
pub(crate) struct RateLimits(Mutex<HashMap<Provider, Instant>>);

impl RateLimits {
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
