//! The table of AMD GPUs. The core and the ROCm backend read it here, and the build script turns it
//! into the macros of `<corral/gpu.h>` for the kernels.
//!
//! The values are those of LLVM's AMDGPU target features and of HIP's ISA table. A processor that is
//! not listed uses no optional instruction.

/// A generation of GPUs, as AMD's libraries distinguish them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// gfx8, and gfx9 before gfx908.
    Gcn,
    /// gfx908
    Cdna1,
    /// gfx90a
    Cdna2,
    /// gfx942
    Cdna3,
    /// gfx950
    Cdna4,
    /// gfx125x
    Cdna5,
    /// gfx101x
    Rdna1,
    /// gfx103x
    Rdna2,
    /// gfx110x
    Rdna3,
    /// gfx115x
    Rdna35,
    /// gfx117x: numbered as gfx11, with the matrix and fp8 instructions of RDNA 4.
    Rdna4m,
    /// gfx120x
    Rdna4,
}

/// The matrix instructions that implement a 16 x 16 x 16 tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixCores {
    /// None.
    None,
    /// MFMA with k = 8 for bf16.
    Cdna1,
    /// MFMA with k = 16 for every type.
    Cdna2,
    /// MFMA with k = 32 for i8.
    Cdna3,
    /// WMMA with k = 32 for 16-bit types and k = 64 for i8, in the accumulator layout of RDNA 4.
    Cdna5,
    /// WMMA whose operands are duplicated in both halves of the wave.
    Rdna3,
    /// WMMA whose operands are split between the halves of the wave.
    Rdna4,
}

/// The 8-bit float formats that the hardware converts and multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fp8 {
    /// None.
    None,
    /// E4M3 and E5M2 with no negative zero.
    Fnuz,
    /// The OCP's E4M3 and E5M2.
    Ocp,
}

/// The instructions for a dot product of four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dot4 {
    /// None.
    None,
    /// One for signed operands, and one for unsigned.
    Separate,
    /// One that takes the signedness of each operand.
    Mixed,
}

/// The resources that limit how many waves a compute unit holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// SIMDs in a compute unit.
    pub simd_count: usize,
    /// Wave slots in a SIMD.
    pub waves_per_simd: usize,
    /// Vector registers in a SIMD for each lane, at the default wave width.
    pub vector_registers: usize,
    /// The unit in which a wave is allocated vector registers.
    pub vector_granule: usize,
    /// Scalar registers in a SIMD, if waves share them.
    pub scalar_registers: Option<usize>,
    /// Bytes of shared memory in a compute unit.
    pub shared_bytes: usize,
    /// The unit in which a block is allocated shared memory, in bytes.
    pub shared_granule: usize,
}

/// The properties of a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Its generation.
    pub family: Family,
    /// The default number of threads in a wave.
    pub wave_width: u32,
    /// Its matrix instructions.
    pub matrix_cores: MatrixCores,
    /// Its 8-bit float formats.
    pub fp8: Fp8,
    /// Its byte dot products.
    pub dot4: Dot4,
    /// Whether one instruction converts f32 to bf16.
    pub converts_bf16: bool,
    /// Whether `flat_atomic_pk_add` exists for f16 and bf16, in CDNA's syntax.
    pub has_packed_atomic_add: bool,
    /// Whether every device-scope atomic instruction works on host and peer memory. Elsewhere only
    /// integer add, exchange and compare-and-swap do, and the rest may do nothing.
    pub has_remote_atomics: bool,
    /// Whether the cycle counter has only 20 bits.
    pub has_short_cycle_counter: bool,
    /// What limits occupancy.
    pub resources: Resources,
}

const GCN: Gpu = Gpu {
    family: Family::Gcn,
    wave_width: 64,
    matrix_cores: MatrixCores::None,
    fp8: Fp8::None,
    dot4: Dot4::None,
    converts_bf16: false,
    has_packed_atomic_add: false,
    has_remote_atomics: false,
    has_short_cycle_counter: false,
    resources: Resources {
        simd_count: 4,
        waves_per_simd: 8,
        vector_registers: 256,
        vector_granule: 4,
        scalar_registers: Some(800),
        shared_bytes: 64 << 10,
        shared_granule: 512,
    },
};
const GFX906: Gpu = Gpu { dot4: Dot4::Separate, ..GCN };
const CDNA1: Gpu = Gpu { family: Family::Cdna1, matrix_cores: MatrixCores::Cdna1, ..GFX906 };
const CDNA2: Gpu = Gpu {
    family: Family::Cdna2,
    matrix_cores: MatrixCores::Cdna2,
    resources: Resources { vector_registers: 512, vector_granule: 8, ..GCN.resources },
    ..CDNA1
};
/// What gfx942 and gfx950 have in common. Their fp8 formats differ.
const GFX9_4: Gpu = Gpu {
    family: Family::Cdna3,
    matrix_cores: MatrixCores::Cdna3,
    has_packed_atomic_add: true,
    has_remote_atomics: true,
    ..CDNA2
};
const CDNA3: Gpu = Gpu { fp8: Fp8::Fnuz, ..GFX9_4 };
const CDNA4: Gpu = Gpu {
    family: Family::Cdna4,
    fp8: Fp8::Ocp,
    converts_bf16: true,
    resources: Resources { shared_bytes: 160 << 10, shared_granule: 1280, ..CDNA3.resources },
    ..CDNA3
};

