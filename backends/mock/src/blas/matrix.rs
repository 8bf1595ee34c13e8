//! Strided matrices over raw memory, and their multiplication.

use std::iter::Sum;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Range, Sub};

use gemm_common::Parallelism;
use rayon::prelude::*;

/// A matrix-vector product is split into chunks of about this many elements. The split depends on the
/// shape alone, so the result does not depend on the number of cores.
const CHUNK_ELEMENTS: usize = 1 << 17;

/// m, n and k; c, its column and row strides, and whether to read it; a and b with their strides;
/// β and α; whether to conjugate c, a and b; and the threads to use.
#[rustfmt::skip]
type GemmFunction<T> = unsafe fn(
    usize, usize, usize,
    *mut T, isize, isize, bool,
    *const T, isize, isize, *const T, isize, isize,
    T, T, bool, bool, bool, Parallelism,
);

/// The types that GEMMs are computed in.
pub(crate) trait Real:
    Copy
    + Default
    + PartialOrd
    + Send
    + Sync
    + Sum
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    const ZERO: Self;
    const ONE: Self;
    fn round(value: f64) -> Self;
    fn get_gemm_function() -> GemmFunction<Self>;
}

macro_rules! real {
    ($($float:ident: $library:ident),*) => {$(
        impl Real for $float {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            fn round(value: f64) -> Self {
                value as Self
            }
            fn get_gemm_function() -> GemmFunction<Self> {
                $library::gemm::$float::get_gemm_fn()
            }
        }
    )*};
}

real!(f32: gemm_f32, f64: gemm_f64);

/// Elements at `row * strides[0] + column * strides[1]` from `first`. Like a `Cell`, a copy of it can
/// write, so the caller of `new` must prevent data races.
#[derive(Clone, Copy)]
pub(crate) struct MatrixView<'a, T> {
    first: *mut T,
    shape: [usize; 2],
    strides: [usize; 2],
    memory: PhantomData<&'a ()>,
}

// SAFETY: `MatrixView::new` makes its caller keep the threads' accesses apart.
unsafe impl<T: Send> Send for MatrixView<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send> Sync for MatrixView<'_, T> {}

impl<T: Copy> MatrixView<'_, T> {
    /// # Safety
    ///
    /// Every element that is used is live, aligned and, if it is set, writable. No element is
    /// written on one thread while another uses it, and a GEMM's output overlaps no input.
    pub unsafe fn new(first: *const T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { first: first.cast_mut(), shape, strides, memory: PhantomData }
    }

    pub fn row_count(&self) -> usize {
        self.shape[0]
    }

    pub fn column_count(&self) -> usize {
        self.shape[1]
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub fn row_range(mut self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.row_count());
        self.first = self.first.wrapping_add(rows.start * self.strides[0]);
        self.shape[0] = rows.len();
        self
    }

    pub fn column_range(self, columns: Range<usize>) -> Self {
        self.transposed().row_range(columns).transposed()
    }

    pub fn get(&self, row: usize, column: usize) -> T {
        // SAFETY: the element is in range, so `new`'s caller guaranteed that it is valid.
        unsafe { self.get_pointer(row, column).read() }
    }

    pub fn set(&self, row: usize, column: usize, value: T) {
        // SAFETY: as for `get`.
        unsafe { self.get_pointer(row, column).write(value) }
    }

    /// Every (row, column), down each column in turn.
    pub fn iterate_indices(&self) -> impl Iterator<Item = (usize, usize)> + use<T> {
        let [rows, columns] = self.shape;
        (0..columns).flat_map(move |column| (0..rows).map(move |row| (row, column)))
    }

    fn get_pointer(&self, row: usize, column: usize) -> *mut T {
        assert!(row < self.row_count() && column < self.column_count());
        self.first.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

/// A column-major matrix that owns its elements.
pub(crate) struct PackedMatrix<T> {
    elements: Vec<T>,
    shape: [usize; 2],
}

impl<T: Real> PackedMatrix<T> {
    pub fn zeros(shape: [usize; 2]) -> Self {
        Self { elements: vec![T::ZERO; shape[0] * shape[1]], shape }
    }

    pub fn converted<S: Copy>(source: MatrixView<'_, S>, convert: impl Fn(S) -> T) -> Self {
        let mut elements = Vec::with_capacity(source.row_count() * source.column_count());
        source
            .iterate_indices()
            .for_each(|(row, column)| elements.push(convert(source.get(row, column))));
        Self { elements, shape: source.shape }
    }

    pub fn as_view(&mut self) -> MatrixView<'_, T> {
        // SAFETY: the view borrows all the elements, and `multiply` gives each thread its own part.
        unsafe { MatrixView::new(self.elements.as_mut_ptr(), self.shape, [1, self.shape[0]]) }
    }
}

