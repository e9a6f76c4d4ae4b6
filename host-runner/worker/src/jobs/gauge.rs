//! How full each stream is, so that a writer stops short of its size.
//!
//! A stream's `max_bytes` is not safe to reach. nats-server 2.9 leaves a message's overhead out when it checks for room,
//! and then drops the oldest messages to fit. A node of a cluster does so too when it restarts, for an earlier, smaller
//! size. So `--max-store` is kept in the streams' descriptions, and applied here.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Other processes write too, so a reading is good only for so long.
const GOOD_FOR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Gauge {
    /// When the broker was last asked, and the room that is left of what it said.
    reading: Mutex<Option<(Instant, u64)>>,
    asking: tokio::sync::Mutex<()>,
}

impl Gauge {
    /// Counts `bytes` if there is room for them. `ask` gives the room that the stream has now.
    pub async fn take<E>(&self, bytes: u64, ask: impl Future<Output = Result<u64, E>>) -> Result<bool, E> {
        let _alone = self.asking.lock().await;
        if self.take_known(bytes) {
            return Ok(true);
        }
        let room = ask.await?;
        let left = room.checked_sub(bytes);
        *self.reading.lock() = Some((Instant::now(), left.unwrap_or(room)));
        Ok(left.is_some())
    }

    /// Whether the last reading has room for `bytes`, which are then counted.
    pub fn take_known(&self, bytes: u64) -> bool {
        let mut reading = self.reading.lock();
        let fitting = reading.as_mut().filter(|(at, room)| *room >= bytes && at.elapsed() < GOOD_FOR);
        fitting.map(|(_, room)| *room -= bytes).is_some()
    }
}
