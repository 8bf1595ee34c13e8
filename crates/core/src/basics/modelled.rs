//! The model checker's locks, with the methods of the real ones.
//!
//! They ignore ranks: the model checker detects deadlocks itself.

use std::marker::PhantomData;
use std::sync::{PoisonError, TryLockError};

pub(crate) use shuttle::sync::MutexGuard;
pub(crate) use shuttle::sync::atomic::AtomicU64 as AtomicCount;

use super::rank;

pub(crate) struct Mutex<T, R = rank::Table>(shuttle::sync::Mutex<T>, PhantomData<R>);

impl<T: Default, R> Default for Mutex<T, R> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, R> Mutex<T, R> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value), PhantomData)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(crate) struct Condvar(shuttle::sync::Condvar);

impl Condvar {
    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

pub(crate) fn wait_while<T, R>(
    condvar: &Condvar,
    mutex: &Mutex<T, R>,
    is_blocked: impl FnMut(&mut T) -> bool,
) {
    drop(condvar.0.wait_while(mutex.lock(), is_blocked));
}
