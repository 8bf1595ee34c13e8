//! The locks and atomics that ordering depends on. Unit tests substitute the model checker's.

#[cfg(not(test))]
pub(crate) use std::sync::atomic::AtomicU64 as AtomicCount;

#[cfg(not(test))]
pub(crate) use parking_lot::Condvar;

#[cfg(test)]
pub(crate) use super::modelled::{AtomicCount, Condvar, Mutex, MutexGuard, wait_while};
#[cfg(not(test))]
pub(crate) use super::mutex::{Mutex, MutexGuard, wait_while};

/// A number that no other call in this process returns.
pub(crate) fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}
