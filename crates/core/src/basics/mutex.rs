//! A mutex that has a [rank](super::rank) and is never poisoned.
//!
//! Import it from here for statics and for state that real threads use, which the model checker must
//! not replace. All other state uses [`basics::Mutex`](super::Mutex).

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::rank::{self, HeldRank, Rank};

/// In release builds, this is exactly `parking_lot`'s mutex.
pub(crate) struct Mutex<T, R = rank::Table>(parking_lot::Mutex<T>, PhantomData<R>);

pub(crate) struct MutexGuard<'a, T> {
    guard: parking_lot::MutexGuard<'a, T>,
    _rank: HeldRank,
}

impl<T, R: Rank> Mutex<T, R> {
    #[inline(always)]
    pub(crate) const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value), PhantomData)
    }

    #[inline(always)]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        rank::check_order::<R>();
        MutexGuard { guard: self.0.lock(), _rank: HeldRank::new::<R>() }
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { guard: self.0.try_lock()?, _rank: HeldRank::new::<R>() })
    }

    #[inline(always)]
    #[cfg(not(test))]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// Locks `mutex`, and waits on `condvar` until `is_blocked` returns false.
#[cfg(not(test))]
pub(crate) fn wait_while<T, R: Rank>(
    condvar: &parking_lot::Condvar,
    mutex: &Mutex<T, R>,
    is_blocked: impl FnMut(&mut T) -> bool,
) {
    condvar.wait_while(&mut mutex.lock().guard, is_blocked);
}

// Corral keeps its locked state valid across a panic, which is why it needs no poisoning.
impl<T, R> UnwindSafe for Mutex<T, R> {}
impl<T, R> RefUnwindSafe for Mutex<T, R> {}

impl<T: Default, R: Rank> Default for Mutex<T, R> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: fmt::Debug, R> fmt::Debug for Mutex<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_mutex<R: Rank>() -> Mutex<(), R> {
        Mutex::default()
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "locking rank Queue while holding rank Allocation")]
    fn locking_an_earlier_rank_panics() {
        let allocation = create_mutex::<rank::Allocation>();
        let _guard = allocation.try_lock();
        drop(create_mutex::<rank::Queue>().lock());
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "locking rank PoolShard while holding rank PoolShard")]
    fn nesting_a_rank_that_is_not_nestable_panics() {
        let shard = create_mutex::<rank::PoolShard>();
        let _guard = shard.lock();
        drop(create_mutex::<rank::PoolShard>().lock());
    }

    #[test]
    fn nestable_ranks_try_lock_and_any_unlock_order_are_allowed() {
        let queues = [create_mutex::<rank::Queue>(), create_mutex()];
        let pool = create_mutex::<rank::Pool>();
        let graph = create_mutex::<rank::GraphState>();
        let queue_guards = queues.each_ref().map(Mutex::lock);
        let pool_guard = pool.lock();
        assert!(graph.try_lock().is_some());
        drop(queue_guards);
        drop(pool_guard);
        drop(graph.lock());
    }
}
