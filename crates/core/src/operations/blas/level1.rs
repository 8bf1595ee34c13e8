//! Vectors. A reduction leaves its result in a buffer of one element, so that nothing waits.

use super::operands::{Operand, check_single_element};
use super::{Blas, Routine, Scalar, Vector};
use crate::backend::blas::{self as native, Op};
use crate::basics::{DType, Result, ensure};
use crate::handles::{Buffer, DynBuffer};

impl Blas<'_> {
    /// y ← α·x + y
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let stream = Device::open("mock")?.stream()?;
    /// let (x, y) = (stream.upload(&[3.0, 4.0])?, stream.zeros::<f64>(2)?);
    /// let norm = stream.alloc::<f64>(1)?;
    /// stream.blas().nrm2(&x, &norm)?;
    /// stream.blas().axpy(&norm, &x, &y)?; // α never leaves the device.
    /// assert_eq!(stream.download(&y)?, [15.0, 20.0]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn axpy(
        &self,
        alpha: impl Into<Scalar>,
        x: impl Into<Vector>,
        y: impl Into<Vector>,
    ) -> Result<()> {
        let (mut routine, n, x, y) = self.begin_binary_routine("axpy", &x.into(), &y.into())?;
        let ([alpha], device_scalars) = routine.prepare_scalars([("alpha", &alpha.into().0)])?;
        if n > 0 {
            routine.add_call(
                Op::Axpy { n, alpha, x: x.to_native_vector(), y: y.to_native_vector() },
                device_scalars.iter().chain([&x]),
                &[&y],
            )?;
        }
        routine.submit()
    }

    /// x ← α·x
    #[track_caller]
    pub fn scal(&self, alpha: impl Into<Scalar>, x: impl Into<Vector>) -> Result<()> {
        let (mut routine, n, x) = self.begin_unary_routine("scal", &x.into())?;
        let ([alpha], device_scalars) = routine.prepare_scalars([("alpha", &alpha.into().0)])?;
        if n > 0 {
            routine.add_call(
                Op::Scal { n, alpha, x: x.to_native_vector() },
                &device_scalars,
                &[&x],
            )?;
        }
        routine.submit()
    }

    /// y ← x
    #[track_caller]
    pub fn copy(&self, x: impl Into<Vector>, y: impl Into<Vector>) -> Result<()> {
        let (mut routine, n, x, y) = self.begin_binary_routine("copy", &x.into(), &y.into())?;
        if n > 0 {
            routine.add_call(
                Op::Copy { n, x: x.to_native_vector(), y: y.to_native_vector() },
                [&x],
                &[&y],
            )?;
        }
        routine.submit()
    }

    /// x ↔ y
    #[track_caller]
    pub fn swap(&self, x: impl Into<Vector>, y: impl Into<Vector>) -> Result<()> {
        let (mut routine, n, x, y) = self.begin_binary_routine("swap", &x.into(), &y.into())?;
        if n > 0 {
            routine.add_call(
                Op::Swap { n, x: x.to_native_vector(), y: y.to_native_vector() },
                [],
                &[&x, &y],
            )?;
        }
        routine.submit()
    }

    /// result ← x·y
    #[track_caller]
    pub fn dot(
        &self,
        x: impl Into<Vector>,
        y: impl Into<Vector>,
        result: impl Into<DynBuffer>,
    ) -> Result<()> {
        let (routine, n, x, y) = self.begin_binary_routine("dot", &x.into(), &y.into())?;
        routine.submit_reduction(&[&x, &y], &result.into(), |result| Op::Dot {
            n,
            x: x.to_native_vector(),
            y: y.to_native_vector(),
            result,
        })
    }

    /// result ← ‖x‖₂
    #[track_caller]
    pub fn nrm2(&self, x: impl Into<Vector>, result: impl Into<DynBuffer>) -> Result<()> {
        let (routine, n, x) = self.begin_unary_routine("nrm2", &x.into())?;
        routine.submit_reduction(&[&x], &result.into(), |result| Op::Nrm2 {
            n,
            x: x.to_native_vector(),
            result,
        })
    }

    /// result ← Σ|xᵢ|
    #[track_caller]
    pub fn asum(&self, x: impl Into<Vector>, result: impl Into<DynBuffer>) -> Result<()> {
        let (routine, n, x) = self.begin_unary_routine("asum", &x.into())?;
        routine.submit_reduction(&[&x], &result.into(), |result| Op::Asum {
            n,
            x: x.to_native_vector(),
            result,
        })
    }

    /// result ← the first index of the largest |xᵢ|, counted from zero; or −1 if x is empty.
    #[track_caller]
    pub fn iamax(&self, x: impl Into<Vector>, result: &Buffer<i32>) -> Result<()> {
        let (routine, n, x) = self.begin_unary_routine("iamax", &x.into())?;
        routine.submit_index_search(&x, result, |x, result| Op::Iamax { n, x, result })
    }

    /// result ← the first index of the smallest |xᵢ|, counted from zero; or −1 if x is empty.
    #[track_caller]
    pub fn iamin(&self, x: impl Into<Vector>, result: &Buffer<i32>) -> Result<()> {
        let (routine, n, x) = self.begin_unary_routine("iamin", &x.into())?;
        routine.submit_index_search(&x, result, |x, result| Op::Iamin { n, x, result })
    }

    #[track_caller]
    fn begin_unary_routine(
        &self,
        name: &'static str,
        x: &Vector,
    ) -> Result<(Routine<'_>, usize, Operand)> {
        Ok((self.begin_float_routine(name, x.0.dtype())?, x.len(), x.check("x", x.0.dtype())?))
    }

    #[track_caller]
    fn begin_binary_routine(
        &self,
        name: &'static str,
        x: &Vector,
        y: &Vector,
    ) -> Result<(Routine<'_>, usize, Operand, Operand)> {
        let (routine, n, x) = self.begin_unary_routine(name, x)?;
        ensure!(
            n == y.len(),
            InvalidArgument,
            "in {name}, x has {n} elements and y has {}",
            y.len()
        );
        let y = y.check("y", x.dtype)?;
        Ok((routine, n, x, y))
    }
}

impl Routine<'_> {
    fn submit_reduction(
        mut self,
        inputs: &[&Operand],
        result: &DynBuffer,
        op: impl FnOnce(u64) -> Op,
    ) -> Result<()> {
        let result = check_single_element("the result", result, self.dtype)?;
        if inputs[0].is_empty() {
            self.add_fill(&result, &[0]);
        } else {
            self.add_call(op(result.span.address()), inputs.iter().copied(), &[&result])?;
        }
        self.submit()
    }

    fn submit_index_search(
        mut self,
        x: &Operand,
        result: &Buffer<i32>,
        op: impl FnOnce(native::Vector, u64) -> Op,
    ) -> Result<()> {
        let result = check_single_element("the result", &result.into(), DType::I32)?;
        if x.is_empty() {
            self.add_fill(&result, &(-1i32).to_ne_bytes());
        } else {
            self.add_call(op(x.to_native_vector(), result.span.address()), [x], &[&result])?;
            self.count_from_zero(&result)?;
        }
        self.submit()
    }
}
