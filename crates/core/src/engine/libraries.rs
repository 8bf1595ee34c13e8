//! Vendor libraries' handles. They are not thread-safe, so a thread borrows a set from a pool.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use crate::backend;
use crate::basics::{Mutex, Result, Site, StreamOptions, process};
use crate::engine::{ClaimGuard, Context, Frontier, OpenDevice, Span};

/// Handles bound to one driver's stream, each made on first use. Fields drop in this order.
pub(crate) struct Libraries {
    handles: Vec<Box<dyn Any + Send>>,
    /// Once a graph has captured these handles, their [token](CaptureHandles::get_ordering_token).
    pub(super) token: Option<Span>,
    /// Each driver's graph that has captured them holds a clone.
    pub(super) graphs: Arc<()>,
    /// The memory of warm-ups whose wait failed, and that may therefore still be running.
    pub(crate) maybe_in_use: Vec<Box<dyn backend::Buffer>>,
    pub(crate) stream: Arc<dyn backend::Stream>,
}

impl Libraries {
    #[inline]
    pub(crate) fn get<T: Any>(&mut self) -> Option<&mut T> {
        self.handles.iter_mut().find_map(|handle| handle.downcast_mut())
    }

    /// Returns the handle of that type that was there before.
    pub(crate) fn insert<T: Any + Send>(&mut self, handle: T) -> Option<T> {
        match self.get() {
            Some(old) => return Some(std::mem::replace(old, handle)),
            None => self.handles.push(Box::new(handle)),
        }
        None
    }

    /// Waits for the replays that use these handles, and keeps new ones out until the result is
    /// dropped. Call it before running anything on them.
    pub(crate) fn exclude_replays(&self) -> Result<Option<ClaimGuard>> {
        self.token.as_ref().map(ClaimGuard::wait_until_unused).transpose()
    }

    /// Whether some driver's graph uses these handles.
    pub(crate) fn is_captured(&self) -> bool {
        Arc::strong_count(&self.graphs) > 1
    }
}

impl Drop for Libraries {
    fn drop(&mut self) {
        // SAFETY: a set that has warmed up has a private stream, and is dropped only where a driver
        // may be called.
        if !self.maybe_in_use.is_empty() && unsafe { self.stream.synchronize() }.is_err() {
            std::mem::forget(std::mem::take(&mut self.maybe_in_use));
        }
    }
}

/// Idle sets of handles. There is one, unless threads have raced for it.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "a set moves in and out on every call")]
pub(super) struct HandlePool(Mutex<Vec<Box<Libraries>>>);

/// A set of handles, put back on drop.
pub(crate) struct Borrowed<'a> {
    libraries: Option<Box<Libraries>>,
    pool: &'a HandlePool,
}

impl HandlePool {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    #[inline]
    pub(super) fn borrow(
        &self,
        stream: impl FnOnce() -> Result<Arc<dyn backend::Stream>>,
    ) -> Result<Borrowed<'_>> {
        process::check_driver_allowed()?;
        let mut libraries = self.0.lock().pop();
        if libraries.is_none() {
            let (handles, token, graphs, maybe_in_use) = Default::default();
            let stream = stream()?;
            libraries = Some(Box::new(Libraries { handles, token, graphs, maybe_in_use, stream }));
        }
        Ok(Borrowed { libraries, pool: self })
    }
}

/// Handles on private streams, from which graphs capture library calls.
#[derive(Default)]
pub(crate) struct CaptureHandles {
    idle: HandlePool,
    /// Those whose capture failed. Their stream is unusable, but older graphs use their workspace.
    failed: HandlePool,
    pub(super) token: OnceLock<Span>,
}

impl CaptureHandles {
    pub(super) fn borrow(&self, context: &Context) -> Result<Borrowed<'_>> {
        self.idle.borrow(|| context.create_stream(&StreamOptions::default()))
    }

    /// A byte that stands for the handles' workspace and inner state. Every recorded library call
    /// declares a write to it, so no two of them ever overlap.
    pub(super) fn get_ordering_token(&self, device: &OpenDevice, site: Site) -> Result<&Span> {
        if let Some(token) = self.token.get() {
            return Ok(token);
        }
        let token = device.create_token("library workspace", site)?;
        Ok(self.token.get_or_init(|| token))
    }

    /// Sets aside handles whose capture failed, and frees those that no graph uses any more.
    pub(super) fn discard<'a>(&'a self, mut libraries: Borrowed<'a>, context: &Context) {
        libraries.pool = &self.failed;
        let unused: Vec<_> =
            self.failed.0.lock().extract_if(.., |libraries| !libraries.is_captured()).collect();
        context.retire_memory(Frontier::default(), unused);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.idle.is_empty() && self.failed.is_empty()
    }

    /// Whether no recording and no graph needs them.
    pub(super) fn is_unused(self: &Arc<Self>) -> bool {
        let is_captured =
            |pool: &HandlePool| pool.0.lock().iter().any(|libraries| libraries.is_captured());
        Arc::strong_count(self) == 1 && !is_captured(&self.idle) && !is_captured(&self.failed)
    }
}

impl Deref for Borrowed<'_> {
    type Target = Libraries;

    #[inline]
    fn deref(&self) -> &Libraries {
        self.libraries.as_ref().expect("only the destructor takes them")
    }
}

impl DerefMut for Borrowed<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Libraries {
        self.libraries.as_mut().expect("only the destructor takes them")
    }
}

impl Drop for Borrowed<'_> {
    #[inline]
    fn drop(&mut self) {
        self.pool.0.lock().extend(self.libraries.take());
    }
}
