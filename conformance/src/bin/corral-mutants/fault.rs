//! The ways in which a wrapper can differ from the backend that it wraps.

use corral_gpu::backend::{Copy, Fill, Program, blas, collective, dnn};
use corral_gpu::{Capability, DeviceInfo, Grid};

/// A function mistranslates a descriptor on its way to the mock. The rest are behaviours.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    /// The mock is built without this capability, and reports that.
    Lacks(Capability),
    /// The device reports this capability without implementing it.
    Claims(Capability),
    Info(fn(&mut DeviceInfo)),
    AllocationSize(fn(usize) -> usize),
    /// Freeing an allocation frees the newest one in its place, for a later allocation to reuse.
    FreesEarly,
    AbortsWhenOutOfMemory,
    Program(fn(&mut Program)),
    /// The compiler replaces the first string with the second, which injects a bug into one of
    /// Corral's kernels.
    Miscompiles(&'static str, &'static str),

    Copy(fn(&mut Copy)),
    Fill(fn(&mut Fill)),
    Grid(fn(&mut Grid)),
    Arguments(fn(&mut [u8])),
    Blas(fn(&mut blas::Op)),
    Gemm(fn(&mut blas::Gemm)),
    Matmul(fn(&mut blas::Matmul)),
    Dnn(fn(&mut dnn::Op)),
    Collective(fn(&mut collective::Op)),
    /// Library handles enqueue on a stream of their own.
    LibraryOnAnotherStream,

    DropsWaits,
    DropsWaitsForOtherDevices,
    /// An event keeps the first position that it was given.
    RecordsOnce,
    QueryIsAlwaysComplete,
    EventWaitReturnsEarly,
    StreamWaitReturnsEarly,
    ElapsedIsInTheWrongUnit,
    CallbackRunsAtOnce,
    /// The stream does not wait for a callback to return.
    CallbackDoesNotBlock,

    /// Any of the above that changes a descriptor, in graph nodes only.
    InGraphs(&'static Fault),
    Edges(fn(&mut Vec<usize>)),
    /// A captured library call has no dependencies.
    CapturedCallHasNoEdges,
    CapturedCallAlsoRuns,
    RefusesGraphs,
    ReplaysOnAnotherStream,
    /// Each graph takes this many updates, and then reports success and keeps its old arguments.
    UpdatesStopAfter(usize),
    UpdateKeepsTheGrid,
    UpdateGoesToTheFirstKernel,
}

impl Fault {
    pub fn in_graphs(self) -> Self {
        if let Self::InGraphs(fault) = self { *fault } else { self }
    }
}
