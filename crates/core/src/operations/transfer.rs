//! Moving ordinary slices to and from the device.
//!
//! No transfer depends on a borrow lasting: a slice is staged through pinned memory, unless it is so
//! short that the backend copies it during the call. Large ones are cut into chunks that several
//! threads stage at once, because one thread's `memcpy` is several times slower than the bus.

use std::num::NonZero;
use std::panic::Location;
use std::sync::LazyLock;

use bytemuck::Pod;

use super::copy::Shape;
use crate::backend::EventKind;
use crate::basics::mutex::Mutex;
use crate::basics::{Result, Site, ensure, error, rank};
use crate::engine::trace::Scope;
use crate::engine::{ClaimGuard, ClaimHolder, Span, Work};
use crate::handles::{Buffer, Stream};

pub(super) const CHUNK_BYTES: usize = 4 << 20;

static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(8));

impl Stream {
    /// Allocates a buffer and [uploads](Self::upload_into) `data` to it.
    #[track_caller]
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc(data.len())?;
        self.upload_into(data, &buffer)?;
        Ok(buffer)
    }

    /// Copies `data` into `buffer`, which has the same length.
    ///
    /// It returns once `data` has been staged, which for up to 4 MiB does not wait for the stream,
    /// unless 128 MiB of uploads are pending on it. While recording, the graph keeps a snapshot of
    /// `data`.
    #[track_caller]
    pub fn upload_into<T: Pod>(&self, data: &[T], buffer: &Buffer<T>) -> Result<()> {
        let data_len = data.len();
        let capacity = buffer.len();
        ensure!(
            data_len == capacity,
            InvalidArgument,
            "cannot upload {data_len} elements to a buffer of {capacity}"
        );
        self.upload_bytes(&buffer.span, bytemuck::cast_slice(data), Location::caller())
    }

    /// Waits for the work that writes `buffer`, and returns its contents.
    #[track_caller]
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut data = bytemuck::try_zeroed_vec(buffer.len()).map_err(|()| {
            error!(
                OutOfMemory,
                "the host is out of memory for a download of {} bytes", buffer.span.len
            )
        })?;
        self.download_into(buffer, &mut data)?;
        Ok(data)
    }

    /// As [`download`](Self::download), into a slice of the same length.
    #[track_caller]
    pub fn download_into<T: Pod>(&self, buffer: &Buffer<T>, data: &mut [T]) -> Result<()> {
        let buffer_len = buffer.len();
        let capacity = data.len();
        ensure!(
            buffer_len == capacity,
            InvalidArgument,
            "cannot download {buffer_len} elements into a slice of {capacity}"
        );
        self.download_bytes(&buffer.span, bytemuck::cast_slice_mut(data), Location::caller())
    }

    pub(crate) fn upload_bytes(&self, span: &Span, data: &[u8], site: Site) -> Result<()> {
        let _span = tracing::trace_span!("upload", bytes = data.len()).entered();
        let _scope = Scope::call("upload", Some(site));
        self.device.0.check_accessible(&[span.write()])?;
        if data.is_empty() {
            return self.engine().submit_all(&[]);
        }
        if self.recorder.is_some() {
            let eager = self.eager();
            let snapshot = eager.alloc::<u8>(data.len())?.with_label("upload snapshot");
            eager.upload_bytes(&snapshot.span, data, site)?;
            return self.copy_spans(&snapshot.span, span, Shape::contiguous(data.len()), site);
        }
        let is_local = !span.is_pinned() && span.context().id == self.device.context().id;
        if is_local && data.len() <= self.state().queue.native.upload_limit() {
            return self.engine().enqueue(
                Work::Upload(span.address(), data),
                &[span.write()],
                site,
            );
        }
        let _claim = (data.len() > CHUNK_BYTES)
            .then(|| ClaimGuard::for_steps(&[span.write()]))
            .transpose()?;
        let bytes_per_thread = get_bytes_per_thread(data.len());
        run_in_parallel(data.chunks(bytes_per_thread).enumerate(), |(index, data)| {
            let mut staging_buffers = StagingBuffers::new(self, data.len(), site);
            for (chunk_index, chunk) in data.chunks(CHUNK_BYTES).enumerate() {
                let staging_buffer = staging_buffers.get(chunk_index, chunk.len())?;
                staging_buffer.host_mut_at(site)?.copy_from_slice(chunk);
                staging_buffers.copy(
                    &staging_buffer.span,
                    &span.slice(index * bytes_per_thread + chunk_index * CHUNK_BYTES, chunk.len()),
                )?;
                if chunk_index < 2 {
                    self.state().limit_staging(chunk.len())?;
                }
            }
            Ok(())
        })
    }

    fn download_bytes(&self, span: &Span, data: &mut [u8], site: Site) -> Result<()> {
        let _span = tracing::trace_span!("download", bytes = data.len()).entered();
        let _scope = Scope::call("download", Some(site));
        self.check_eager("reading a buffer")?;
        self.device.0.check_accessible(&[span.read()])?;
        if data.is_empty() {
            return self.engine().submit_all(&[]);
        }
        let _claim = (data.len() > CHUNK_BYTES)
            .then(|| ClaimGuard::for_steps(&[span.read()]))
            .transpose()?;
        let bytes_per_thread = get_bytes_per_thread(data.len());
        run_in_parallel(data.chunks_mut(bytes_per_thread).enumerate(), |(index, data)| {
            let mut staging_buffers = StagingBuffers::new(self, data.len(), site);
            let mut in_flight: Option<(Buffer<u8>, &mut [u8])> = None;
            let collect = |in_flight: Option<(Buffer<u8>, &mut [u8])>| {
                in_flight.map_or(Ok(()), |(staging_buffer, chunk)| {
                    staging_buffer.host_at(site).map(|staged| chunk.copy_from_slice(&staged))
                })
            };
            for (chunk_index, chunk) in data.chunks_mut(CHUNK_BYTES).enumerate() {
                let staging_buffer = staging_buffers.get(chunk_index, chunk.len())?;
                staging_buffers.copy(
                    &span.slice(index * bytes_per_thread + chunk_index * CHUNK_BYTES, chunk.len()),
                    &staging_buffer.span,
                )?;
                collect(in_flight.replace((staging_buffer, chunk)))?;
            }
            collect(in_flight)
        })
    }
}

