//! Symmetric updates and triangular solves.

use super::operands::{ScalarValue, transpose_triangle};
use super::{Blas, Matrix, Scalar, Triangular};
use crate::backend::blas::Op;
use crate::backend::blas::Triangle;
use crate::basics::{Result, ensure};

impl Blas<'_> {
    /// C ← α·A·Aᵀ + β·C, on one triangle of C; the other is left alone. With β zero, C is not read.
    #[track_caller]
    pub fn syrk(
        &self,
        alpha: impl Into<Scalar>,
        a: &Matrix,
        beta: impl Into<Scalar>,
        c: &Matrix,
        triangle: Triangle,
    ) -> Result<()> {
        let mut routine = self.begin_float_routine("syrk", a.dtype())?;
        let dtype = a.dtype();
        let n = a.rows();
        let k = a.columns();
        ensure!(
            (c.rows(), c.columns()) == (n, n),
            InvalidArgument,
            "in syrk, A is {n}×{k}, so C must be {n}×{n}, not {}×{}",
            c.rows(),
            c.columns()
        );
        let a = a.check_single("A", dtype)?;
        let triangle = transpose_triangle(triangle, c.row_major);
        let c = c.check_single("C", dtype)?.transposed_if(c.row_major);
        c.check_no_overlap([&a])?;
        let factors = [&alpha.into().0, &beta.into().0];
        routine.add_scaled_update(
            &c,
            dtype,
            factors,
            Some(triangle),
            |routine, alpha, beta, c| {
                let op = Op::Syrk {
                    n,
                    k,
                    alpha,
                    a: a.to_native_matrix_or(c),
                    beta,
                    c: c.to_native_matrix(),
                    triangle,
                };
                routine.add_call(op, [&a], &[c])
            },
        )?;
        routine.submit()
    }

    /// B ← α·A⁻¹·B. For B·A⁻¹, pass both transposed.
    ///
    /// ```
    /// # use corral_gpu::{Device, Matrix, Triangle, Triangular};
    /// let stream = Device::open("mock")?.stream()?;
    /// let a = Matrix::row_major(stream.upload(&[2.0, 0.0, 1.0, 4.0])?, 2, 2);
    /// let b = stream.upload(&[2.0, 9.0])?;
    /// let lower = Triangular::new(a, Triangle::Lower);
    /// stream.blas().trsm(1.0, &lower, &Matrix::column_major(&b, 2, 1))?;
    /// assert_eq!(stream.download(&b)?, [1.0, 2.0]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn trsm(&self, alpha: impl Into<Scalar>, a: &Triangular, b: &Matrix) -> Result<()> {
        let mut routine = self.begin_float_routine("trsm", b.dtype())?;
        let dtype = b.dtype();
        let Triangular { matrix: a, triangle, unit } = a;
        let order = b.rows();
        ensure!(
            (a.rows(), a.columns()) == (order, order),
            InvalidArgument,
            "in trsm, B has {order} rows, so A must be {order}×{order}, not {}×{}",
            a.rows(),
            a.columns()
        );
        // A row-major B is a column-major Bᵀ, which is solved from the right by Aᵀ.
        let left = !b.row_major;
        let triangle = transpose_triangle(*triangle, a.row_major);
        let a = a.check_single("A", dtype)?.transposed_if(!left);
        let b = b.check_single("B", dtype)?.transposed_if(!left);
        let alpha = match alpha.into().0 {
            ScalarValue::Host(alpha) => alpha,
            on_device @ ScalarValue::Device(_) => {
                routine.add_scale(&b, &on_device).map(|()| 1.0)?
            }
        };
        if !b.is_empty() {
            let m = b.row_count;
            let n = b.column_count;
            let unit = *unit;
            routine.add_call(
                Op::Trsm {
                    m,
                    n,
                    alpha,
                    a: a.to_native_matrix(),
                    b: b.to_native_matrix(),
                    left,
                    triangle,
                    unit,
                },
                [&a],
                &[&b],
            )?;
        }
        routine.submit()
    }
}
