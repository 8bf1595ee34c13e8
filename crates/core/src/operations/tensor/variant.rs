//! How far a kernel that iterates over a space is specialised. Each variant costs a compile, so
//! only large tensors get one of their own.

use super::elementwise::Program;
use super::space::{Space, Tensors};
use super::steps::operand_macros;
use super::view::MAX_RANK;
use crate::operations::builtin::Macros;

/// The minimum element count for vectorized access.
const MIN_PACKED_ELEMENTS: usize = 1 << 9;

/// The minimum element count for a kernel specialised to the rank, without vectorized access.
pub(super) const MIN_SPECIALIZED_ELEMENTS: usize = 1 << 15;

/// The kernel that small tensors share has at least this many dimensions.
const SHARED_RANK: usize = 4;

pub(super) struct Variant {
    pub(super) rank: usize,
    pub(super) width: usize,
    pub(super) unroll: usize,
    contiguous: u32,
}

impl Variant {
    /// If the variant is vectorized, converts `fastest` from elements to packs.
    pub(super) fn choose(fastest: &mut Space, other: &Space, tensors: &Tensors<'_>) -> Self {
        let elements = fastest.count() * other.count();
        let packs =
            (elements >= MIN_PACKED_ELEMENTS).then(|| fastest.pack(&[other], tensors)).flatten();
        let is_specialized = packs.is_some() || elements >= MIN_SPECIALIZED_ELEMENTS;
        let (width, contiguous) = packs.unwrap_or((1, 0));
        let rank = match fastest.rank().max(other.rank()) {
            rank if is_specialized => rank.max(1),
            ..=SHARED_RANK => SHARED_RANK,
            _ => MAX_RANK,
        };
        // More loads in flight hide more latency, but each takes registers.
        let unroll = match contiguous.count_ones() {
            _ if !is_specialized => 1,
            ..=2 => 4,
            _ => 2,
        };
        Self { rank, width, unroll, contiguous }
    }

    pub(super) fn get_macros(&self, tensors: &Tensors<'_>, program: Option<&Program>) -> Macros {
        let mut macros = operand_macros(tensors, self.rank, program);
        macros.extend([
            ("WIDTH", self.width.into()),
            ("UNROLL", self.unroll.into()),
            ("CONTIGUOUS", (self.contiguous as usize).into()),
        ]);
        macros
    }
}
