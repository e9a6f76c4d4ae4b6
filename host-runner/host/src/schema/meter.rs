//! The keyword that keeps a check within its time and stack, since native code cannot be interrupted from outside.
//!
//! Each subschema is guarded as `{"if": {METER: ...}, "then": SUBSCHEMA}`. Once the allowance is spent every guard
//! fails, so nothing more is entered and the check winds down by itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

use crate::cpu::thread_time;

/// The name of the guard. Its value holds the longest text that the subschema's patterns may be tried on.
pub(super) const METER: &str = "x-meter";

/// Half the stack of a thread that Rust spawns.
const MAX_STACK: usize = 1 << 20;

/// Why a check was given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Spent {
    #[error("it takes too long")]
    Time,
    #[error("its references nest too deeply")]
    Stack,
    #[error("a string is too long for the pattern that it must match")]
    Pattern,
}

#[derive(Clone, Copy)]
struct Allowance {
    /// Processor time, so that a busy machine fails no check.
    cpu_deadline: Duration,
    /// The earliest that the processor time can run out. This clock is far cheaper to read.
    next_look: Instant,
    stack_base: usize,
}

thread_local! {
    static ALLOWANCE: Cell<Result<Allowance, Spent>> = const { Cell::new(Err(Spent::Time)) };
}

/// Runs a check on this thread. Its result means nothing if the allowance ran out, so it is withheld.
pub(super) fn within<T>(time: Duration, check: impl FnOnce() -> T) -> Result<T, Spent> {
    ALLOWANCE.set(Ok(Allowance {
        cpu_deadline: thread_time() + time,
        next_look: Instant::now() + time,
        stack_base: stack_position(),
    }));
    let result = check();
    ALLOWANCE.get().map(|_| result)
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

pub(super) struct Meter {
    pub(super) max_string: Option<usize>,
    pub(super) max_keys: Option<usize>,
}

impl Meter {
    fn admit(&self, instance: &Value, mut allowance: Allowance) -> Result<Allowance, Spent> {
        if stack_position().abs_diff(allowance.stack_base) > MAX_STACK {
            return Err(Spent::Stack);
        }
        let too_long = match instance {
            Value::String(text) => self.max_string.is_some_and(|max| text.len() > max),
            Value::Object(members) => {
                self.max_keys.is_some_and(|max| members.keys().map(|key| key.len() + 1).sum::<usize>() > max)
            }
            _ => false,
        };
        if too_long {
            return Err(Spent::Pattern);
        }
        let now = Instant::now();
        if now >= allowance.next_look {
            allowance.next_look =
                now + allowance.cpu_deadline.checked_sub(thread_time()).ok_or(Spent::Time)?;
        }
        Ok(allowance)
    }
}

impl<'i> Keyword<'i> for Meter {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance).then_some(()).ok_or_else(|| ValidationError::custom("the check was given up"))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        let allowance = ALLOWANCE.get().and_then(|allowance| self.admit(instance, allowance));
        ALLOWANCE.set(allowance);
        allowance.is_ok()
    }
}
