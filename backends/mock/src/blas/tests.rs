//! The paths that only large operands take, on small whole numbers so that results are exact.

use fastrand::Rng;

use super::matrix::{Cores, MatrixView, PackedMatrix, multiply};
use super::routines::{solve, syrk_lower};

fn create_random(rng: &mut Rng, shape: [usize; 2]) -> PackedMatrix<f64> {
    let mut packed = PackedMatrix::zeros(shape);
    let view = packed.as_view();
    view.iterate_indices().for_each(|(row, column)| view.set(row, column, rng.i8(-3..=3).into()));
    packed
}

fn dot(a: MatrixView<f64>, b: MatrixView<f64>, row: usize, column: usize) -> f64 {
    (0..a.column_count()).map(|k| a.get(row, k) * b.get(k, column)).sum()
}

#[test]
fn chunked_matrix_vector_products_are_exact() {
    let mut rng = Rng::with_seed(1);
    for [m, k, n] in [[700, 900, 1], [1, 900, 700], [1, 300_000, 1], [300_000, 1, 1], [33, 70, 9]] {
        for (is_transposed, beta) in [(false, 0.0), (true, 0.0), (false, 2.0), (true, 2.0)] {
            let mut a = create_random(&mut rng, if is_transposed { [k, m] } else { [m, k] });
            let mut b = create_random(&mut rng, if is_transposed { [n, k] } else { [k, n] });
            let [a, b] =
                [a.as_view(), b.as_view()].map(|x| if is_transposed { x.transposed() } else { x });
            let mut c = PackedMatrix::zeros([m, n]);
            let c = c.as_view();
            let old = if beta == 0.0 { f64::NAN } else { 5.0 };
            c.iterate_indices().for_each(|(row, column)| c.set(row, column, old));

            multiply(3.0, a, b, beta, c, Cores::All);
            for (row, column) in c.iterate_indices() {
                let expected = 3.0 * dot(a, b, row, column) + beta * 5.0;
                assert_eq!(
                    c.get(row, column),
                    expected,
                    "{m}×{k}×{n}, transposed: {is_transposed}"
                );
            }
        }
    }
}

#[test]
fn syrk_over_several_blocks_writes_one_triangle() {
    let mut a = create_random(&mut Rng::with_seed(2), [129, 7]);
    let mut c = PackedMatrix::zeros([129, 129]);
    let a = a.as_view();
    let c = c.as_view();
    c.iterate_indices().for_each(|(row, column)| c.set(row, column, 1.0));

    syrk_lower(2.0, a, 3.0, c);
    for (row, column) in c.iterate_indices() {
        let lower = 2.0 * dot(a, a.transposed(), row, column) + 3.0;
        assert_eq!(c.get(row, column), if row >= column { lower } else { 1.0 });
    }
}

#[test]
fn solve_over_several_blocks_inverts_the_product() {
    let mut rng = Rng::with_seed(3);
    for lower in [true, false] {
        let mut a = create_random(&mut rng, [150, 150]);
        let mut x = create_random(&mut rng, [150, 4]);
        let mut b = PackedMatrix::zeros([150, 4]);
        let a = a.as_view();
        let x = x.as_view();
        let b = b.as_view();
        let unused =
            || a.iterate_indices().filter(|(row, column)| row != column && (row > column) != lower);
        (0..150).for_each(|i| a.set(i, i, 2.0));
        unused().for_each(|(row, column)| a.set(row, column, 0.0));
        b.iterate_indices().for_each(|(row, column)| b.set(row, column, dot(a, x, row, column)));
        unused().for_each(|(row, column)| a.set(row, column, f64::NAN));

        solve(a, b, lower, false);
        assert!(b.iterate_indices().all(|(row, column)| b.get(row, column) == x.get(row, column)));
    }
}