const RDNA1: Gpu = Gpu {
    family: Family::Rdna1,
    wave_width: 32,
    resources: Resources {
        simd_count: 2,
        waves_per_simd: 16,
        vector_registers: 1024,
        vector_granule: 8,
        scalar_registers: None,
        shared_bytes: 64 << 10,
        shared_granule: 1024,
    },
    ..GCN
};
const GFX1011: Gpu = Gpu { dot4: Dot4::Separate, ..RDNA1 };
const RDNA2: Gpu = Gpu {
    family: Family::Rdna2,
    resources: Resources { vector_granule: 16, ..RDNA1.resources },
    ..GFX1011
};
const LARGE_REGISTER_FILE: Resources =
    Resources { vector_registers: 1536, vector_granule: 24, ..RDNA2.resources };
const RDNA3: Gpu = Gpu {
    family: Family::Rdna3,
    matrix_cores: MatrixCores::Rdna3,
    dot4: Dot4::Mixed,
    has_short_cycle_counter: true,
    ..RDNA2
};
const RDNA35: Gpu = Gpu { family: Family::Rdna35, ..RDNA3 };
const RDNA4M: Gpu =
    Gpu { family: Family::Rdna4m, matrix_cores: MatrixCores::Rdna4, fp8: Fp8::Ocp, ..RDNA3 };
const RDNA4: Gpu = Gpu {
    family: Family::Rdna4,
    has_remote_atomics: true,
    has_short_cycle_counter: false,
    resources: LARGE_REGISTER_FILE,
    ..RDNA4M
};
const CDNA5: Gpu = Gpu {
    family: Family::Cdna5,
    matrix_cores: MatrixCores::Cdna5,
    resources: Resources { simd_count: 4, shared_bytes: 320 << 10, ..RDNA2.resources },
    ..RDNA4
};

/// Each row has processors, the generic target whose code HIP loads on them, and their properties.
/// A generic target is a processor too, and has only what all of its members have.
#[rustfmt::skip]
pub const PROCESSORS: &[(&[&str], Option<&str>, Gpu)] = &[
    (&["gfx801", "gfx802", "gfx803", "gfx805", "gfx810", "gfx9-generic"], None, GCN),
    (&["gfx900", "gfx902", "gfx904", "gfx909", "gfx90c"], Some("gfx9-generic"), GCN),
    (&["gfx906"], Some("gfx9-generic"), GFX906),
    (&["gfx908"], None, CDNA1),
    (&["gfx90a"], None, CDNA2),
    (&["gfx940", "gfx941"], None, CDNA3),
    (&["gfx942"], Some("gfx9-4-generic"), CDNA3),
    (&["gfx950"], Some("gfx9-4-generic"), CDNA4),
    (&["gfx9-4-generic"], None, GFX9_4),
    (&["gfx1010", "gfx1013"], Some("gfx10-1-generic"), RDNA1),
    (&["gfx1011", "gfx1012"], Some("gfx10-1-generic"), GFX1011),
    (&["gfx10-1-generic"], None, RDNA1),
    (&["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"], Some("gfx10-3-generic"), RDNA2),
    (&["gfx10-3-generic"], None, RDNA2),
    (&["gfx1100", "gfx1101"], Some("gfx11-generic"), Gpu { resources: LARGE_REGISTER_FILE, ..RDNA3 }),
    (&["gfx1102", "gfx1103"], Some("gfx11-generic"), RDNA3),
    (&["gfx1150", "gfx1152", "gfx1153"], Some("gfx11-generic"), RDNA35),
    (&["gfx1151"], Some("gfx11-generic"), Gpu { resources: LARGE_REGISTER_FILE, ..RDNA35 }),
    (&["gfx1154"], None, RDNA35),
    (&["gfx11-generic"], None, RDNA3),
    (&["gfx1170", "gfx1171"], Some("gfx11-7-generic"), RDNA4M),
    (&["gfx1172", "gfx11-7-generic"], None, RDNA4M),
    (&["gfx1200", "gfx1201"], Some("gfx12-generic"), RDNA4),
    (&["gfx12-generic"], None, RDNA4),
    (&["gfx1250", "gfx1251"], Some("gfx12-5-generic"), CDNA5),
    (&["gfx1250-strict", "gfx12-5-generic"], None, CDNA5),
];

/// The properties of an architecture such as `gfx942` or `gfx90a:sramecc+:xnack-`, if it is listed.
pub fn find_gpu(architecture: &str) -> Option<&'static Gpu> {
    let processor = architecture.split(':').next()?;
    PROCESSORS.iter().find(|(names, ..)| names.contains(&processor)).map(|(.., gpu)| gpu)
}

/// The processors that run code for the generic target `generic`, oldest first.
pub fn list_members(generic: &str) -> impl Iterator<Item = &'static str> {
    let rows = PROCESSORS.iter().filter(move |(_, family, _)| *family == Some(generic));
    rows.flat_map(|(names, ..)| names.iter().copied())
}
