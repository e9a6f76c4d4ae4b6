//! Pauses that a provider has asked for.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::net::FIRST_DELAY;
use crate::world::ModelId;

/// When each rate-limited model may be called again. All of a host's runs share a key, and providers limit it by model.
#[derive(Default)]
pub(crate) struct RateLimits(Mutex<HashMap<String, Instant>>);

impl RateLimits {
    /// Longer waits are better spent failing: the caller can decide what to do.
    pub(super) const LONGEST_PAUSE: Duration = Duration::from_mins(1);

    pub(super) fn pause(&self, model: &ModelId, until: Instant) {
        let mut paused = self.0.lock();
        paused.retain(|_, until| *until > Instant::now());
        paused.entry(model.text()).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    pub(super) async fn wait(&self, model: &ModelId) {
        while let Some(until) = self.paused_until(model) {
            tokio::time::sleep_until(until + FIRST_DELAY.mul_f64(rand::random())).await;
        }
    }

    fn paused_until(&self, model: &ModelId) -> Option<Instant> {
        let paused = self.0.lock();
        (!paused.is_empty())
            .then(|| paused.get(&model.text()).copied())
            .flatten()
            .filter(|&until| until > Instant::now())
    }
}
