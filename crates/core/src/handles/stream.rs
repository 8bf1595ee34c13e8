//! Streams.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::basics::{Capability, Error, Memory, Priority, Result, StreamOptions, ensure};
use crate::engine::trace::{self, Scope};
use crate::engine::{
    Lease, Owner, Recorder, StreamOwner, StreamRef, StreamState, Timeline, poll_until,
};
use crate::handles::{Device, Pool};

/// A queue of work on one device.
///
/// Whatever streams and threads a program uses, it gets the result of running its operations one by
/// one in the order they were submitted. Corral makes a stream wait for another only where their
/// accesses conflict, so independent work overlaps.
///
/// ```
/// # use corral_gpu::Device;
/// let device = Device::open("mock")?;
/// let producer = device.stream()?;
/// let consumer = device.stream()?;
/// let x = producer.upload(&[1u8, 2, 3])?;
/// let y = consumer.alloc(3)?;
/// consumer.copy(&x, &y)?; // Waits for the upload.
/// producer.fill(&x, 0)?; // Waits for the copy.
/// assert_eq!(producer.download(&y)?, [1, 2, 3]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    lease: Arc<Lease>,
    /// The owner of its allocations, which names their pool.
    pub(super) owner: Arc<Owner>,
    pub(crate) recorder: Option<Recorder>,
    /// Declared last, so that the other fields drop before the device can start to close.
    pub(crate) device: Device,
}

impl Device {
    /// A new stream. A device has at most 1,024 at a time.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&StreamOptions::default())
    }

    /// A new stream with a priority or a compute-unit mask.
    ///
    /// A device without [`Capability::StreamPriority`] ignores the priority.
    pub fn stream_with(&self, options: &StreamOptions) -> Result<Stream> {
        self.check_stream_options(options)?;
        let mut options = options.clone();
        if !self.supports(Capability::StreamPriority) {
            options.priority = Priority::Normal;
        }
        Ok(Stream::new(self, self.lease(&options, StreamOwner::User)?))
    }

    /// A stream for Corral's own use, which does not count towards the limit.
    pub(crate) fn internal_stream(&self) -> Result<Stream> {
        Ok(Stream::new(self, self.lease(&StreamOptions::default(), StreamOwner::Corral)?))
    }

    pub(super) fn lease(
        &self,
        options: &StreamOptions,
        stream_owner: StreamOwner,
    ) -> Result<Arc<Lease>> {
        self.resources().streams.lease(self.context(), options, stream_owner)
    }

    fn check_stream_options(&self, options: &StreamOptions) -> Result<()> {
        self.context().health.check()?;
        let has_priority = options.priority != Priority::Normal;
        let Some(mask) = &options.compute_unit_mask else { return Ok(()) };
        if !self.supports(Capability::ComputeUnitMask) {
            return Err(Error::unsupported("compute-unit masks"));
        }
        ensure!(!has_priority, InvalidArgument, "a stream cannot have both a priority and a mask");
        let unit_count = self.info().compute_units as usize;
        let highest = mask.iter().enumerate().rev().find(|(_, word)| **word != 0);
        let highest = highest.map(|(index, word)| 32 * index + word.ilog2() as usize);
        ensure!(
            highest.is_some_and(|highest| highest < unit_count),
            InvalidArgument,
            "the mask {mask:x?} must name at least one compute unit, and none past {self}'s {unit_count}"
        );
        Ok(())
    }
}

impl Stream {
    pub(crate) fn new(device: &Device, lease: Arc<Lease>) -> Self {
        let owner = Owner::user(&device.0, Some(&device.resources().pool));
        Self { lease, owner, recorder: None, device: device.clone() }
    }

    #[inline(always)]
    pub(crate) fn engine(&self) -> StreamRef<'_> {
        StreamRef { device: &self.device.0, state: self.state(), recorder: self.recorder.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn state(&self) -> &StreamState {
        &self.lease.state
    }

    #[inline(always)]
    pub(crate) fn timeline(&self) -> &Timeline {
        &self.state().queue.timeline
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How it was created.
    pub fn options(&self) -> &StreamOptions {
        &self.state().queue.options
    }

    /// A handle to the same stream that allocates from `pool`.
    pub fn with_pool(&self, pool: &Pool) -> Result<Self> {
        self.device.context().check_same_device("the pool", &pool.cache.context)?;
        ensure!(
            pool.cache.memory == Memory::Device,
            InvalidArgument,
            "streams allocate device memory; use Device::pinned for the pinned pool"
        );
        Ok(Self { owner: Owner::user(&self.device.0, Some(&pool.cache)), ..self.clone() })
    }

    /// A new stream like this one, whose work starts after all that this one has been given so far.
    ///
    /// While [recording](Self::capture), it is a new branch of the graph. To join it, wait for its
    /// [event](Self::record), or just use what it wrote; branches left open join at the end.
    pub fn fork(&self) -> Result<Self> {
        let stream_owner =
            if self.recorder.is_some() { StreamOwner::Corral } else { StreamOwner::User };
        let lease = self.device.lease(self.options(), stream_owner)?;
        let branch =
            |recorder: &Recorder| recorder.create_branch(lease.state.capture_handles.clone());
        let fork = Self {
            recorder: self.recorder.as_ref().map(branch).transpose()?,
            lease,
            ..self.clone()
        };
        fork.wait(&self.record()?)?;
        Ok(fork)
    }

    /// Blocks until all the work submitted to this stream is complete.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.check_eager("waiting for a stream")?;
        let _span = tracing::trace_span!("synchronize").entered();
        let _scope = Scope::call("Stream::synchronize", Some(Location::caller()));
        self.state().queue.synchronize()
    }

    /// As [`synchronize`](Self::synchronize), giving up with [`Timeout`](crate::ErrorKind::Timeout).
    #[track_caller]
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        let sequence = self.state().get_last_sequence()?;
        let _scope = Scope::call("Stream::synchronize_timeout", Some(Location::caller()));
        let _blocked = trace::begin_blocking(Ok((self.timeline(), sequence)));
        poll_until(timeout, || self.has_reached(sequence))
    }

    /// Whether all the work submitted to this stream is complete.
    pub fn is_complete(&self) -> Result<bool> {
        self.has_reached(self.state().get_last_sequence()?)
    }

    fn has_reached(&self, sequence: u64) -> Result<bool> {
        self.check_eager("asking whether a stream is complete")?;
        let timeline = self.timeline();
        let is_complete = timeline.poll(sequence)?;
        timeline.report_error(Some(sequence)).map(|()| is_complete)
    }

    pub(crate) fn check_eager(&self, action: &str) -> Result<()> {
        ensure!(
            self.recorder.is_none(),
            Capture,
            "{action} is not possible on a handle that records a graph: its work runs only when \
             the graph is replayed"
        );
        Ok(())
    }

    /// The same stream, not recording.
    pub(crate) fn eager(&self) -> Self {
        Self { recorder: None, ..self.clone() }
    }
}

/// Handles are equal if they submit to the same stream.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.timeline() == other.timeline()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let recording = if self.recorder.is_some() { ", recording" } else { "" };
        write!(f, "Stream({} on {}{recording})", self.timeline().id, self.device)
    }
}
