//! Allocating memory on a stream.

use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use crate::basics::{Result, Site, ensure};
use crate::engine::{Cache, HOST_ARENA, Request, Span};
use crate::handles::{Buffer, Stream};

impl Stream {
    /// Allocates `len` elements with arbitrary contents, aligned to 256 bytes. Any stream may use
    /// them.
    ///
    /// While recording, the memory is the graph's. Once the buffer is dropped, later allocations of
    /// that recording reuse it; so its contents are arbitrary again at this point of every replay.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_aligned(len, 1)
    }

    /// As [`alloc`](Self::alloc), at a multiple of `align` bytes: a power of two, up to 1 GiB.
    #[track_caller]
    pub fn alloc_aligned<T: Pod>(&self, len: usize, align: usize) -> Result<Buffer<T>> {
        ensure!(
            align.is_power_of_two() && align <= 1 << 30,
            InvalidArgument,
            "the alignment {align} is not a power of two of at most 1 GiB"
        );
        let request = Request::array::<T>(len, Location::caller())?;
        let request = Request { align: request.align.max(align), ..request };
        let cache = self.owner.pool.as_ref().unwrap_or(&self.device.resources().pool);
        self.allocate(cache, request).map(Buffer::new)
    }

    /// Allocates short-lived workspace for a library call. It comes from
    /// [a pool of its own](crate::Device::scratch_pool), so that it does not fragment the main one.
    #[track_caller]
    pub fn scratch(&self, bytes: usize) -> Result<Buffer<u8>> {
        self.allocate_scratch(bytes, Location::caller()).map(Buffer::new)
    }

    pub(crate) fn allocate_scratch(&self, bytes: usize, site: Site) -> Result<Span> {
        self.allocate(&self.device.resources().scratch, Request::bytes(bytes, site))
    }

    /// Pinned memory for the host to fill or to read.
    pub(crate) fn allocate_staging(&self, bytes: usize, site: Site) -> Result<Buffer<u8>> {
        let cache = &self.device.resources().staging;
        let request = Request::bytes(bytes, site);
        Span::pooled(self.owner.clone(), cache, HOST_ARENA, request).map(Buffer::new)
    }

    fn allocate(&self, cache: &Arc<Cache>, request: Request) -> Result<Span> {
        let _span = tracing::trace_span!("allocate", bytes = request.bytes).entered();
        let allocate_new = || Span::pooled(self.owner.clone(), cache, self.timeline().id, request);
        match &self.recorder {
            Some(recorder) => recorder.allocate(request, allocate_new),
            None => allocate_new(),
        }
    }
}
