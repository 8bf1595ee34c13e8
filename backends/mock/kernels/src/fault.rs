//! What stopped a kernel.

use std::fmt;

use corral_core::backend::Region;

/// The kind of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// A load outside every view.
    ReadOutOfView,
    /// A store outside every view.
    WriteOutOfView,
    /// A store to a view that was passed read-only.
    WriteToReadOnly,
    /// A load of bytes that nothing wrote, in a view or in shared memory.
    UnwrittenRead,
    /// A load or store whose address is not a multiple of its type's alignment.
    Misaligned,
    /// An access outside the block's shared memory, a local array or a `__device__` variable.
    OutOfBounds,
    /// Two threads used the same shared memory, one of them writing, with no barrier in between.
    MissingBarrier,
    /// Threads wait at a barrier, shuffle or vote that others never reach.
    DivergentBarrier,
    /// An integer division or remainder by zero.
    DivisionByZero,
    /// A thread ran out of stack.
    StackOverflow,
    /// A failed `assert`, a trap, or code that was declared unreachable.
    Assertion,
    /// A block ran past the time limit.
    TimeLimit,
    /// The launch could not start: its shape or arguments don't fit, or the host has no memory.
    Launch,
    /// Two threads used the same global memory, one of them writing, with nothing to order them.
    Race,
    /// A load relies on an atomic for its order, with no fence after that atomic.
    MissingFence,
    /// Two threads stored the same value to one place, with nothing to order them.
    SameValue,
}

/// A bug that stopped a kernel, or a warning. No store outside the views was made.
///
/// It displays as one sentence that names the kernel, the block and the thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The block's index.
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: [u32; 3],
    /// The addresses at fault, if they are neither shared nor local memory.
    pub region: Option<Region>,
    /// The index of the launch's view that holds `region`, or else is nearest to it.
    pub view: Option<usize>,
    /// What the thread did, such as "writes 4 bytes outside the views passed to it".
    pub detail: String,
    /// The lines of source, for each thread involved, and then any advice.
    pub notes: Vec<String>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, block: [bx, by, bz], thread: [tx, ty, tz], detail, .. } = self;
        write!(f, "kernel {kernel}, block ({bx}, {by}, {bz}), thread ({tx}, {ty}, {tz}) {detail}")
    }
}

impl std::error::Error for Fault {}
