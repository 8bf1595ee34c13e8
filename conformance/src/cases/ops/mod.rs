//! The operations on strided tensors, against the oracles.
//!
//! Each variant of a kernel costs a compilation. So generated inputs are small enough to share one kernel
//! for each type, and fixed ones reach the kernels for large tensors.

mod attention;
mod elementwise;
mod expressions;
mod interfaces;
mod matmul;
mod non_finite;
mod pages;
mod reductions;
mod refusals;
mod windows;

use corral_core::{Math, Ops};
use proptest::prelude::*;

use super::prelude::*;

const EFFORT: Effort = Effort::new(16);

pub fn register(group: &mut Group<'_>) {
    elementwise::register(group);
    expressions::register(group);
    interfaces::register(group);
    reductions::register(group);
    windows::register(group);
    matmul::register(group);
    attention::register(group);
    pages::register(group);
    non_finite::register(group);
    refusals::register(group);
}

/// On a GPU this is the default route of the memory-bound operations. The mock would give packed
/// tensors to its DNN library, which the `dnn` group tests.
fn get_portable_ops(stream: &Stream) -> Ops<'_> {
    stream.ops().with_math(Math::default().with_portable(true))
}

/// A small shape, and a shape of the same rank that broadcasts to it.
fn draw_shapes() -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    let extent = prop_oneof![20 => 1..5usize, 1 => Just(0)];
    let low_rank = prop::collection::vec((extent, any::<bool>()), 0..=4);
    let max_rank = prop::collection::vec((Just(2), any::<bool>()), 8);
    prop_oneof![6 => low_rank, 1 => max_rank].prop_map(|axes| {
        axes.into_iter().map(|(n, is_one)| (n, if is_one { 1 } else { n })).unzip()
    })
}
