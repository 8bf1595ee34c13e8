//! BLAS in the form that vendor libraries take: column-major, with 32-bit sizes.
//!
//! Every size, increment and leading dimension is between 1 and `i32::MAX`, except that a GEMM's or
//! SYRK's `k` may be zero (A and B then hold some valid address). Outputs overlap no other operand,
//! and the matrices of an output batch do not overlap each other.

use std::any::Any;

use super::activation::Activation;
use super::{Origin, Region};
use crate::basics::{DType, Error, Math, RawHandle, Result};

/// A BLAS handle, bound to the stream that made it.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees).
pub unsafe trait Blas: Any + Send {
    /// Decides whether and how the library runs `call`. It enqueues nothing, and does not wait.
    ///
    /// `Unsupported` makes the core run a [`Gemm`] on a kernel of its own, and a [`Matmul`] as a
    /// `Gemm` and a kernel for the epilogue.
    ///
    /// # Safety
    ///
    /// [What the core guarantees](super#what-the-core-guarantees).
    unsafe fn plan(&mut self, call: &Call) -> Result<Plan>;

    /// Enqueues `call`, without waiting for the device or allocating on it, so that it can be
    /// captured. Foreign code may have changed the raw handle's modes since [`raw`](Self::raw).
    ///
    /// # Safety
    ///
    /// [What the core guarantees](super#what-the-core-guarantees). `workspace` is device memory
    /// of at least the [planned](Self::plan) size. It is aligned to 256, and is for this call alone.
    unsafe fn run(&mut self, call: &Call, workspace: Region, origin: &Origin<'_>) -> Result<()>;

    /// The name of the library that the last [`run`](Self::run) went to, for traces.
    fn library(&self) -> &'static str {
        "the BLAS library"
    }

    /// The library's handle.
    fn raw(&mut self) -> Result<RawHandle> {
        Err(Error::unsupported("raw BLAS handles").into_unimplemented())
    }
}

/// How a call is run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The size of the workspace that it needs.
    pub workspace_bytes: usize,
    /// Whether that size is for this call alone. Otherwise it must be the same for all calls: the
    /// core allocates it once, and keeps it with the handle. A [`Matmul`] always uses that one.
    pub needs_own_workspace: bool,
    /// For a [`Matmul`], the library's algorithms, best first. One is enough unless the call allows
    /// tuning, and none declines the call. A number means the same to every handle of the device,
    /// and in later processes.
    pub algorithms: Vec<u64>,
}

impl Plan {
    /// A plan that uses the handle's workspace, which has this size.
    pub fn new(workspace_bytes: usize) -> Self {
        Self { workspace_bytes, ..Self::default() }
    }

    /// The bytes to allocate for this call.
    pub(crate) fn get_scratch_bytes(&self) -> usize {
        if self.needs_own_workspace { self.workspace_bytes } else { 0 }
    }
}

/// One BLAS call.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// The routine and its operands.
    pub op: Op,
    /// The element type: f32 or f64, except for a [`Gemm`], where it is that of A and B, and a
    /// [`Matmul`], where it is A's.
    pub dtype: DType,
    /// What may be traded for speed.
    pub math: Math,
}

/// A scalar of the call's element type. Within one call, all are on the host or all on the device.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A value.
    Host(f64),
    /// The address of a value, read when the call runs.
    Device(u64),
}

/// A strided vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vector {
    /// The first element.
    pub address: u64,
    /// Elements from one to the next.
    pub increment: usize,
}

/// A column-major matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matrix {
    /// The first element; in a [`Batch::Table`], the table.
    pub address: u64,
    /// Elements from one stored column to the next.
    pub leading: usize,
    /// Whether the routine uses its transpose, written op(·). Never set on an output.
    pub transposed: bool,
    /// Elements from one matrix of a [`Batch::Strided`] to the next. Zero repeats an input.
    pub stride: usize,
}

/// A half of a square matrix, with the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// On and above the diagonal.
    Upper,
    /// On and below the diagonal.
    Lower,
}

