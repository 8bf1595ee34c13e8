//! Copies between buffers, wherever they live.

use std::panic::Location;

use bytemuck::Pod;

use super::transfer::CHUNK_BYTES;
use crate::backend::{Copy, Place};
use crate::basics::{Result, Site, ensure};
use crate::engine::{ClaimGuard, PeerRoute, Plain, Span, Step};
use crate::handles::{Buffer, Device, Stream};

/// The shape of a 2-D copy, in elements.
///
/// ```
/// # use corral_gpu::{Device, Pitched};
/// let stream = Device::open("mock")?.stream()?;
/// let image = stream.upload(&[1u8, 2, 3, 4, 5, 6, 7, 8, 9])?;
/// let corner = stream.alloc(4)?;
/// stream.copy_2d(&image.view(4..)?, &corner, Pitched::new(2, 2).with_source_pitch(3))?;
/// assert_eq!(stream.download(&corner)?, [5, 6, 8, 9]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched(Shape);

impl Pitched {
    /// `rows` rows of `width` elements, packed at both ends.
    pub fn new(rows: usize, width: usize) -> Self {
        Self(Shape { rows, ..Shape::contiguous(width) })
    }

    /// Sets the distance from one row of the source to the next.
    #[must_use]
    pub fn with_source_pitch(self, source_pitch: usize) -> Self {
        Self(Shape { source_pitch, ..self.0 })
    }

    /// Sets the distance from one row of the destination to the next.
    #[must_use]
    pub fn with_destination_pitch(self, destination_pitch: usize) -> Self {
        Self(Shape { destination_pitch, ..self.0 })
    }
}

/// In bytes, except inside a [`Pitched`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(super) rows: usize,
    pub(super) width: usize,
    pub(super) source_pitch: usize,
    pub(super) destination_pitch: usize,
}

impl Shape {
    pub(crate) fn contiguous(width: usize) -> Self {
        Self { rows: 1, width, source_pitch: width, destination_pitch: width }
    }

    /// Splits this copy in two: into a packed buffer, and out of it.
    fn split_through_packed(self) -> [Self; 2] {
        [Self { destination_pitch: self.width, ..self }, Self { source_pitch: self.width, ..self }]
    }
}

impl Stream {
    /// Copies `source` to `destination`, which has the same length.
    ///
    /// Either may be pinned, and they may overlap. One of them may be on another device: the copy is
    /// then direct or staged, as [`Device::peer_route`] says. Between backends it also blocks.
    #[track_caller]
    pub fn copy<T: Pod>(&self, source: &Buffer<T>, destination: &Buffer<T>) -> Result<()> {
        let source_len = source.len();
        let destination_len = destination.len();
        ensure!(
            source_len == destination_len,
            InvalidArgument,
            "cannot copy {source_len} elements to a buffer of {destination_len}"
        );
        let shape = Shape::contiguous(source.span.len);
        self.copy_spans(&source.span, &destination.span, shape, Location::caller())
    }

    /// Copies a rectangle, which starts at the first element of each view.
    #[track_caller]
    pub fn copy_2d<T: Pod>(
        &self,
        source: &Buffer<T>,
        destination: &Buffer<T>,
        shape: Pitched,
    ) -> Result<()> {
        let Shape { rows, width, source_pitch, destination_pitch } = shape.0;
        let get_covered_view = |name: &str, buffer: &Buffer<T>, pitch: usize| {
            ensure!(
                pitch >= width,
                InvalidArgument,
                "the {name}'s pitch {pitch} is below the width {width}"
            );
            let required_len = match rows.min(width) {
                0 => 0,
                _ => (rows as u128 - 1) * pitch as u128 + width as u128,
            };
            ensure!(
                required_len <= buffer.len() as u128,
                OutOfRange,
                "{rows} rows of {width} at a pitch of {pitch} need {required_len} elements, but the \
                 {name} has {}",
                buffer.len()
            );
            buffer.view(..required_len as usize)
        };
        let source = get_covered_view("source", source, source_pitch)?.span;
        let destination = get_covered_view("destination", destination, destination_pitch)?.span;
        let size = size_of::<T>();
        let shape = if source.len == 0 || rows == 1 || source_pitch.max(destination_pitch) == width
        {
            Shape::contiguous(source.len)
        } else {
            let source_pitch = source_pitch * size;
            let destination_pitch = destination_pitch * size;
            let max_pitch = source_pitch.max(destination_pitch);
            ensure!(
                max_pitch < 1 << 31,
                LimitExceeded,
                "a pitch of {max_pitch} bytes is not below 2 GiB"
            );
            Shape { rows, width: width * size, source_pitch, destination_pitch }
        };
        self.copy_spans(&source, &destination, shape, Location::caller())
    }

