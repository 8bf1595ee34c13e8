//! BLAS: checked here, put into column-major form, and handed to the vendor's library.

mod gemm;
mod level1;
mod level2;
mod level3;
mod library;
mod operands;
mod overlap;
mod portable;

use std::panic::Location;

use smallvec::SmallVec;

use self::operands::{Factor, Operand};
pub use self::operands::{Matrix, Scalar, Triangular, Vector};
use crate::backend::Region;
use crate::backend::blas::{self as native, Call, Op};
use crate::basics::{DType, Math, Result, Site, ensure};
use crate::engine::{Step, Use, Uses};
use crate::handles::Stream;
use crate::operations::library::{Handle, Planned};

/// Linear algebra on a stream, from [`Stream::blas`].
///
/// Calls are ordered like any other operation, can be recorded, and never wait for the device. They
/// take f32 and f64, and [GEMM](Self::gemm) takes more. Empty problems are fine; sizes stop at 2³¹ − 1.
/// An output must not overlap another operand.
///
/// ```
/// # use corral_gpu::{Device, Matrix};
/// let stream = Device::open("mock")?.stream()?;
/// let a = Matrix::row_major(stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?, 2, 2);
/// let c = stream.alloc::<f32>(4)?;
/// stream.blas().gemm(1.0, &a, &a.transposed(), 0.0, &Matrix::row_major(&c, 2, 2))?;
/// assert_eq!(stream.download(&c)?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Blas<'a> {
    stream: &'a Stream,
    math: Math,
    accumulator: Option<DType>,
}

impl Stream {
    /// This stream's BLAS calls. The vendor's library is loaded on first use.
    pub fn blas(&self) -> Blas<'_> {
        Blas { stream: self, math: Math::default(), accumulator: None }
    }
}

impl<'a> Blas<'a> {
    /// Asks for repeatable results, or allows TF32.
    #[must_use]
    pub fn with_math(self, math: Math) -> Self {
        Self { math, ..self }
    }

    /// Sets the type that GEMM sums in. The default is f64 for f64, i32 for i8, and otherwise f32; f16
    /// inputs with an f16 output may also sum in f16.
    #[must_use]
    pub fn with_accumulator(self, accumulator: DType) -> Self {
        Self { accumulator: Some(accumulator), ..self }
    }

    /// Starts a routine that takes f32 or f64.
    #[track_caller]
    fn real(&self, name: &'static str, dtype: DType) -> Result<Routine<'a>> {
        ensure!(
            matches!(dtype, DType::F32 | DType::F64),
            InvalidArgument,
            "{name} takes f32 or f64, not {dtype}"
        );
        Ok(self.routine(name, dtype))
    }

    #[track_caller]
    fn routine(&self, name: &'static str, dtype: DType) -> Routine<'a> {
        let (stream, math, site) = (self.stream, self.math, Location::caller());
        let _span = tracing::trace_span!("blas", routine = name).entered();
        Routine { stream, math, dtype, site, steps: SmallVec::new(), _span }
    }
}

/// The steps of one call, submitted together as one operation.
struct Routine<'a> {
    stream: &'a Stream,
    math: Math,
    dtype: DType,
    site: Site,
    steps: SmallVec<Step, 1>,
    _span: tracing::span::EnteredSpan,
}

impl Routine<'_> {
    /// Adds a library call. The outputs are checked against each other and the inputs.
    fn call<'o>(
        &mut self,
        op: Op,
        inputs: impl IntoIterator<Item = &'o Operand, IntoIter: Clone>,
        outputs: &[&'o Operand],
    ) -> Result<()> {
        let inputs = inputs.into_iter();
        for (index, output) in outputs.iter().enumerate() {
            output.check_apart(inputs.clone().chain(outputs[..index].iter().copied()))?;
        }
        let reads = inputs.map(|input| input.span.read());
        let uses: Uses<'_> =
            reads.chain(outputs.iter().map(|output| output.span.write())).collect();
        self.push(op, &uses)
    }

    fn push(&mut self, op: Op, uses: &[Use<'_>]) -> Result<()> {
        let (call, context) =
            (Call { op, dtype: self.dtype, math: self.math }, self.stream.device.context());
        let bytes = Handle::plan(&mut *self.stream.engine().libraries()?, context, &call)?;
        let step = match bytes {
            0 => Step::new(Planned(call, Region::default()), uses, self.site),
            bytes => Planned::step(
                call,
                uses,
                &self.stream.allocate_scratch(bytes, self.site)?,
                self.site,
            ),
        };
        self.steps.push(step);
        Ok(())
    }

    /// Factors for level 1 and 2, with the memory that holds them. Libraries want all on one side, so
    /// if any is on the device, the others are written there.
    fn scalars<const N: usize>(
        &mut self,
        factors: [(&'static str, &Factor); N],
    ) -> Result<([native::Scalar; N], SmallVec<Operand, 2>)> {
        let on_device = factors.iter().any(|(_, factor)| matches!(factor, Factor::Device(_)));
        let (mut scalars, mut held) = ([native::Scalar::Host(0.0); N], SmallVec::new());
        for (scalar, (name, factor)) in scalars.iter_mut().zip(factors) {
            let operand = match factor {
                Factor::Device(buffer) => operands::single(name, buffer, self.dtype)?,
                Factor::Host(value) if on_device => {
                    let operand = self.temporary(self.dtype, [1, 1, 1])?;
                    match self.dtype {
                        DType::F32 => self.fill(&operand, &(*value as f32).to_ne_bytes()),
                        _ => self.fill(&operand, &value.to_ne_bytes()),
                    }
                    operand
                }
                Factor::Host(value) => {
                    *scalar = native::Scalar::Host(*value);
                    continue;
                }
            };
            *scalar = native::Scalar::Device(operand.span.address());
            held.push(operand);
        }
        Ok((scalars, held))
    }

    /// Packed scratch memory for a batch of matrices.
    fn temporary(&self, dtype: DType, [run, runs, batch]: [usize; 3]) -> Result<Operand> {
        let span = self.stream.allocate_scratch(run * runs * batch * dtype.size(), self.site)?;
        let (name, stride) = ("a temporary", if batch > 1 { run * runs } else { 0 });
        Ok(Operand { name, span, dtype, run, runs, leading: run, batch, stride, transposed: false })
    }

    fn fill(&mut self, operand: &Operand, value: &[u8]) {
        self.steps.extend(self.stream.create_fill_steps(&operand.span, value, self.site));
    }

    fn submit(self) -> Result<()> {
        self.stream.engine().submit_all(&self.steps)
    }
}
