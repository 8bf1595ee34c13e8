//! Host code in stream order.

use std::panic::Location;
use std::{fmt, ptr};

use bytemuck::Pod;

use super::copy::Shape;
use crate::backend::Touch;
use crate::basics::mutex::Mutex;
use crate::basics::{Access, Result, Site, ensure, rank};
use crate::engine::{Callback, ClaimHolder, Guards, Span, Step, Use, Uses};
use crate::handles::{Binding, Buffer, HostAccess, HostMut, HostRef, Stream};

/// A callback's access to the pinned memory that it declared.
pub struct Host {
    declared: Vec<Touch>,
    /// By address.
    guards: Mutex<Guards, rank::Leaf>,
}

impl Host {
    /// Lends `buffer`, which must lie within a declared view.
    pub fn get<'a, T: Pod>(&'a self, buffer: &'a Buffer<T>) -> Result<HostRef<'a, T>> {
        let access = self.claim(&buffer.span, Access::Read)?;
        // SAFETY: the callback is ordered against writers, and cannot return while `self` is borrowed.
        Ok(unsafe { HostRef::new(buffer, access) })
    }

    /// Lends `buffer`, which must lie within a view declared for writing.
    pub fn get_mut<'a, T: Pod>(&'a self, buffer: &'a Buffer<T>) -> Result<HostMut<'a, T>> {
        let access = self.claim(&buffer.span, Access::Write)?;
        // SAFETY: as in `get`, and it is ordered against readers too.
        Ok(unsafe { HostMut::new(buffer, access) })
    }

    fn claim(&self, span: &Span, access: Access) -> Result<HostAccess<'_>> {
        span.check_pinned()?;
        let requested = span.region();
        let covers = |Touch { region, access: allowed }: &Touch| {
            (*allowed == Access::Write || access == Access::Read)
                && region.address <= requested.address
                && requested.end() <= region.end()
        };
        ensure!(
            requested.len == 0 || self.declared.iter().any(covers),
            InvalidArgument,
            "the callback did not declare {access:?} access to {span}"
        );
        let range = requested.address as usize..requested.end() as usize;
        if range.is_empty() {
            return Ok(HostAccess::Nothing);
        }
        let mut guards = self.guards.lock();
        if guards.has_conflict(&range, access) {
            return Err(ClaimHolder::Guard.make_conflict_error(Use { span, access }));
        }
        guards.add(&range, access);
        Ok(HostAccess::Callback(&self.guards, range, access))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("declared", &self.declared).finish_non_exhaustive()
    }
}

impl Stream {
    /// Runs `body` on the host, in order with this stream's work and with whatever conflicts with
    /// `bindings`. In a graph, it runs on every replay.
    ///
    /// It runs on a driver's thread and stalls the stream, so keep it short. It may drop handles, but
    /// calls into a device fail with [`Callback`](crate::ErrorKind::Callback). If it fails or panics,
    /// the stream carries on, and the next wait on the stream returns the error.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let device = Device::open("mock")?;
    /// let stream = device.stream()?;
    /// let pinned = device.pinned::<u32>(2)?;
    /// stream.fill(&pinned, 20)?;
    ///
    /// let inside = pinned.clone();
    /// stream.callback(&[pinned.write()], move |host| {
    ///     host.get_mut(&inside)?[1] += 1;
    ///     Ok(())
    /// })?;
    /// assert_eq!(*pinned.host()?, [20, 21]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn callback(
        &self,
        bindings: &[Binding<'_>],
        mut body: impl FnMut(&Host) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _span = tracing::trace_span!("callback").entered();
        let uses: Uses<'_> = bindings.iter().map(|binding| binding.0).collect();
        let declared: Vec<_> =
            uses.iter().filter(|used| used.span.len > 0).map(|used| used.to_touch()).collect();
        let run = move || body(&Host { declared: declared.clone(), guards: Mutex::default() });
        self.engine().submit(Callback::new(Location::caller(), run), &uses, Location::caller())
    }
}

/// A copy between two pinned spans, which may overlap.
pub(super) fn copy_on_host(source: &Span, destination: &Span, shape: Shape, site: Site) -> Step {
    let is_overlapping = source.region().overlaps(&destination.region());
    let source_address = source.address() as usize;
    let source_len = source.len;
    let destination_address = destination.address() as usize;
    let body = move || {
        let mut source_address = ptr::with_exposed_provenance::<u8>(source_address);
        // SAFETY: both spans are pinned, hold `shape`, and are this callback's while it runs.
        unsafe {
            // With several rows, no order of copying is right for every overlap.
            let snapshot = (is_overlapping && shape.rows > 1)
                .then(|| std::slice::from_raw_parts(source_address, source_len).to_vec());
            source_address = snapshot.as_ref().map_or(source_address, Vec::as_ptr);
            for row in 0..shape.rows {
                let destination_address = ptr::with_exposed_provenance_mut(
                    destination_address + row * shape.destination_pitch,
                );
                ptr::copy(
                    source_address.add(row * shape.source_pitch),
                    destination_address,
                    shape.width,
                );
            }
        }
        Ok(())
    };
    Step::new(Callback::new(site, body), &[source.read(), destination.write()], site)
}

/// A fill of a pinned span with a value too wide for the driver.
pub(super) fn fill_on_host(span: &Span, value: &[u8], site: Site) -> Step {
    let address = span.address() as usize;
    let len = span.len;
    let value = value.to_vec();
    let body = move || {
        for offset in (0..len).step_by(value.len()) {
            let element = ptr::with_exposed_provenance_mut(address + offset);
            // SAFETY: the span is pinned, holds whole values, and is this callback's while it runs.
            unsafe { ptr::copy_nonoverlapping(value.as_ptr(), element, value.len()) };
        }
        Ok(())
    };
    Step::new(Callback::new(site, body), &[span.write()], site)
}
