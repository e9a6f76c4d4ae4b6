//! One run's allowance of calls and tokens. Tokens are reserved before a call and settled after it,
//! so that overlapping calls cannot overshoot together.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Limits;
use crate::usage::{Tokens, Usage};
use crate::world::CallError;

/// How the calls of one capability are counted, and how many a run may make.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    /// Shown in usage and metrics, and limited by `--max-NAME-calls`.
    Reported {
        name: &'static str,
        /// As in "3 HTTP calls".
        noun: &'static str,
        count: fn(&mut Usage) -> &mut u32,
        limit: fn(&Limits) -> u32,
    },
    /// For calls that cost the operator nothing. Each is still a task for the host.
    Unreported {
        /// As in "the run has listed its tools".
        did: &'static str,
        limit: u32,
    },
}

pub(crate) struct Budget {
    limits: Limits,
    ledger: Mutex<Ledger>,
    settled: Notify,
}

struct Ledger {
    usage: Usage,
    unreported: BTreeMap<&'static str, u32>,
    reserved: u64,
    /// What the reservations would charge if dropped now.
    at_risk: u64,
}

/// The size of a generation before it is made.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub likely_prompt: u64,
    pub worst_prompt: u64,
    pub max_tokens: u32,
    /// Whether `max_tokens` is only the default, and so may shrink to fit.
    pub flexible: bool,
}

/// Tokens set aside for one generation. Dropped unsettled, it charges them: a cancelled call is billed too.
pub(crate) struct Reservation<'a> {
    budget: &'a Budget,
    reserved: u64,
    likely_prompt: u64,
    pub max_tokens: u32,
    /// The tokens spent, as reported and as estimated.
    cost: (Tokens, u64),
}

impl Budget {
    pub fn new(limits: Limits, usage: Usage) -> Self {
        Self {
            limits,
            ledger: Mutex::new(Ledger { usage, unreported: BTreeMap::new(), reserved: 0, at_risk: 0 }),
            settled: Notify::new(),
        }
    }

    /// What the run has spent if it ends now, losing the generations in flight.
    pub fn usage(&self) -> Usage {
        let ledger = self.ledger.lock();
        Usage { estimated_tokens: ledger.usage.estimated_tokens + ledger.at_risk, ..ledger.usage }
    }

    pub fn count(&self, counter: Counter) -> Result<(), CallError> {
        let Ledger { usage, unreported, .. } = &mut *self.ledger.lock();
        let (count, limit) = match counter {
            Counter::Reported { count, limit, .. } => (count(usage), limit(&self.limits)),
            Counter::Unreported { did, limit } => (unreported.entry(did).or_default(), limit),
        };
        if *count >= limit {
            return Err(CallError::OverBudget(match counter {
                Counter::Reported { name, noun, .. } => {
                    format!("the run has made its {limit} {noun} calls; raise --max-{name}-calls")
                }
                Counter::Unreported { did, .. } => format!("the run has {did} {limit} times"),
            }));
        }
        *count += 1;
        Ok(())
    }

    /// Takes back the count of a call that was never sent.
    pub fn uncount(&self, counter: Counter) {
        if let Counter::Reported { count, .. } = counter {
            let usage = &mut self.ledger.lock().usage;
            *count(usage) = count(usage).saturating_sub(1);
        }
    }