    pub(crate) fn copy_spans(
        &self,
        source: &Span,
        destination: &Span,
        shape: Shape,
        site: Site,
    ) -> Result<()> {
        let _span = tracing::trace_span!("copy", bytes = shape.rows * shape.width).entered();
        if source.len == 0 {
            return self.engine().submit_all(&[]);
        }
        if let (Some(peer), None) | (None, Some(peer)) =
            (self.find_owning_peer(source), self.find_owning_peer(destination))
            && (!self.device.context().shares_backend(peer.context())
                || self.device.peer_route(peer)? != PeerRoute::Direct)
        {
            return self.copy_staged(source, destination, shape, peer, site);
        }
        if source.is_pinned() && destination.is_pinned() {
            // HIP would block the caller for this.
            return self.engine().submit_all(&[super::callback::copy_on_host(
                source,
                destination,
                shape,
                site,
            )]);
        }
        let is_same_device = source.context().id == destination.context().id;
        if !(is_same_device && source.region().overlaps(&destination.region())) {
            let copy = Plain::Copy(describe_copy(source, destination, shape));
            return self.engine().submit(copy, &[source.read(), destination.write()], site);
        }
        let intermediate = self.allocate_scratch(shape.rows * shape.width, site)?;
        let [first, second] = shape.split_through_packed();
        self.engine().submit_all(&[
            create_copy_step(source, &intermediate, first, site),
            create_copy_step(&intermediate, destination, second, site),
        ])
    }

    /// The device that owns `span`, if that is another device and the memory is not shared pinned
    /// memory.
    fn find_owning_peer<'a>(&self, span: &'a Span) -> Option<&'a Device> {
        let owner = Device::from_span(span)?;
        let is_shared = span.is_pinned() && self.device.context().shares_backend(owner.context());
        (*owner != self.device && !is_shared).then_some(owner)
    }

    /// Copies through pinned host memory, in chunks of bounded size.
    fn copy_staged(
        &self,
        source: &Span,
        destination: &Span,
        shape: Shape,
        peer: &Device,
        site: Site,
    ) -> Result<()> {
        self.check_eager("a copy that is staged between devices")?;
        let remote = peer.internal_stream()?;
        let (reader, writer) = match self.find_owning_peer(source) {
            Some(_) => (&remote, self),
            None => (self, &remote),
        };
        let is_same_backend = self.device.context().shares_backend(peer.context());
        let _claim = ClaimGuard::for_steps(&[source.read(), destination.write()])?;
        let rows_per_chunk = (CHUNK_BYTES / shape.width).max(1);
        for row in (0..shape.rows).step_by(rows_per_chunk) {
            for column in (0..shape.width).step_by(CHUNK_BYTES) {
                let rows = rows_per_chunk.min(shape.rows - row);
                let width = CHUNK_BYTES.min(shape.width - column);
                let slice_chunk = |span: &Span, pitch| {
                    span.slice(row * pitch + column, (rows - 1) * pitch + width)
                };
                let [first, second] = Shape { rows, width, ..shape }.split_through_packed();
                let mut intermediate = reader.allocate_staging(rows * width, site)?;
                reader.copy_spans(
                    &slice_chunk(source, shape.source_pitch),
                    &intermediate.span,
                    first,
                    site,
                )?;
                if !is_same_backend {
                    let writer_staging = writer.allocate_staging(rows * width, site)?;
                    writer_staging.host_mut_at(site)?.copy_from_slice(&intermediate.host_at(site)?);
                    intermediate = writer_staging;
                }
                writer.copy_spans(
                    &intermediate.span,
                    &slice_chunk(destination, shape.destination_pitch),
                    second,
                    site,
                )?;
                writer.state().limit_staging(rows * width)?;
            }
        }
        // This stream is complete only when the whole copy is.
        match (writer == self, is_same_backend) {
            (true, _) => Ok(()),
            (false, true) => self.wait(&remote.record()?),
            (false, false) => remote.synchronize(),
        }
    }
}

/// One copy by the driver. The spans do not overlap, and at most one is pinned.
pub(crate) fn create_copy_step(
    source: &Span,
    destination: &Span,
    shape: Shape,
    site: Site,
) -> Step {
    let copy = Plain::Copy(describe_copy(source, destination, shape));
    Step::new(copy, &[source.read(), destination.write()], site)
}

fn describe_copy(source: &Span, destination: &Span, shape: Shape) -> Copy {
    let describe_end = |span: &Span, pitch| Place {
        address: span.address(),
        pitch: if shape.rows == 1 { shape.width } else { pitch },
        device: (!span.is_pinned()).then(|| span.context().info.ordinal),
    };
    Copy {
        source: describe_end(source, shape.source_pitch),
        destination: describe_end(destination, shape.destination_pitch),
        row_bytes: shape.width,
        rows: shape.rows,
    }
}