/// How a [`Gemm`] finds its matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Batch {
    /// This many, a stride apart. One is a plain GEMM.
    Strided(usize),
    /// This many, through tables of 64-bit addresses in device memory. Each address is aligned to
    /// 16 bytes.
    Table(usize),
}

/// C ← α·op(A)·op(B) + β·C, where C is m×n. With β zero, C is not read; with α zero, A and B are
/// not.
///
/// The types (input, output, compute) are one of (f32, f32, f32), (f64, f64, f64), (f16, f16, f16),
/// (f16, f16, f32), (f16, f32, f32), (bf16, bf16, f32), (bf16, f32, f32) and (i8, i32, i32).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields have their BLAS names")]
pub struct Gemm {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub alpha: f64,
    pub a: Matrix,
    pub b: Matrix,
    pub beta: f64,
    pub c: Matrix,
    pub batch: Batch,
    /// The type of C.
    pub output: DType,
    /// The type of the accumulator, and of α and β.
    pub compute: DType,
}

/// C ← f(α·scales·op(A)·op(B) + bias + β·residual): one GEMM with a fused epilogue.
///
/// The accumulator is f32. A and B are both 8-bit floats, or else have one type and no scales.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Matmul {
    /// The GEMM. C is never read, and β is zero without a residual.
    pub gemm: Gemm,
    /// The type of B.
    pub b_type: DType,
    /// The addresses of A's and of B's f32 scales.
    pub scales: Option<[u64; 2]>,
    /// Whether there is a scale for each row and for each column of C, or one each for A and B.
    pub scales_are_vectors: bool,
    /// The address of a number of C's type for each of its rows.
    pub bias: Option<u64>,
    /// A matrix of C's shape and type, which may be exactly C.
    pub residual: Option<Matrix>,
    /// f.
    pub activation: Option<Activation>,
    /// One of [`Plan::algorithms`]. Planning ignores it.
    pub algorithm: u64,
}

/// A routine with its operands. `result` is the device address of one value.
///
/// Level 3 takes host scalars only, since rocBLAS waits to fetch device ones; the core applies
/// those itself.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields have their BLAS names")]
pub enum Op {
    /// y ← α·x + y
    #[non_exhaustive]
    Axpy { n: usize, alpha: Scalar, x: Vector, y: Vector },
    /// x ← α·x
    #[non_exhaustive]
    Scal { n: usize, alpha: Scalar, x: Vector },
    /// y ← x
    #[non_exhaustive]
    Copy { n: usize, x: Vector, y: Vector },
    /// x ↔ y
    #[non_exhaustive]
    Swap { n: usize, x: Vector, y: Vector },
    /// result ← x·y
    #[non_exhaustive]
    Dot { n: usize, x: Vector, y: Vector, result: u64 },
    /// result ← ‖x‖₂
    #[non_exhaustive]
    Nrm2 { n: usize, x: Vector, result: u64 },
    /// result ← Σ|xᵢ|
    #[non_exhaustive]
    Asum { n: usize, x: Vector, result: u64 },
    /// result ← the first position of the largest |xᵢ|, as an i32 counted from one.
    #[non_exhaustive]
    Iamax { n: usize, x: Vector, result: u64 },
    /// result ← the first position of the smallest |xᵢ|, as an i32 counted from one.
    #[non_exhaustive]
    Iamin { n: usize, x: Vector, result: u64 },
    /// y ← α·op(A)·x + β·y, where A is stored m×n. With β zero, y is not read.
    #[non_exhaustive]
    Gemv { m: usize, n: usize, alpha: Scalar, a: Matrix, x: Vector, beta: Scalar, y: Vector },
    /// A ← α·x·yᵀ + A, where A is m×n.
    #[non_exhaustive]
    Ger { m: usize, n: usize, alpha: Scalar, x: Vector, y: Vector, a: Matrix },
    /// A GEMM.
    Gemm(Gemm),
    /// C ← α·op(A)·op(A)ᵀ + β·C on one triangle, where op(A) is n×k. With β zero, C is not read.
    #[non_exhaustive]
    Syrk { n: usize, k: usize, alpha: f64, a: Matrix, beta: f64, c: Matrix, triangle: Triangle },
    /// B ← α·op(A)⁻¹·B if `left`, else α·B·op(A)⁻¹, where B is m×n. Only `triangle` of A, as it is
    /// stored, is read; and not its diagonal if that is `unit`.
    #[non_exhaustive]
    Trsm {
        m: usize,
        n: usize,
        alpha: f64,
        a: Matrix,
        b: Matrix,
        left: bool,
        triangle: Triangle,
        unit: bool,
    },
    /// A GEMM with an epilogue. Only a backend that offers algorithms for it gets it.
    Matmul(Matmul),
}