/// Whether a GEMM may use all cores, or its caller is already parallel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cores {
    One,
    All,
}

/// c ← α·a·b + β·c. With β zero, c is not read; with α zero, a and b are not.
pub(crate) fn multiply<T: Real>(
    alpha: T,
    a: MatrixView<T>,
    b: MatrixView<T>,
    beta: T,
    c: MatrixView<T>,
    cores: Cores,
) {
    assert!(a.column_count() == b.row_count() && [a.row_count(), b.column_count()] == c.shape);
    if alpha == T::ZERO || a.column_count() == 0 {
        c.iterate_indices()
            .for_each(|(row, column)| c.set(row, column, get_scaled(beta, c, row, column)));
    } else if c.column_count() == 1 {
        multiply_matrix_vector(alpha, a, b, beta, c, cores);
    } else if c.row_count() == 1 {
        multiply_matrix_vector(alpha, b.transposed(), a.transposed(), beta, c.transposed(), cores);
    } else {
        call_gemm_crate(alpha, a, b, beta, c, cores);
    }
}

/// β·c at one index, which is not read if β is zero.
pub(crate) fn get_scaled<T: Real>(beta: T, c: MatrixView<T>, row: usize, column: usize) -> T {
    if beta == T::ZERO { T::ZERO } else { beta * c.get(row, column) }
}

/// Memory bandwidth bounds this, and `gemm` would leave it to one core. Each chunk here streams
/// through its own contiguous part of the matrix.
fn multiply_matrix_vector<T: Real>(
    alpha: T,
    a: MatrixView<T>,
    x: MatrixView<T>,
    beta: T,
    y: MatrixView<T>,
    cores: Cores,
) {
    let [m, k] = a.shape;
    // `gemm` takes its vector kernels only for unit strides.
    let mut packed_x = PackedMatrix::converted(x, |value| value);
    let x = packed_x.as_view();
    let by_columns = a.strides[0] == 1 && m > 1;
    let length = if by_columns { k } else { m };
    let max_chunk_count = if cores == Cores::All { length.div_ceil(16).min(32) } else { 1 };
    let chunk_count = (m * k).div_ceil(CHUNK_ELEMENTS).min(max_chunk_count);

    let mut packed_partials = PackedMatrix::zeros([m, if by_columns { chunk_count } else { 1 }]);
    let partials = packed_partials.as_view();
    let run = |chunk: usize| {
        let part = chunk * length / chunk_count..(chunk + 1) * length / chunk_count;
        let (a, x, sum) = if by_columns {
            (
                a.column_range(part.clone()),
                x.row_range(part),
                partials.column_range(chunk..chunk + 1),
            )
        } else {
            (a.row_range(part.clone()), x, partials.row_range(part))
        };
        call_gemm_crate(T::ONE, a, x, T::ZERO, sum, Cores::One);
    };
    if chunk_count == 1 {
        run(0)
    } else {
        (0..chunk_count).into_par_iter().for_each(run)
    }
    for row in 0..m {
        let sum: T = (0..partials.column_count()).map(|chunk| partials.get(row, chunk)).sum();
        y.set(row, 0, alpha * sum + get_scaled(beta, y, row, 0));
    }
}

fn call_gemm_crate<T: Real>(
    alpha: T,
    a: MatrixView<T>,
    b: MatrixView<T>,
    beta: T,
    c: MatrixView<T>,
    cores: Cores,
) {
    // The microkernels are fastest with a column-major output.
    if c.strides[1] < c.strides[0] {
        return call_gemm_crate(alpha, b.transposed(), a.transposed(), beta, c.transposed(), cores);
    }
    let parallelism = if cores == Cores::All { Parallelism::Rayon(0) } else { Parallelism::None };
    let [[a_row, a_column], [b_row, b_column], [c_row, c_column]] =
        [a.strides, b.strides, c.strides].map(|strides| strides.map(|stride| stride as isize));
    // SAFETY: the shapes agree, and the callers of `new` guaranteed the validity of the elements.
    #[rustfmt::skip]
    unsafe {
        T::get_gemm_function()(
            c.row_count(), c.column_count(), a.column_count(),
            c.first, c_column, c_row, beta != T::ZERO,
            a.first, a_column, a_row,
            b.first, b_column, b_row,
            beta, alpha, false, false, false, parallelism,
        );
    };
}
