//! Each operation, among however many ranks there are.

use corral_core::{Element, Reduction, bf16, f16};

use super::ranks::Ranks;
use crate::cases::prelude::*;

/// One length below the wave width, and one above the block size that is not a multiple of it.
const LENGTHS: [usize; 2] = [1, 1031];

/// Sums 64 elements: with one, under RCCL's default protocol, AMD's emulator hangs.
pub fn check_sum(ranks: &Ranks) -> Outcome {
    let values = ranks.upload(|rank| vec![rank as u32 + 1; 64])?;
    let count = ranks.count() as u32;
    ranks.submit_for_each_rank(|group, stream, rank| {
        group.all_reduce(stream, &values[rank].view, &values[rank].view, Reduction::Sum)
    })?;
    ranks.assert_contents(&values, |_| vec![count * (count + 1) / 2; 64])
}

/// Small enough that every type holds every result exactly.
fn make_input(rank: usize, index: usize) -> f64 {
    (1 + (index * (2 * rank + 3) + rank) % 7) as f64
}

fn compute_reduction(reduction: Reduction, ranks: usize, index: usize) -> f64 {
    let values = (0..ranks).map(|rank| make_input(rank, index));
    match reduction {
        Reduction::Product => values.product(),
        Reduction::Min => values.fold(f64::MAX, f64::min),
        Reduction::Max => values.fold(f64::MIN, f64::max),
        Reduction::Average => values.sum::<f64>() / ranks as f64,
        _ => values.sum(),
    }
}

pub fn all_reduce(ranks: &Ranks) -> Outcome {
    fn check_type<T: Element>(ranks: &Ranks, convert: fn(f64) -> T) -> Outcome {
        use Reduction::*;
        let kinds = [Sum, Product, Min, Max, Average];
        for (round, &reduction) in kinds[..4 + usize::from(T::DTYPE.is_float())].iter().enumerate()
        {
            let indices = 0..LENGTHS[usize::from(round < 2)];
            let make_values =
                |rank| indices.clone().map(|index| convert(make_input(rank, index))).collect();
            let from = ranks.upload(make_values)?;
            let separate = ranks.upload(make_values)?;
            let to = if round % 2 == 0 { &separate } else { &from };
            ranks.submit_for_each_rank(|group, stream, rank| {
                group.all_reduce(stream, &from[rank].view, &to[rank].view, reduction)
            })?;
            let expected = |index| convert(compute_reduction(reduction, ranks.count(), index));
            ranks.assert_contents(to, |_| indices.clone().map(expected).collect())?;
        }
        Ok(())
    }
    check_type(ranks, |value| value as f32)?;
    check_type(ranks, |value| value)?;
    check_type(ranks, f16::from_f64)?;
    check_type(ranks, bf16::from_f64)?;
    check_type(ranks, |value| value as u8)?;
    check_type(ranks, |value| value as i8)?;
    check_type(ranks, |value| value as u32)?;
    check_type(ranks, |value| value as i32)?;
    check_type(ranks, |value| value as u64)?;
    check_type(ranks, |value| value as i64)
}

fn get_chunk<T: Element>(buffer: &Buffer<T>, rank: usize, len: usize) -> Result<Buffer<T>> {
    buffer.view(rank * len..(rank + 1) * len)
}

pub fn all_gather(ranks: &Ranks) -> Outcome {
    for (len, in_place) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        // The libraries have no 16-bit integers of their own.
        let make_values =
            |rank| pattern(len, rank as u32).iter().map(|word| *word as u16).collect();
        let from = ranks.upload(make_values)?;
        let to = ranks.upload(|_| vec![0; len * ranks.count()])?;
        ranks.submit_for_each_rank(|group, stream, rank| {
            let chunk = get_chunk(&to[rank].view, rank, len)?;
            if in_place {
                stream.copy(&from[rank].view, &chunk)?;
            }
            group.all_gather(
                stream,
                if in_place { &chunk } else { &from[rank].view },
                &to[rank].view,
            )
        })?;
        ranks.assert_contents(&to, |_| (0..ranks.count()).flat_map(make_values).collect())?;
    }
    Ok(())
}

