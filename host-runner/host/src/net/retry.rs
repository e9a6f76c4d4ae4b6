//! When to try a failed call again.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use tokio::time::Instant;

use crate::usage::Tokens;
use crate::world::CallError;

pub(crate) const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(8);

/// One failed attempt.
#[derive(Debug)]
pub struct BackendError {
    /// What the guest gets if no later attempt succeeds.
    pub error: CallError,
    /// Whether another attempt might succeed.
    pub transient: bool,
    /// How long the service asked callers to stay away.
    pub retry_after: Option<Duration>,
    /// Set if a model had begun to answer, so that the attempt is billed. It holds the counts that are known.
    pub billed: Option<Tokens>,
}

impl BackendError {
    /// A failure that is worth another attempt.
    pub fn transient(error: CallError, retry_after: Option<Duration>) -> Self {
        Self { error, transient: true, retry_after, billed: None }
    }

    /// The same failure, of a generation that its provider bills.
    pub fn billed(self, tokens: Tokens) -> Self {
        Self { billed: Some(tokens), ..self }
    }
}

impl From<CallError> for BackendError {
    fn from(error: CallError) -> Self {
        Self { error, transient: false, retry_after: None, billed: None }
    }
}

/// The delay in a `Retry-After` header, which is seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}

/// The attempts that one call has left.
pub(crate) struct Retries {
    left: u32,
    delay: Duration,
    deadline: Instant,
}

impl Retries {
    pub fn new(retries: u32, deadline: Instant) -> Self {
        Self { left: retries, delay: FIRST_DELAY, deadline }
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
