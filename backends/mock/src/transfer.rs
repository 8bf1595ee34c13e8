//! Copies and fills.

use std::sync::Arc;
use std::{ptr, slice};

use corral_core::backend::{Copy, Fill, Origin, Place, Region};
use corral_core::{Access, Result};

use crate::footprint::{Axis, Footprint, make_region};
use crate::operation::{Job, Operand, Role, Task, Work, to_pointer};

/// A zero fill of at least this size discards pages, which then use no memory until accessed.
const LAZY_ZERO_BYTES: usize = 64 << 20;

pub(crate) fn create_copy_task(copy: &Copy, origin: &Origin<'_>) -> Result<Arc<Task>> {
    ensure!(copy.row_bytes > 0 && copy.rows > 0, InvalidArgument, "an empty copy: {copy:?}");
    let create_operand = |endpoint: Place, access| {
        ensure!(
            copy.rows == 1 || (copy.row_bytes..1 << 31).contains(&endpoint.pitch),
            InvalidArgument,
            "a copy's pitch is out of range: {copy:?}"
        );
        let rows = [Axis { count: copy.rows, step: endpoint.pitch }, Axis::ONCE];
        let footprint = Footprint::strided(Region::new(endpoint.address, copy.row_bytes), rows);
        Ok(Operand::new(footprint, Role::Declared(access)))
    };
    let operands = vec![
        create_operand(copy.source, Access::Read)?,
        create_operand(copy.destination, Access::Write)?,
    ];
    Ok(Task::new("copy", origin.site, operands, Work::Copy(*copy)))
}

pub(crate) fn create_fill_task(fill: &Fill, origin: &Origin<'_>) -> Result<Arc<Task>> {
    ensure!(
        fill.count > 0
            && matches!(fill.element_bytes, 1 | 2 | 4)
            && fill.address.is_multiple_of(fill.element_bytes as u64),
        InvalidArgument,
        "an empty or misaligned fill: {fill:?}"
    );
    let region = Region::new(fill.address, fill.count * fill.element_bytes);
    Ok(Task::new("fill", origin.site, vec![Operand::new(region, Role::Output)], Work::Fill(*fill)))
}

/// Copies the bytes and their initialization state.
///
/// # Safety
///
/// Both ends are live, and nothing else touches them meanwhile.
pub(crate) unsafe fn copy(copy: &Copy, job: &Job, corrupt: bool) {
    let source_state = job.bindings[0].written();
    let destination_state = job.bindings[1].written();
    let mut first_gap = true;
    for row in 0..copy.rows {
        let [source, destination] = [copy.source, copy.destination].map(|endpoint| {
            Region::new(endpoint.address + (row * endpoint.pitch) as u64, copy.row_bytes)
        });
        let bytes = to_pointer::<u8>(destination.address);
        // SAFETY: the caller vouches for both rows, and the damaged byte is within one.
        unsafe {
            ptr::copy(to_pointer(source.address), bytes, copy.row_bytes);
            if corrupt {
                *bytes.add(copy.row_bytes / 2) ^= 0x55;
            }
        }

        let Some(destination_state) = destination_state else { continue };
        destination_state.mark(destination);
        let mut remaining = source;
        while let Some(gap) = source_state.and_then(|state| state.first_gap(remaining)) {
            let address = destination.address + (gap.address - source.address);
            destination_state.clear(Region::new(address, gap.len));
            if std::mem::take(&mut first_gap) {
                job.bindings[1].record_copy_origin(address, &job.bindings[0], gap);
            }
            remaining = make_region(gap.end(), source.end());
        }
    }
}

/// # Safety
///
/// The elements are live and aligned, and nothing else touches them meanwhile.
pub(crate) unsafe fn fill(fill: &Fill, job: &Job) {
    let region = Region::new(fill.address, fill.count * fill.element_bytes);
    // SAFETY: the caller vouches for the region, and the binding's allocation holds it.
    unsafe {
        if fill.value == 0
            && region.len >= LAZY_ZERO_BYTES
            && let Some(allocation) = &job.bindings[0].allocation
            && let Some(zeroed) = allocation.discard(region)
        {
            for edge in [
                make_region(region.address, zeroed.address),
                make_region(zeroed.end(), region.end()),
            ] {
                to_pointer::<u8>(edge.address).write_bytes(0, edge.len);
            }
            return;
        }
        match fill.element_bytes {
            1 => to_pointer::<u8>(fill.address).write_bytes(fill.value as u8, fill.count),
            2 => slice::from_raw_parts_mut(to_pointer(fill.address), fill.count)
                .fill(fill.value as u16),
            _ => slice::from_raw_parts_mut(to_pointer(fill.address), fill.count).fill(fill.value),
        }
    }
}
