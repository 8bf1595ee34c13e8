//! Plain descriptions that users build and backends read.

/// How to create a stream.
///
/// ```
/// use corral_core::{Priority, StreamOptions};
///
/// let options = StreamOptions::default().with_priority(Priority::High);
/// assert_eq!(options.priority, Priority::High);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// A scheduling hint.
    pub priority: Priority,
    /// The compute units that the stream may use: unit `i` is bit `i % 32` of word `i / 32`.
    pub compute_unit_mask: Option<Vec<u32>>,
}

impl StreamOptions {
    /// Sets the priority.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Confines the stream to some compute units. HIP gives such streams normal priority only.
    #[must_use]
    pub fn with_compute_unit_mask(mut self, mask: impl Into<Vec<u32>>) -> Self {
        self.compute_unit_mask = Some(mask.into());
        self
    }
}

/// A stream's priority. It never changes results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// The lowest that the device has.
    Low,
    /// The default.
    #[default]
    Normal,
    /// The highest that the device has.
    High,
}

/// What BLAS and DNN calls may trade for speed. The default is exact f32, in any summation order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Math {
    /// The same inputs give the same bits, on one architecture and library release.
    pub deterministic: bool,
    /// f32 GEMMs may round their inputs to TF32 (XF32 on AMD), where the device has it.
    pub tf32: bool,
    /// The first call with a shape may time the library's algorithms, on scratch memory.
    pub tuning: bool,
    /// [`Ops`](crate::Ops), [`Dnn`](crate::Dnn) and GEMM use only Corral's own kernels.
    pub portable: bool,
}

impl Math {
    /// Asks for repeatable results.
    #[must_use]
    pub fn with_deterministic(mut self, deterministic: bool) -> Self {
        self.deterministic = deterministic;
        self
    }

    /// Allows TF32.
    #[must_use]
    pub fn with_tf32(mut self, tf32: bool) -> Self {
        self.tf32 = tf32;
        self
    }

    /// Keeps the vendors' libraries out of [`Ops`](crate::Ops), [`Dnn`](crate::Dnn) and GEMM.
    #[must_use]
    pub fn with_portable(mut self, portable: bool) -> Self {
        self.portable = portable;
        self
    }

    /// Allows tuning of GEMM, whose choices are kept in the disk
    /// cache, and of MIOpen's convolutions, which keep theirs in its user database.
    #[must_use]
    pub fn with_tuning(mut self, tuning: bool) -> Self {
        self.tuning = tuning;
        self
    }
}

/// The shape of a launch.
///
/// ```
/// use corral_core::Grid;
///
/// assert_eq!(Grid::covering(1000), Grid::new([4, 1, 1], [256, 1, 1]));
/// assert_eq!(Grid::linear(8, 64).with_shared_bytes(512).shared_bytes, 512);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks in x, y and z. A launch with no blocks does nothing.
    pub blocks: [u32; 3],
    /// Threads per block in x, y and z.
    pub threads: [u32; 3],
    /// Dynamic shared memory per block, in bytes.
    pub shared_bytes: usize,
    /// Whether all blocks run at once, so that they can wait for each other.
    pub cooperative: bool,
}

impl Grid {
    /// A grid in three dimensions.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0, cooperative: false }
    }

    /// A grid in one dimension.
    pub const fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1])
    }

    /// Blocks of 256 threads, enough for one thread per element. A count too large for any device
    /// is refused at the launch.
    pub const fn covering(elements: usize) -> Self {
        let blocks = elements.div_ceil(256);
        Self::linear(if blocks > u32::MAX as usize { u32::MAX } else { blocks as u32 }, 256)
    }

    /// Sets the dynamic shared memory per block.
    #[must_use]
    pub const fn with_shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Makes all blocks co-resident, as `this_grid().sync()` requires. Their number must not exceed
    /// [`Kernel::max_cooperative_blocks`](crate::Kernel::max_cooperative_blocks).
    #[must_use]
    pub const fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }
}

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// On the device.
    Device,
    /// In page-locked host memory, which the host and every device of the backend can reach.
    Pinned,
}

/// What an operation may do to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Read it.
    Read,
    /// Read and write it.
    Write,
}

impl Access {
    /// Whether the two must not happen at the same time on the same bytes.
    pub fn conflicts_with(self, other: Self) -> bool {
        self == Self::Write || other == Self::Write
    }
}

/// A vendor's handle, such as a `hipStream_t`, a `CUstream` or a `rocblas_handle`.
pub type RawHandle = *mut std::ffi::c_void;
