//! Allocating from the driver, and releasing cached memory when the driver has none.

use std::sync::{Arc, Weak};

use crate::backend;
use crate::basics::{Condvar, ErrorKind, Memory, Mutex, Result, error, rank, wait_while};
use crate::engine::trace::Scope;
use crate::engine::{Cache, ClaimHolder, Context, MemorySnapshot};

/// A device's pools, and their in-progress calls to the driver's allocator.
#[derive(Default)]
pub(crate) struct DriverMemory {
    pub(super) caches: Mutex<Vec<Weak<Cache>>, rank::Leaf>,
    call_state: Mutex<CallState, rank::Leaf>,
    call_state_changed: Condvar,
}

#[derive(Default)]
struct CallState {
    /// Allocations and frees that are in progress.
    call_count: usize,
    /// The only thread that may start an allocation, if one has run out of memory.
    exclusive: Option<ClaimHolder>,
}

/// An allocation or a free that is in progress.
pub(crate) struct DriverCall<'a>(&'a DriverMemory);

/// Keeps other threads from allocating. It is empty if this thread has one already.
struct ExclusiveGuard<'a>(Option<&'a DriverMemory>);

impl DriverMemory {
    pub(crate) fn begin_free(&self) -> DriverCall<'_> {
        self.call_state.lock().call_count += 1;
        DriverCall(self)
    }

    pub(super) fn begin_allocation(&self) -> DriverCall<'_> {
        self.update_unless_excluded(|call_state| call_state.call_count += 1);
        DriverCall(self)
    }

    fn exclude_other_threads(&self) -> ExclusiveGuard<'_> {
        let mut is_nested = false;
        self.update_unless_excluded(|call_state| {
            is_nested = call_state.exclusive.replace(ClaimHolder::this_thread()).is_some();
        });
        ExclusiveGuard((!is_nested).then_some(self))
    }

    /// Waits until no other thread is exclusive.
    fn update_unless_excluded(&self, mut update: impl FnMut(&mut CallState)) {
        wait_while(&self.call_state_changed, &self.call_state, |call_state| {
            let is_excluded =
                call_state.exclusive.is_some_and(|owner| owner != ClaimHolder::this_thread());
            if !is_excluded {
                update(call_state);
            }
            is_excluded
        });
    }

    fn wait_for_calls(&self) {
        wait_while(&self.call_state_changed, &self.call_state, |call_state| {
            call_state.call_count > 0
        });
    }

    pub(super) fn list_caches(&self, predicate: impl Fn(Memory) -> bool) -> Vec<Arc<Cache>> {
        let all: Vec<_> = self.caches.lock().iter().filter_map(Weak::upgrade).collect();
        all.into_iter().filter(|cache| predicate(cache.memory)).collect()
    }
}

impl Drop for DriverCall<'_> {
    fn drop(&mut self) {
        self.0.call_state.lock().call_count -= 1;
        self.0.call_state_changed.notify_all();
    }
}

impl Drop for ExclusiveGuard<'_> {
    fn drop(&mut self) {
        if let Some(memory) = self.0 {
            memory.call_state.lock().exclusive = None;
            memory.call_state_changed.notify_all();
        }
    }
}

impl Context {
    /// Allocates straight from the driver.
    pub(super) fn allocate(
        &self,
        _: &DriverCall<'_>,
        bytes: usize,
        memory: Memory,
    ) -> Result<Box<dyn backend::Buffer>> {
        if memory == Memory::Device && bytes as u64 > self.info.total_memory {
            let name = &self.name;
            let total = self.info.total_memory;
            return Err(error!(
                OutOfMemory,
                "cannot allocate {bytes} bytes: {name} has {total} bytes in total"
            ));
        }
        let mut scope = Scope::call("allocate from the driver", None);
        scope.set("bytes", || bytes);
        // SAFETY: no caller asks for zero bytes, and the result is dropped only by `collect`, by a
        // cache that has seen its work complete, or before any work has used it.
        self.call(|device| unsafe { device.allocate(bytes, memory) })
    }

    /// Allocates device memory outside every pool. If the driver has none, the pools' caches are
    /// released first.
    pub(crate) fn allocate_dedicated(&self, bytes: usize) -> Result<Box<dyn backend::Buffer>> {
        self.collect();
        let allocate =
            || self.allocate(&self.driver_memory.begin_allocation(), bytes, Memory::Device);
        match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let retried =
                    self.retry_after_trim(Memory::Device, || self.could_fit_bytes(bytes), allocate);
                retried.map_err(|error| {
                    let error = error.context(format_args!("allocating {bytes} bytes"));
                    MemorySnapshot::add_owners_to_error(self, Memory::Device, error)
                })
            }
            result => result,
        }
    }

    /// Whether `bytes` of device memory fit beside the live buffers.
    pub(super) fn could_fit_bytes(&self, bytes: usize) -> bool {
        let caches = self.driver_memory.list_caches(|memory| memory == Memory::Device);
        let in_use: usize = caches.iter().map(|cache| cache.stats().in_use).sum();
        in_use.saturating_add(bytes) as u64 <= self.info.total_memory
    }

    /// Frees all cached `memory` that no live buffer holds, and then calls `allocate`.
    ///
    /// Other threads may take that memory first, or keep reusing their cached blocks. So if the request
    /// still fails although it `could_fit`, they are kept from allocating, and segments are taken from
    /// the pools before their work is waited for. The pools can then only shrink, so the loop ends.
    pub(crate) fn retry_after_trim<T>(
        &self,
        memory: Memory,
        could_fit: impl Fn() -> bool,
        mut allocate: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let is_out_of_memory = |result: &Result<T>| {
            result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let has_released = self.release_cached(memory)?;
        let result = allocate();
        if !(has_released && is_out_of_memory(&result) && could_fit()) {
            return result;
        }
        let _scope = Scope::call("out of memory: release the pools' caches", None);
        let _exclusive = self.driver_memory.exclude_other_threads();
        loop {
            self.driver_memory.wait_for_calls();
            let caches = self.driver_memory.list_caches(|kind| kind == memory);
            let segment_count: usize = caches.into_iter().map(|cache| cache.retire_unused()).sum();
            self.retired_dependencies().wait_unless_stalled()?;
            self.collect_all();
            self.driver_memory.wait_for_calls();
            let result = allocate();
            if segment_count == 0 || !is_out_of_memory(&result) {
                return result;
            }
        }
    }

    /// Frees the cached `memory`. Returns false if that would block on other ranks.
    fn release_cached(&self, memory: Memory) -> Result<bool> {
        let _scope = Scope::call("out of memory: release the pools' caches", None);
        if self.health.remote.wait_for_free_permit().is_err() {
            return Ok(false);
        }
        self.retired_dependencies().wait_unless_stalled()?;
        self.collect_all();
        match self
            .driver_memory
            .list_caches(|kind| kind == memory)
            .iter()
            .try_for_each(|cache| cache.trim())
        {
            Err(error) if error.kind() == ErrorKind::Busy => Ok(false),
            trimmed => trimmed.map(|()| true),
        }
    }
}
