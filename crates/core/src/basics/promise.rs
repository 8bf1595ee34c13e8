//! A value that another thread will provide, for blocking and for `.await` alike.

use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use crate::basics::mutex::Mutex;
use crate::basics::rank;

#[derive(Debug)]
pub(crate) struct Promise<T> {
    value: OnceLock<T>,
    waker: Mutex<Option<Waker>, rank::Leaf>,
}

impl<T> Default for Promise<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), waker: Mutex::new(None) }
    }
}

impl<T: Clone> Promise<T> {
    pub(crate) fn fulfill(&self, value: T) {
        _ = self.value.set(value);
        let waker = self.waker.lock().take();
        if let Some(waker) = waker {
            // A panic in one executor's waker must not prevent waking the others.
            _ = std::panic::catch_unwind(|| waker.wake());
        }
    }

    pub(crate) fn wait(&self) -> T {
        self.value.wait().clone()
    }

    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<T> {
        let waker = context.waker().clone();
        let _replaced = self.waker.lock().replace(waker);
        self.value.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}
