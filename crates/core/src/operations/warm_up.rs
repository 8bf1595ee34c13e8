//! Running a library call once on scratch memory, before a graph captures it.

use super::fill;
use super::library::{ALIGNMENT, Planned, VendorCall};
use crate::backend::{Origin, Region};
use crate::basics::Result;
use crate::engine::trace;
use crate::engine::{Context, Frontier, Libraries, LibraryCall, Plain, Step};

/// Lays out one allocation.
#[derive(Default)]
pub(super) struct ScratchLayout {
    end: u64,
}

impl ScratchLayout {
    /// Reserves `bytes` plus padding for any misalignment, and returns the offset.
    pub(super) fn reserve(&mut self, bytes: usize) -> u64 {
        let start = self.end;
        self.end += (bytes as u64).next_multiple_of(ALIGNMENT) + ALIGNMENT;
        start
    }
}

/// Runs a copy of `call` whose operands are zeros, as large and as aligned as those of `step`.
pub(super) fn run<C: VendorCall>(
    context: &Context,
    libraries: &mut Libraries,
    mut call: C,
    workspace_bytes: usize,
    step: &Step,
) -> Result<()> {
    let mut layout = ScratchLayout::default();
    for address in call.get_addresses_mut() {
        let regions = step.held.iter().map(|(span, _)| span.region());
        let containing = regions.filter(|region| (region.address..region.end()).contains(address));
        let len = containing.map(|region| (region.end() - *address) as usize).max().unwrap_or(0);
        *address = layout.reserve(len) + *address % ALIGNMENT;
    }
    let tables = call.address_tables(step, &mut layout);
    let workspace = layout.reserve(workspace_bytes);
    let scratch = context.allocate_dedicated(layout.end as usize)?;
    let base = scratch.address();
    call.get_addresses_mut().into_iter().for_each(|address| *address += base);

    let mut setup = Vec::new();
    let mut fill = |Region { address, len }, value: &[u8]| {
        let region = Region::new(base + address, len);
        fill::decompose_fill(region, context.info.ordinal, value, |operation| {
            setup.push(operation)
        });
    };
    // The workspace is most of the memory, and a library reads only what it wrote there.
    fill(Region::new(0, workspace as usize), &[0]);
    tables.into_iter().for_each(|(entries, offset)| fill(entries, &(base + offset).to_ne_bytes()));

    let _replay_guard = libraries.exclude_replays()?;
    let stream = libraries.stream.clone();
    let origin = Origin { site: step.site, touches: &[] };
    // SAFETY: all of it touches only the scratch memory, which is kept until the stream is idle.
    let run_result = context.call(|_| unsafe {
        setup.iter().try_for_each(|operation| match operation {
            Plain::Fill(fill) => stream.fill(fill, &origin),
            Plain::Copy(copy) => stream.copy(copy, &origin),
            Plain::Empty => Ok(()),
        })?;
        Planned(call, Region::new(base + workspace, workspace_bytes)).enqueue(libraries, &origin)
    });
    let _blocked = trace::begin_blocking(Err("the same call on scratch memory"));
    // SAFETY: the stream is private and not capturing.
    let sync_result = context.call(|_| unsafe { stream.synchronize() });
    match sync_result {
        Ok(()) => context.retire_memory(Frontier::default(), scratch),
        Err(_) => libraries.maybe_in_use.push(scratch),
    }
    run_result.and(sync_result)
}
