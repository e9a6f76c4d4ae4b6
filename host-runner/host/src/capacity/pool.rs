//! The arithmetic of reserves, for slots and for bytes alike.

use std::collections::BTreeMap;

pub(super) const NO_AGENT: usize = 0;
/// The reserves together are this fraction of the limit.
const RESERVED_FRACTION: u64 = 4;

/// A quantity that agents share. Each may take all but the unused reserves of the others.
pub(super) struct Pool {
    pub limit: u64,
    used: BTreeMap<usize, u64>,
    total: u64,
    reserve: u64,
    /// What is left of all the reserves.
    set_aside: u64,
}

impl Pool {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: [(NO_AGENT, 0)].into(), total: 0, reserve: 0, set_aside: 0 }
    }

    pub fn join(&mut self, key: usize) {
        self.used.insert(key, 0);
        self.divide();
    }

    pub fn leave(&mut self, key: usize) {
        self.used.remove(&key);
        self.divide();
    }

    fn divide(&mut self) {
        let agents = (self.used.len() as u64 - 1).max(1);
        self.reserve = (self.limit / agents / RESERVED_FRACTION).max(1).min(self.limit / agents);
        self.set_aside = self.used.keys().map(|&key| self.unused_reserve(key)).sum();
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn used(&self, key: usize) -> u64 {
        self.used.get(&key).copied().unwrap_or(0)
    }

    pub fn unused_reserve(&self, key: usize) -> u64 {
        if key == NO_AGENT { 0 } else { self.reserve.saturating_sub(self.used(key)) }
    }

    /// Whether some of what `key` holds could go to others.
    pub fn is_past_reserve(&self, key: usize) -> bool {
        self.used(key) > if key == NO_AGENT { 0 } else { self.reserve }
    }

    /// The total at which `key` may take no more than its own reserve.
    pub fn ceiling(&self, key: usize) -> u64 {
        self.limit - (self.set_aside - self.unused_reserve(key))
    }

    pub fn room(&self, key: usize) -> u64 {
        self.ceiling(key).saturating_sub(self.total).max(self.unused_reserve(key))
    }

    /// Counts `amount`, whether or not there is room.
    pub fn take(&mut self, key: usize, amount: u64) {
        self.change(key, |used| used + amount);
    }

    pub fn give_back(&mut self, key: usize, amount: u64) {
        self.change(key, |used| used - amount);
    }

    fn change(&mut self, key: usize, apply: impl Fn(u64) -> u64) {
        let reserve = if key == NO_AGENT { 0 } else { self.reserve };
        let Some(used) = self.used.get_mut(&key) else { return };
        let before = std::mem::replace(used, apply(*used));
        self.set_aside = self.set_aside - reserve.saturating_sub(before) + reserve.saturating_sub(*used);
        self.total = apply(self.total);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_others_take_each_agent_can_still_take_its_reserve(
            limit in 1u64..2000,
            agents in 1usize..6,
            steps in prop::collection::vec((0usize..6, 0u64..800, any::<bool>()), 0..60),
        ) {
            let mut pool = Pool::new(limit);
            (1..=agents).for_each(|key| pool.join(key));
            for (key, amount, takes) in steps.into_iter().filter(|(key, ..)| *key <= agents) {
                match takes {
                    true => pool.take(key, amount.min(pool.room(key))),
                    false => pool.give_back(key, amount.min(pool.used(key))),
                }
            }
            (1..=agents).for_each(|key| pool.take(key, pool.unused_reserve(key)));
            prop_assert!(pool.total() <= limit);
            prop_assert!((1..=agents).all(|key| pool.used(key) >= limit / agents as u64 / RESERVED_FRACTION));
        }
    }

    #[test]
    fn one_agent_may_take_all_but_the_reserves_of_the_others() {
        let room_among = |limit, agents| {
            let mut pool = Pool::new(limit);
            (1..=agents).for_each(|key| pool.join(key));
            pool.room(1)
        };
        assert_eq!([1, 2, 50].map(|agents| room_among(1000, agents)), [1000, 875, 755]);
        assert_eq!([1, 2, 3].map(|agents| room_among(2, agents)), [2, 1, 2]);
    }
}
