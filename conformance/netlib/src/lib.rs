//! The Fortran BLAS interface, for the routines that Corral has. `run` preloads it into the reference
//! BLAS's test programs. Each call copies its operands to the device that `CORRAL_DEVICE` names, and
//! back. The interface has no way to return an error, so one ends the program.

mod arrays;

use corral_gpu::{Result, Triangle, Triangular};

use self::arrays::{Array, STREAM, download_scalar, matches_flag};

fn parse_triangle(flag: u8) -> Triangle {
    if matches_flag(flag, b'U') { Triangle::Upper } else { Triangle::Lower }
}

/// Defines each routine for f32 and for f64. Fortran passes every argument by reference.
macro_rules! routines {
    ($($single:ident $double:ident $arguments:tt -> $result:ty $body:block)+) => {
        mod single {
            use super::*;
            type T = f32;
            $(routines!(@one $single $arguments $result $body);)+
        }
        mod double {
            use super::*;
            type T = f64;
            $(routines!(@one $double $arguments $result $body);)+
        }
    };
    (@one $name:ident ($($argument:ident: $type:ty),+) $result:ty $body:block) => {
        /// # Safety
        ///
        /// The arguments are as the reference BLAS documents them.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) -> $result {
            // SAFETY: the arrays are as their sizes say, and only outputs are downloaded.
            let call = || -> Result<$result> { unsafe { $body } };
            call().expect(stringify!($name))
        }
    };
}

