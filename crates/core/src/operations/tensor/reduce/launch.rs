//! Launches of the kernels that are built on `reduce.h`.

use crate::basics::Result;
use crate::handles::Buffer;
use crate::operations::builtin::{File, Macro};
use crate::operations::tensor::elementwise::Program;
use crate::operations::tensor::space::{Dimension, Space, Tensors};
use crate::operations::tensor::steps::{Operands, Steps, THREADS, by_value, grid};
use crate::operations::tensor::variant::Variant;

/// A file that defines an `Operation` for `reduce.h`.
pub(crate) struct ReduceKernel<'a> {
    pub(crate) file: File,
    pub(crate) name: &'static str,
    pub(crate) macros: &'a [(&'static str, Macro)],
    pub(crate) program: Option<&'a Program>,
    /// The operation's `Parameters`.
    pub(crate) parameters: &'a [u32],
    /// The operands that it reads. The next one, if it is given, gets an element for each term.
    pub(crate) input_count: usize,
    /// The size of the operation's `State`.
    pub(crate) state_bytes: usize,
}

/// A lane accumulates about this many packs before the lanes merge, if the GPU is full anyway.
const PACKS_PER_LANE: usize = 8;

/// The blocks on each compute unit that saturate the memory bandwidth.
const BLOCKS_PER_COMPUTE_UNIT: usize = 8;

impl Steps<'_> {
    /// Reduces the dimensions of `shape` whose bits are set in `axes`. The other dimensions index
    /// the items, each of which has one result.
    pub(crate) fn launch_reduce(
        &mut self,
        reduce: &ReduceKernel<'_>,
        shape: &[usize],
        axes: u32,
        tensors: &Tensors<'_>,
    ) -> Result<()> {
        // The largest input decides the order of traversal. Of equal ones, the first does.
        let inputs = (0..reduce.input_count).rev();
        let largest = inputs.max_by_key(|index| tensors[*index].map(|input| input.element_count()));
        let largest = largest.expect("a reduction has an input");
        let [mut items, mut terms] = [0, 1].map(|bit| {
            let selected = (0..shape.len()).filter(|axis| axes >> axis & 1 == bit);
            let dimensions = selected.map(|axis| Dimension::from_axis(tensors, shape, axis));
            Space::new(dimensions, |dimension| dimension.strides[largest])
        });
        if items.count() == 0 {
            return Ok(());
        }
        // A stride of zero sorts last.
        let get_stride =
            |space: &Space| space.get_fastest_dimension().strides[largest].wrapping_sub(1) as u64;
        let packs_items = get_stride(&items) < get_stride(&terms);
        let variant = match packs_items {
            true => Variant::choose(&mut items, &terms, tensors),
            false => Variant::choose(&mut terms, &items, tensors),
        };
        let varying = (0..tensors.len())
            .filter(|index| variant.width == 1 || terms.has_nonzero_stride(*index));
        let mut macros = variant.get_macros(tensors, reduce.program);
        macros.extend_from_slice(reduce.macros);
        macros.extend([
            ("PACKS_ITEMS", packs_items.into()),
            ("VARYING", varying.map(|index| 1 << index).sum::<usize>().into()),
        ]);
        let kernel = self.load_kernel(reduce.file, reduce.name, macros)?;

        let item_count = items.count();
        let term_count = terms.count();
        let saturating_blocks = self.get_compute_unit_count() * BLOCKS_PER_COMPUTE_UNIT;
        let lane_count =
            select_lane_count(item_count, term_count, packs_items, saturating_blocks * THREADS);
        let count_blocks = |lane_count: usize| item_count.div_ceil(THREADS / lane_count);
        let split_count = (saturating_blocks / count_blocks(lane_count))
            .min(term_count / (2 * PACKS_PER_LANE * lane_count))
            .max(1);
        let slot_count = item_count * if packs_items { variant.width } else { 1 };
        let allocate_states =
            |rows: usize| self.allocate_scratch_bytes(rows * slot_count * reduce.state_bytes);
        let writes_terms = tensors[reduce.input_count].is_some();
        let partial = (split_count > 1).then(|| allocate_states(split_count)).transpose()?;
        let merged = (split_count > 1 && writes_terms).then(|| allocate_states(1)).transpose()?;

        let operands = Operands::new(tensors, |index| index >= reduce.input_count);
        let [items, terms] =
            [items, terms].map(|space| space.to_words(variant.rank, tensors.len()));
        let mut launch =
            |lane_count: usize, rows, read: Option<(&Buffer<u8>, usize)>, write: Option<&_>| {
                let state_count = read.map_or(0, |(_, count)| count);
                let schedule =
                    [lane_count.ilog2(), term_count.div_ceil(rows) as u32, state_count as u32];
                let structs = [&items[..], &terms, reduce.parameters, &schedule].map(by_value);
                let states = (read.map(|(buffer, _)| buffer.read()), write.map(Buffer::write));
                let args = (operands.as_args(), structs, states);
                self.launch(&kernel, grid(count_blocks(lane_count), rows), args)
            };
        launch(lane_count, split_count, None, partial.as_ref())?;
        if let Some(partial) = &partial {
            let merging_lanes = split_count.div_ceil(4).next_power_of_two().min(THREADS);
            launch(merging_lanes, 1, Some((partial, split_count)), merged.as_ref())?;
        }
        merged
            .iter()
            .try_for_each(|merged| launch(lane_count, split_count, Some((merged, 1)), None))
    }
}

/// The number of threads that share an item, on a GPU that `saturating_threads` keep busy.
fn select_lane_count(
    item_count: usize,
    term_count: usize,
    packs_items: bool,
    saturating_threads: usize,
) -> usize {
    let min_lanes = term_count.div_ceil(PACKS_PER_LANE).next_power_of_two();
    let max_lanes = term_count.next_power_of_two();
    let preferred =
        (saturating_threads / item_count).next_power_of_two().clamp(min_lanes, max_lanes);
    // Enough adjacent threads must read adjacent packs for the loads to coalesce.
    match packs_items {
        true => preferred.min(THREADS / item_count.next_power_of_two().min(32)),
        false => preferred.clamp(max_lanes.min(8), THREADS),
    }
}
