//! A matrix with vectors.

use super::{Blas, Matrix, Scalar, Vector};
use crate::backend::blas::Op;
use crate::basics::{Result, ensure};

impl Blas<'_> {
    /// y ← α·A·x + β·y. With β zero, y is not read.
    #[track_caller]
    pub fn gemv(
        &self,
        alpha: impl Into<Scalar>,
        a: &Matrix,
        x: impl Into<Vector>,
        beta: impl Into<Scalar>,
        y: impl Into<Vector>,
    ) -> Result<()> {
        let mut routine = self.begin_float_routine("gemv", a.dtype())?;
        let dtype = a.dtype();
        let x = x.into();
        let y = y.into();
        let alpha = alpha.into().0;
        let beta = beta.into().0;
        check_vector_lengths("gemv", a, ("y", &y), ("x", &x))?;
        let a = a.check_single("A", dtype)?;
        let x = x.check("x", dtype)?;
        let y = y.check("y", dtype)?;
        if a.is_empty() {
            // The libraries would return without scaling y.
            alpha.check("alpha", dtype)?;
            routine.add_scale(&y, &beta)?;
            return routine.submit();
        }
        let ([alpha, beta], device_scalars) =
            routine.prepare_scalars([("alpha", &alpha), ("beta", &beta)])?;
        let op = Op::Gemv {
            m: a.row_count,
            n: a.column_count,
            alpha,
            a: a.to_native_matrix(),
            x: x.to_native_vector(),
            beta,
            y: y.to_native_vector(),
        };
        routine.add_call(op, device_scalars.iter().chain([&a, &x]), &[&y])?;
        routine.submit()
    }

    /// A ← α·x·yᵀ + A
    #[track_caller]
    pub fn ger(
        &self,
        alpha: impl Into<Scalar>,
        x: impl Into<Vector>,
        y: impl Into<Vector>,
        a: &Matrix,
    ) -> Result<()> {
        let mut routine = self.begin_float_routine("ger", a.dtype())?;
        let dtype = a.dtype();
        let x = x.into();
        let y = y.into();
        check_vector_lengths("ger", a, ("x", &x), ("y", &y))?;
        let a = a.check_single("A", dtype)?;
        let x = x.check("x", dtype)?;
        let y = y.check("y", dtype)?;
        let (x, y, a) = if a.transposed { (y, x, a.transposed_if(true)) } else { (x, y, a) };
        let ([alpha], device_scalars) = routine.prepare_scalars([("alpha", &alpha.into().0)])?;
        if !a.is_empty() {
            let op = Op::Ger {
                m: a.row_count,
                n: a.column_count,
                alpha,
                x: x.to_native_vector(),
                y: y.to_native_vector(),
                a: a.to_native_matrix(),
            };
            routine.add_call(op, device_scalars.iter().chain([&x, &y]), &[&a])?;
        }
        routine.submit()
    }
}

fn check_vector_lengths(
    name: &str,
    a: &Matrix,
    column_vector: (&str, &Vector),
    row_vector: (&str, &Vector),
) -> Result<()> {
    let rows = a.rows();
    let columns = a.columns();
    for ((vector, given), expected_len) in [(column_vector, rows), (row_vector, columns)] {
        ensure!(
            given.len() == expected_len,
            InvalidArgument,
            "in {name}, A is {rows}×{columns}, so {vector} needs {expected_len} elements, not {}",
            given.len()
        );
    }
    Ok(())
}