routines! {
    saxpy_ daxpy_ (n: &i32, alpha: &T, x: *mut T, incx: &i32, y: *mut T, incy: &i32) -> () {
        let (_, x) = Array::upload_vector(x, *n, *incx)?;
        let (output, y) = Array::upload_vector(y, *n, *incy)?;
        STREAM.blas().axpy(*alpha, x, y).and_then(|()| output.download())
    }
    sscal_ dscal_ (n: &i32, alpha: &T, x: *mut T, incx: &i32) -> () {
        let (output, x) = Array::upload_vector(x, *n, *incx)?;
        STREAM.blas().scal(*alpha, x).and_then(|()| output.download())
    }
    scopy_ dcopy_ (n: &i32, x: *mut T, incx: &i32, y: *mut T, incy: &i32) -> () {
        // Corral refuses an increment of zero. With two of them, one element is copied.
        let (n, incx, incy) = if (*incx, *incy) == (0, 0) { (*n.min(&1), 1, 1) } else { (*n, *incx, *incy) };
        let (_, x) = Array::upload_vector(x, n, incx)?;
        let (output, y) = Array::upload_vector(y, n, incy)?;
        STREAM.blas().copy(x, y).and_then(|()| output.download())
    }
    sswap_ dswap_ (n: &i32, x: *mut T, incx: &i32, y: *mut T, incy: &i32) -> () {
        let (first, x) = Array::upload_vector(x, *n, *incx)?;
        let (second, y) = Array::upload_vector(y, *n, *incy)?;
        STREAM.blas().swap(x, y).and_then(|()| first.download()).and_then(|()| second.download())
    }
    sdot_ ddot_ (n: &i32, x: *mut T, incx: &i32, y: *mut T, incy: &i32) -> T {
        let (_, x) = Array::upload_vector(x, *n, *incx)?;
        let (_, y) = Array::upload_vector(y, *n, *incy)?;
        download_scalar(|result| STREAM.blas().dot(x, y, result))
    }
    snrm2_ dnrm2_ (n: &i32, x: *mut T, incx: &i32) -> T {
        let (_, x) = Array::upload_vector(x, *n, *incx)?;
        download_scalar(|result| STREAM.blas().nrm2(x, result))
    }
    sasum_ dasum_ (n: &i32, x: *mut T, incx: &i32) -> T {
        let (_, x) = Array::upload_vector(x, *n, *incx)?;
        download_scalar(|result| STREAM.blas().asum(x, result))
    }
    isamax_ idamax_ (n: &i32, x: *mut T, incx: &i32) -> i32 {
        let (_, x) = Array::upload_vector(x, *n, *incx)?;
        download_scalar(|result| STREAM.blas().iamax(x, result)).map(|from_zero| from_zero + 1)
    }
    sgemv_ dgemv_ (
        trans: &u8, m: &i32, n: &i32, alpha: &T, a: *mut T, lda: &i32, x: *mut T, incx: &i32, beta: &T,
        y: *mut T, incy: &i32
    ) -> () {
        // For an empty matrix, the reference BLAS does not change y, but Corral scales it by beta.
        if *m == 0 || *n == 0 {
            return Ok(());
        }
        let shape = if matches_flag(*trans, b'N') { [*m, *n] } else { [*n, *m] };
        let (_, a) = Array::upload_matrix(a, shape, *lda, *trans)?;
        let (_, x) = Array::upload_vector(x, shape[1], *incx)?;
        let (output, y) = Array::upload_vector(y, shape[0], *incy)?;
        STREAM.blas().gemv(*alpha, &a, x, *beta, y).and_then(|()| output.download())
    }
    sger_ dger_ (
        m: &i32, n: &i32, alpha: &T, x: *mut T, incx: &i32, y: *mut T, incy: &i32, a: *mut T, lda: &i32
    ) -> () {
        let (_, x) = Array::upload_vector(x, *m, *incx)?;
        let (_, y) = Array::upload_vector(y, *n, *incy)?;
        let (output, a) = Array::upload_matrix(a, [*m, *n], *lda, b'N')?;
        STREAM.blas().ger(*alpha, x, y, &a).and_then(|()| output.download())
    }
    sgemm_ dgemm_ (
        transa: &u8, transb: &u8, m: &i32, n: &i32, k: &i32, alpha: &T, a: *mut T, lda: &i32, b: *mut T,
        ldb: &i32, beta: &T, c: *mut T, ldc: &i32
    ) -> () {
        let (_, a) = Array::upload_matrix(a, [*m, *k], *lda, *transa)?;
        let (_, b) = Array::upload_matrix(b, [*k, *n], *ldb, *transb)?;
        let (output, c) = Array::upload_matrix(c, [*m, *n], *ldc, b'N')?;
        STREAM.blas().gemm(*alpha, &a, &b, *beta, &c).and_then(|()| output.download())
    }
    ssyrk_ dsyrk_ (
        uplo: &u8, trans: &u8, n: &i32, k: &i32, alpha: &T, a: *mut T, lda: &i32, beta: &T, c: *mut T,
        ldc: &i32
    ) -> () {
        let (_, a) = Array::upload_matrix(a, [*n, *k], *lda, *trans)?;
        let (output, c) = Array::upload_matrix(c, [*n, *n], *ldc, b'N')?;
        STREAM.blas().syrk(*alpha, &a, *beta, &c, parse_triangle(*uplo)).and_then(|()| output.download())
    }
    strsm_ dtrsm_ (
        side: &u8, uplo: &u8, trans: &u8, diag: &u8, m: &i32, n: &i32, alpha: &T, a: *mut T, lda: &i32,
        b: *mut T, ldb: &i32
    ) -> () {
        let is_left = matches_flag(*side, b'L');
        let (_, a) = Array::upload_matrix(a, [if is_left { *m } else { *n }; 2], *lda, b'N')?;
        let (output, b) = Array::upload_matrix(b, [*m, *n], *ldb, b'N')?;
        let a = Triangular::new(a, parse_triangle(*uplo));
        let a = if matches_flag(*diag, b'U') { a.with_unit_diagonal() } else { a };
        // A solve from the right is one from the left, with both sides transposed.
        let a = if matches_flag(*trans, b'N') == is_left { a } else { a.transposed() };
        let b = if is_left { b } else { b.transposed() };
        STREAM.blas().trsm(*alpha, &a, &b).and_then(|()| output.download())
    }
}
