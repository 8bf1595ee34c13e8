//! The host's access to pinned memory.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::panic::Location;

use bytemuck::Pod;

use crate::basics::mutex::Mutex;
use crate::basics::{Access, Result, Site, ensure, rank};
use crate::engine::{ClaimGuard, Guards, Span, Use};
use crate::handles::Buffer;

/// The mechanism that excludes conflicting accesses to a guard's memory.
pub(crate) enum HostAccess<'a> {
    /// The view is empty.
    Nothing,
    Host(#[expect(dead_code, reason = "held for its destructor")] ClaimGuard),
    /// In a callback, stream order excludes the device, and this excludes the callback's other
    /// guards.
    Callback(&'a Mutex<Guards, rank::Leaf>, Range<usize>, Access),
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if let Self::Callback(guards, range, access) = self {
            guards.lock().remove(range, *access);
        }
    }
}

/// Shared access to pinned memory from the host. Operations that would write it fail meanwhile.
pub struct HostRef<'a, T> {
    buffer: &'a Buffer<T>,
    _access: HostAccess<'a>,
}

/// Exclusive access to pinned memory from the host. Operations that would use it fail meanwhile.
pub struct HostMut<'a, T>(HostRef<'a, T>);

impl<'a, T: Pod> HostRef<'a, T> {
    /// # Safety
    ///
    /// `buffer` is pinned, and nothing writes it while `access` lives.
    pub(crate) unsafe fn new(buffer: &'a Buffer<T>, access: HostAccess<'a>) -> Self {
        Self { buffer, _access: access }
    }

    fn elements(&self) -> *mut [T] {
        let first = match self.buffer.len() {
            0 => std::ptr::dangling_mut(),
            _ => std::ptr::with_exposed_provenance_mut(self.buffer.address() as usize),
        };
        std::ptr::slice_from_raw_parts_mut(first, self.buffer.len())
    }
}

impl<'a, T: Pod> HostMut<'a, T> {
    /// # Safety
    ///
    /// `buffer` is pinned, and nothing else reads or writes it while `access` lives.
    pub(crate) unsafe fn new(buffer: &'a Buffer<T>, access: HostAccess<'a>) -> Self {
        Self(HostRef { buffer, _access: access })
    }
}

impl<T: Pod> Buffer<T> {
    /// Waits for pending writes to this pinned buffer, then lends it to the host.
    ///
    /// While the guard lives, or if it is forgotten, conflicting operations and guards fail with
    /// [`Busy`](crate::ErrorKind::Busy).
    ///
    /// ```
    /// # use corral_gpu::{Device, ErrorKind};
    /// let device = Device::open("mock")?;
    /// let stream = device.stream()?;
    /// let pinned = device.pinned::<u32>(3)?;
    /// stream.copy(&stream.upload(&[1, 2, 3])?, &pinned)?;
    ///
    /// let guard = pinned.host()?;
    /// assert_eq!(*guard, [1, 2, 3]);
    /// assert_eq!(stream.fill(&pinned, 0).unwrap_err().kind(), ErrorKind::Busy);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn host(&self) -> Result<HostRef<'_, T>> {
        self.host_at(Location::caller())
    }

    pub(crate) fn host_at(&self, site: Site) -> Result<HostRef<'_, T>> {
        let access = self.claim(Access::Read, site)?;
        // SAFETY: earlier writes have finished, and the claim refuses later ones.
        Ok(unsafe { HostRef::new(self, access) })
    }

    /// As [`host`](Self::host), for writing: it waits for pending reads too.
    #[track_caller]
    pub fn host_mut(&self) -> Result<HostMut<'_, T>> {
        self.host_mut_at(Location::caller())
    }

    pub(crate) fn host_mut_at(&self, site: Site) -> Result<HostMut<'_, T>> {
        let access = self.claim(Access::Write, site)?;
        // SAFETY: earlier uses have finished, and the claim refuses later ones.
        Ok(unsafe { HostMut::new(self, access) })
    }

    fn claim(&self, access: Access, site: Site) -> Result<HostAccess<'_>> {
        self.span.check_pinned()?;
        ClaimGuard::for_host(Use { span: &self.span, access }, site).map(HostAccess::Host)
    }
}

impl Span {
    pub(crate) fn check_pinned(&self) -> Result<()> {
        ensure!(
            self.is_pinned(),
            InvalidArgument,
            "the host cannot reach {self}, which are device memory; download them, or use \
             Device::pinned"
        );
        Ok(())
    }
}

impl<T: Pod> Deref for HostRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: pinned memory is initialised host memory, the buffer keeps it alive and aligned,
        // any bytes are a valid `T`, and the guard excludes writers.
        unsafe { &*self.elements() }
    }
}

impl<T: Pod> Deref for HostMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Pod> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `HostRef`, and this guard excludes readers too.
        unsafe { &mut *self.0.elements() }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for HostRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for HostMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