/// One thread's double buffer of pinned chunks: the host accesses one while the device copies the
/// other.
struct StagingBuffers<'a> {
    stream: &'a Stream,
    chunks: [Option<Buffer<u8>>; 2],
    is_pipelined: bool,
    site: Site,
}

impl<'a> StagingBuffers<'a> {
    fn new(stream: &'a Stream, bytes: usize, site: Site) -> Self {
        Self { stream, chunks: [None, None], is_pipelined: bytes > CHUNK_BYTES, site }
    }

    /// Only the last chunk is short, so a slot's first is its largest.
    fn get(&mut self, chunk_index: usize, bytes: usize) -> Result<Buffer<u8>> {
        match &mut self.chunks[chunk_index % 2] {
            Some(chunk) => chunk.view(..bytes),
            empty => Ok(empty.insert(self.stream.allocate_staging(bytes, self.site)?).clone()),
        }
    }

    fn copy(&self, source: &Span, destination: &Span) -> Result<()> {
        self.stream.copy_spans(source, destination, Shape::contiguous(source.len), self.site)?;
        if self.is_pipelined {
            // Without an event of its own, waiting for this chunk would wait for the next ones too.
            self.stream.timeline().record_event(EventKind::Ordering)?;
        }
        Ok(())
    }
}

/// The bytes per thread: a multiple of [`CHUNK_BYTES`] that is large enough to justify a thread.
fn get_bytes_per_thread(bytes: usize) -> usize {
    bytes.div_ceil(*MAX_THREADS).next_multiple_of(CHUNK_BYTES).max(2 * CHUNK_BYTES)
}

fn run_in_parallel<T>(
    mut parts: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let workers = parts.len() - 1;
    if workers == 0 {
        return parts.try_for_each(work);
    }
    let parts = Mutex::<_, rank::Leaf>::new(parts);
    let holder = ClaimHolder::this_thread();
    let drain = || std::iter::from_fn(|| parts.lock().next()).try_for_each(&work);
    std::thread::scope(|scope| {
        let run_worker = || {
            holder.assign_to_this_thread();
            drain()
        };
        // If a thread cannot start, the others take its share.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, run_worker).ok();
        let workers: Vec<_> = (0..workers).filter_map(spawn).collect();
        workers.into_iter().fold(drain(), |result, worker| {
            result.and(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
