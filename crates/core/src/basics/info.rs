//! Facts about backends and devices, as their drivers report them.

use std::path::PathBuf;

/// What a device is and what it allows. A fact that the driver does not give is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's name, such as `rocm`.
    pub backend: String,
    /// The device's number within its backend.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// The architecture with its feature suffixes, such as `gfx90a:sramecc+:xnack-` or `sm_90`.
    pub architecture: String,
    /// Threads in a wave (a warp).
    pub wave_width: u32,
    /// Compute units (streaming multiprocessors).
    pub compute_units: u32,
    /// Peak core clock in kHz.
    pub clock_khz: Option<u32>,
    /// Peak memory clock in kHz.
    pub memory_clock_khz: Option<u32>,
    /// Device memory in bytes.
    pub total_memory: u64,
    /// Whether that memory is the host's own, as on an APU.
    pub is_integrated: bool,
    /// The alignment of every allocation, in bytes.
    pub alignment: usize,
    /// The PCI address, as in `0000:c1:00.0`.
    pub pci_address: Option<String>,
    /// The NUMA node nearest to the device.
    pub numa_node: Option<u32>,
    /// The UUID as the vendor's tools print it.
    pub uuid: Option<String>,
    /// The driver's version.
    pub driver_version: Option<String>,
    /// The runtime library's version.
    pub runtime_version: Option<String>,
    /// What a launch may ask for.
    pub limits: Limits,
}

/// A device's launch limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Threads in a block.
    pub threads_per_block: u32,
    /// A block's extent in x, y and z.
    pub block: [u32; 3],
    /// A grid's extent in blocks, in x, y and z.
    pub grid: [u32; 3],
    /// Blocks times threads along any one dimension, where the device bounds it (AMD does).
    pub threads_per_dimension: Option<u64>,
    /// Shared memory that a block gets by default, in bytes.
    pub shared_bytes: usize,
    /// Shared memory that a block can opt in to, in bytes. Corral opts every kernel in.
    pub shared_bytes_opt_in: usize,
}

/// Something that a device may lack. Using what it lacks gives
/// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// A BLAS library. Asking loads it. Without one, only GEMM works, on Corral's own kernels.
    Blas,
    /// A DNN library. Asking loads it. Without one, Corral's own kernels do the work.
    Dnn,
    /// The driver's own graphs. Without them, a replay submits its operations one by one.
    NativeGraphs,
    /// Changing a native graph while a replay of it is still running.
    GraphUpdateInFlight,
    /// Stream priorities take effect. Without this, they are ignored.
    StreamPriority,
    /// Streams confined to some compute units.
    ComputeUnitMask,
    /// Memory and event handles that other processes can open.
    Ipc,
    /// Exporting memory as a Linux dma-buf.
    DmaBuf,
    /// A collective library, for a [`Communicator`](crate::Communicator). Asking loads it.
    Collectives,
    /// [Cooperative](crate::Grid::cooperative) launches.
    CooperativeLaunch,
    /// Matrix cores for [`f8e4m3`](crate::f8e4m3) and [`f8e5m2`](crate::f8e5m2). Without them,
    /// GEMMs of those types still work, at the speed of bf16.
    Fp8,
    /// The same for [`f8e4m3fnuz`](crate::f8e4m3fnuz) and [`f8e5m2fnuz`](crate::f8e5m2fnuz).
    Fp8Fnuz,
}

/// A device's memory at one moment, as its driver sees it. Cached blocks count as used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// Bytes that are free.
    pub free: u64,
    /// Total bytes.
    pub total: u64,
}

impl MemoryInfo {
    /// For backends.
    pub fn new(free: u64, total: u64) -> Self {
        Self { free, total }
    }
}

/// What a backend found on this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendInfo {
    /// The name that opens it.
    pub name: String,
    /// The vendor's name for the release that it found, such as `ROCm 10.2`.
    pub release: Option<String>,
    /// The vendor libraries that it found.
    pub libraries: Vec<LibraryInfo>,
    /// Its devices, by ordinal.
    pub devices: Vec<DeviceInfo>,
    /// When there are no devices: what was looked for, where, and what to do.
    pub reason: Option<String>,
}

/// A vendor library that a backend found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LibraryInfo {
    /// Its usual name, such as `rocBLAS`.
    pub name: String,
    /// The file.
    pub path: PathBuf,
    /// The version that it reports.
    pub version: Option<String>,
}

/// A kernel's name and parameters, read from its compiled form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signature {
    /// The symbol. It is mangled unless the kernel is `extern "C"`.
    pub name: String,
    /// The explicit parameters, in order.
    pub params: Vec<Param>,
}

impl Signature {
    /// For backends.
    pub fn new(name: impl Into<String>, params: Vec<Param>) -> Self {
        Self { name: name.into(), params }
    }

    /// The name as the source spells it, such as `ops::fill<float, 4>`.
    pub fn source_name(&self) -> String {
        corral_dialect::names::source_name(&self.name)
    }
}

/// One parameter of a kernel.
#[derive(Clone, Copy, Debug, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Where it starts in the packed argument block, in bytes.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
    /// As much of its type as the compiled form keeps.
    pub kind: ParamKind,
    /// Whether it is known to point to `const`. Comparisons ignore it.
    pub is_const: bool,
}

impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, self.size, self.kind) == (other.offset, other.size, other.kind)
    }
}

impl Param {
    /// For backends.
    pub fn new(offset: usize, size: usize, kind: ParamKind) -> Self {
        Self { offset, size, kind, is_const: false }
    }
}

/// What is known of a parameter's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParamKind {
    /// A pointer.
    Pointer,
    /// An integer, a `bool` or an enumeration.
    Integer,
    /// A floating-point number of any width.
    Float,
    /// Not a pointer: a struct, or a scalar of unknown type.
    Value,
    /// Only the size is known.
    Unknown,
}