    /// Waits while other calls' reservations are in the way, since they usually settle for far less.
    pub async fn reserve(&self, estimate: Estimate) -> Result<Reservation<'_>, CallError> {
        loop {
            let settled = self.settled.notified();
            if let Some(reservation) = self.try_reserve(estimate)? {
                return Ok(reservation);
            }
            settled.await;
        }
    }

    fn try_reserve(&self, estimate: Estimate) -> Result<Option<Reservation<'_>>, CallError> {
        let mut ledger = self.ledger.lock();
        let Usage { prompt_tokens, completion_tokens, estimated_tokens, .. } = ledger.usage;
        let limit = self.limits.max_tokens_total();
        let left = limit.saturating_sub(prompt_tokens + completion_tokens + estimated_tokens);
        let needed = estimate.likely_prompt + if estimate.flexible { 1 } else { estimate.max_tokens.into() };
        if needed > left {
            return Err(CallError::OverBudget(format!(
                "the call needs about {needed} tokens and the run has {left} of its {limit} left; raise --max-tokens-total"
            )));
        }
        // A call whose worst case does not fit takes all that is left, and so goes alone.
        let reserved = left.min(estimate.worst_prompt + u64::from(estimate.max_tokens));
        if ledger.reserved + reserved > left {
            return Ok(None);
        }
        let max_tokens =
            estimate.max_tokens.min(u32::try_from(left - estimate.likely_prompt).unwrap_or(u32::MAX));
        let if_lost = estimate.likely_prompt + u64::from(max_tokens);
        ledger.reserved += reserved;
        ledger.at_risk += if_lost;
        let cost = (Tokens::default(), if_lost);
        Ok(Some(Reservation {
            budget: self,
            reserved,
            likely_prompt: estimate.likely_prompt,
            max_tokens,
            cost,
        }))
    }
}

impl Reservation<'_> {
    /// Charges what the provider reported, and estimates for what it left out.
    pub fn settle(mut self, reported: Tokens, likely_completion: u64) {
        let prompt = reported.prompt_tokens.map_or(self.likely_prompt, |_| 0);
        self.cost = (reported, prompt + reported.completion_tokens.map_or(likely_completion, |_| 0));
    }

    /// Charges what was reported and, for the rest, the most that the call could have cost.
    pub fn lose(self, reported: Tokens) {
        let max_tokens = self.max_tokens;
        self.settle(reported, max_tokens.into());
    }

    /// Charges nothing, for a call that the provider turned away.
    pub fn release(mut self) {
        self.cost = Default::default();
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let (reported, estimated) = self.cost;
        let mut ledger = self.budget.ledger.lock();
        ledger.reserved -= self.reserved;
        ledger.at_risk -= self.likely_prompt + u64::from(self.max_tokens);
        ledger.usage.prompt_tokens += u64::from(reported.prompt_tokens.unwrap_or(0));
        ledger.usage.completion_tokens += u64::from(reported.completion_tokens.unwrap_or(0));
        ledger.usage.estimated_tokens += estimated;
        self.budget.settled.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn budget(tokens: u64) -> Budget {
        Budget::new(Limits { max_tokens_total: Some(tokens), ..Limits::default() }, Usage::default())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_fan_out_never_overshoots(limit in 1u64..2000, calls in prop::collection::vec((1u32..200, 1u32..400, any::<bool>(), any::<bool>()), 1..40)) {
            let budget = budget(limit);
            let mut in_flight = Vec::new();
            for (prompt, max_tokens, flexible, settle_now) in calls {
                let estimate = Estimate { likely_prompt: prompt.into(), worst_prompt: u64::from(prompt) * 4, max_tokens, flexible };
                if let Ok(Some(reservation)) = budget.try_reserve(estimate) {
                    let spent = Tokens { prompt_tokens: Some(prompt), completion_tokens: Some(reservation.max_tokens) };
                    if settle_now { reservation.settle(spent, 0) } else { in_flight.push(reservation) }
                }
            }
            let at_worst = budget.usage();
            drop(in_flight);
            let usage = budget.usage();
            prop_assert_eq!(usage, at_worst);
            prop_assert!(usage.prompt_tokens + usage.completion_tokens + usage.estimated_tokens <= limit);
        }
    }

    #[test]
    fn a_call_waits_for_room_and_only_a_default_shrinks() {
        let budget = budget(100);
        let estimate = Estimate { likely_prompt: 10, worst_prompt: 40, max_tokens: 4096, flexible: true };
        let first = budget.try_reserve(estimate).unwrap().unwrap();
        assert_eq!(first.max_tokens, 90);
        assert!(budget.try_reserve(estimate).unwrap().is_none());
        first.release();
        assert!(budget.try_reserve(estimate).unwrap().is_some());
        assert!(budget.try_reserve(Estimate { flexible: false, ..estimate }).is_err());
    }
}
