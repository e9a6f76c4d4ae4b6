//! Pauses between tries.

use std::time::Duration;

/// Doubles up to a ceiling. Jitter keeps callers that failed together from returning together.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next.mul_f64(rand::random_range(0.5..1.0))).await;
        self.next = self.longest.min(self.next * 2);
    }
}