/// A call's sizes, addresses and host scalars.
#[derive(Default)]
pub(crate) struct Arguments<'a> {
    pub(crate) sizes: [usize; 3],
    pub(crate) addresses: Vec<&'a mut u64>,
    pub(crate) scalars: Vec<&'a mut f64>,
}

trait Argument {
    fn add_to<'a>(&'a mut self, arguments: &mut Arguments<'a>);
}

macro_rules! argument {
    ($($type:ty: |$value:ident, $arguments:ident| $add:expr;)*) => {
        $(impl Argument for $type {
            fn add_to<'a>(&'a mut self, $arguments: &mut Arguments<'a>) {
                let $value = self;
                $add
            }
        })*
    };
}

argument! {
    u64: |result, arguments| arguments.addresses.push(result);
    f64: |scalar, arguments| arguments.scalars.push(scalar);
    Vector: |vector, arguments| arguments.addresses.push(&mut vector.address);
    Matrix: |matrix, arguments| arguments.addresses.push(&mut matrix.address);
    Scalar: |scalar, arguments| match scalar {
        Scalar::Host(value) => arguments.scalars.push(value),
        Scalar::Device(address) => arguments.addresses.push(address),
    };
}

impl Op {
    pub(crate) fn arguments_mut(&mut self) -> Arguments<'_> {
        let mut arguments = Arguments::default();
        macro_rules! list {
            ($($size:ident)*; $($argument:ident)*) => {{
                arguments.sizes.iter_mut().zip([$(*$size),*]).for_each(|(slot, size)| *slot = size);
                $($argument.add_to(&mut arguments);)*
            }};
        }
        match self {
            Self::Axpy { n, alpha, x, y } => list!(n; alpha x y),
            Self::Scal { n, alpha, x } => list!(n; alpha x),
            Self::Copy { n, x, y } | Self::Swap { n, x, y } => list!(n; x y),
            Self::Dot { n, x, y, result } => list!(n; x y result),
            Self::Nrm2 { n, x, result }
            | Self::Asum { n, x, result }
            | Self::Iamax { n, x, result }
            | Self::Iamin { n, x, result } => list!(n; x result),
            Self::Gemv { m, n, alpha, a, x, beta, y } => list!(m n; alpha a x beta y),
            Self::Ger { m, n, alpha, x, y, a } => list!(m n; alpha x y a),
            Self::Gemm(Gemm { m, n, k, alpha, a, b, beta, c, .. }) => {
                list!(m n k; alpha a b beta c)
            }
            Self::Syrk { n, k, alpha, a, beta, c, .. } => list!(n k; alpha a beta c),
            Self::Trsm { m, n, alpha, a, b, .. } => list!(m n; alpha a b),
            Self::Matmul(Matmul { gemm, scales, bias, residual, .. }) => {
                let Gemm { m, n, k, alpha, a, b, beta, c, .. } = gemm;
                list!(m n k; alpha a b beta c);
                let residual = residual.as_mut().map(|matrix| &mut matrix.address);
                arguments.addresses.extend(scales.iter_mut().flatten().chain(bias).chain(residual));
            }
        }
        arguments
    }
}