pub fn reduce_scatter(ranks: &Ranks) -> Outcome {
    use Reduction::*;
    let shapes = LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]);
    for ((len, in_place), reduction) in shapes.zip([Product, Min, Max, Sum]) {
        let make_values =
            |rank| (0..len * ranks.count()).map(|index| make_input(rank, index) as f32).collect();
        let from = ranks.upload(make_values)?;
        let to = ranks.upload(|_| vec![0f32; len])?;
        let chunk = |rank: usize| get_chunk(&from[rank].view, rank, len);
        ranks.submit_for_each_rank(|group, stream, rank| {
            let to = if in_place { chunk(rank)? } else { to[rank].view.clone() };
            group.reduce_scatter(stream, &from[rank].view, to, reduction)
        })?;
        for (rank, stream) in ranks.streams.iter().enumerate().filter(|_| in_place) {
            stream.copy(&chunk(rank)?, &to[rank].view)?;
        }
        let expected = |index| compute_reduction(reduction, ranks.count(), index) as f32;
        ranks
            .assert_contents(&to, |rank| (rank * len..(rank + 1) * len).map(expected).collect())?;
    }
    Ok(())
}

pub fn broadcast(ranks: &Ranks) -> Outcome {
    for (root, len) in (0..ranks.count()).flat_map(|root| LENGTHS.map(|len| (root, len))) {
        let buffers = ranks.upload(|rank| pattern(len, rank as u32))?;
        ranks.submit_for_each_rank(|group, stream, rank| {
            group.broadcast(stream, &buffers[rank].view, root)
        })?;
        ranks.assert_contents(&buffers, |_| pattern(len, root as u32))?;
    }
    Ok(())
}

/// Every rank sends twice before it receives, which only a group can do.
pub fn ring(ranks: &Ranks) -> Outcome {
    let next = |rank| (rank + 1) % ranks.count();
    let previous = |rank| (rank + ranks.count() - 1) % ranks.count();
    let make_values = |rank| pattern(300, rank as u32);
    let from = ranks.upload(make_values)?;
    let to = ranks.upload(|_| vec![0u32; 300])?;
    ranks.submit_for_each_rank(|group, stream, rank| {
        let parts = [0..100, 100..100, 100..300];
        for part in parts.clone() {
            group.send(stream, from[rank].view.view(part)?, next(rank))?;
        }
        parts
            .into_iter()
            .try_for_each(|part| group.receive(stream, to[rank].view.view(part)?, previous(rank)))
    })?;
    ranks.assert_contents(&to, |rank| make_values(previous(rank)))
}

/// Other streams write its input slowly, overwrite that input at once, and read its output.
pub fn ordered(ranks: &Ranks) -> Outcome {
    let make_values = |rank: usize| pattern(64, rank as u32);
    let zeros = || ranks.upload(|_| vec![0u32; 64]);
    let sources = ranks.upload(make_values)?;
    let inputs = zeros()?;
    let sums = zeros()?;
    let copies = zeros()?;
    let side_streams =
        ranks.streams.iter().map(|stream| stream.device().stream()).collect::<Result<Vec<_>>>()?;
    for (rank, side_stream) in side_streams.iter().enumerate() {
        let kernels = Kernels::of(side_stream.device())?;
        let buffers = (&sources[rank].view, &inputs[rank].view);
        kernels.slow_copy(side_stream, buffers.0, buffers.1)?;
        side_stream.copy(buffers.0, buffers.1)?;
    }
    ranks.submit_for_each_rank(|group, stream, rank| {
        group.all_reduce(stream, &inputs[rank].view, &sums[rank].view, Reduction::Sum)
    })?;
    for (rank, side_stream) in side_streams.iter().enumerate() {
        side_stream.fill(&inputs[rank].view, 0)?;
        side_stream.copy(&sums[rank].view, &copies[rank].view)?;
    }
    drop((inputs, sums));
    let sum = |index: usize| {
        (0..ranks.count()).fold(0u32, |sum, rank| sum.wrapping_add(make_values(rank)[index]))
    };
    ranks.assert_contents(&copies, |_| (0..64).map(sum).collect())
}

/// A minimal tensor-parallel step: local work, an all-reduce, and more local work. The communicator
/// drives one rank.
pub fn recorded(ranks: &Ranks) -> Outcome {
    let rank = ranks.communicator.local_ranks().start;
    let stream = &ranks.streams[rank];
    let input = stream.zeros::<u32>(5)?;
    let (graph, output) = stream.capture_returning(|s| {
        let partial = s.alloc::<u32>(5)?;
        let output = s.alloc::<u32>(5)?;
        s.copy(&input, &partial)?;
        ranks
            .communicator
            .submit(|group| group.all_reduce(s, &partial, &partial, Reduction::Sum))?;
        s.copy(&partial, &output).map(|()| output)
    })?;
    for (round, native) in [(1, true), (2, true), (3, false)] {
        graph.set_native(native);
        stream.fill(&input, round * (rank as u32 + 1))?;
        stream.replay(&graph)?;
        assert_slices_eq(
            &stream.download(&output)?,
            &[round * (1..=ranks.count() as u32).sum::<u32>(); 5],
        )?;
    }
    Ok(())
}
