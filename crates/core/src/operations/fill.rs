//! Fills with a value of any size, from drivers that fill 1, 2 or 4 bytes.

use std::panic::Location;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::backend::{Copy, Fill, Place, Region};
use crate::basics::{Result, Site};
use crate::engine::{Plain, Span, Step};
use crate::handles::{Buffer, Stream};

impl Stream {
    /// Allocates `len` elements of zero bytes.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc::<T>(len)?;
        self.fill(&buffer.cast::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Sets every element of `buffer` to `value`.
    #[track_caller]
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T>, value: T) -> Result<()> {
        let _span = tracing::trace_span!("fill", bytes = buffer.span.len).entered();
        let span = &buffer.span;
        let value = bytemuck::bytes_of(&value);
        let site = Location::caller();
        if let Some(size) = find_period(span.region(), value).filter(|_| span.len > 0) {
            let fill = Fill {
                is_pinned: span.is_pinned(),
                ..create_fill(span.region(), value, 0, size, span.len / size)
            };
            return self.engine().submit(Plain::Fill(fill), &[span.write()], site);
        }
        self.device.0.check_accessible(&[span.write()])?;
        self.engine().submit_all(&self.create_fill_steps(span, value, site))
    }

    pub(crate) fn create_fill_steps(
        &self,
        span: &Span,
        value: &[u8],
        site: Site,
    ) -> SmallVec<Step, 1> {
        let step = |operation| Step::new(operation, &[span.write()], site);
        let mut steps = SmallVec::new();
        if span.is_pinned() && find_period(span.region(), value).is_none() {
            steps.push(super::callback::fill_on_host(span, value, site));
        } else {
            let ordinal = span.context().info.ordinal;
            decompose_fill(span.region(), ordinal, value, |mut operation| {
                if let Plain::Fill(fill) = &mut operation {
                    fill.is_pinned = span.is_pinned();
                }
                steps.push(step(operation));
            });
        }
        steps
    }
}

/// The largest element size that a driver can fill and that is a period of `value`.
fn find_period(region: Region, value: &[u8]) -> Option<usize> {
    [4, 2, 1].into_iter().find(|&size| {
        region.address.is_multiple_of(size as u64)
            && region.len.is_multiple_of(size)
            && (0..value.len()).all(|i| value[i] == value[(i + size) % value.len()])
    })
}

/// One fill by the driver, of `count` elements from `offset` bytes into `region`.
fn create_fill(
    region: Region,
    value: &[u8],
    offset: usize,
    element_bytes: usize,
    count: usize,
) -> Fill {
    let byte = |i: usize| u32::from(value[(offset + i) % value.len()]) << (8 * i);
    let address = region.address + offset as u64;
    let value = (0..element_bytes).map(byte).sum();
    Fill { address, count, element_bytes, value, is_pinned: false }
}

/// Fills `region`, on the device `ordinal`, with copies of `value`.
///
/// A wide value is written once and then doubled by copies, which needs no kernel and so no compiler.
pub(crate) fn decompose_fill(
    region: Region,
    ordinal: usize,
    value: &[u8],
    mut emit: impl FnMut(Plain),
) {
    if region.len == 0 {
        return;
    }
    let fill = |offset, size, count| Plain::Fill(create_fill(region, value, offset, size, count));
    if let Some(size) = find_period(region, value) {
        return emit(fill(0, size, region.len / size));
    }
    let element_bytes = 1 << (region.address | value.len() as u64 | 4).trailing_zeros();
    (0..value.len()).step_by(element_bytes).for_each(|offset| emit(fill(offset, element_bytes, 1)));
    let mut filled_bytes = value.len();
    while filled_bytes < region.len {
        let row_bytes = filled_bytes.min(region.len - filled_bytes);
        let describe_end = |offset: usize| Place {
            address: region.address + offset as u64,
            pitch: row_bytes,
            device: Some(ordinal),
        };
        emit(Plain::Copy(Copy {
            source: describe_end(0),
            destination: describe_end(filled_bytes),
            row_bytes,
            rows: 1,
        }));
        filled_bytes += row_bytes;
    }
}
