//! Invalid arguments are rejected before they reach a library, which might abort on them.

use corral_core::{DType, Matrix, Triangle, Triangular, Vector, bf16};

use crate::cases::prelude::*;
use crate::numeric::{assert_invalid, assert_rejected};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: wrong_shapes, wrong_types, out_of_bounds, aliased_outputs);
    add!(group.add_eager_and_graph_cases: sizes_past_32_bits, operand_of_another_device);
}

/// Three buffers of twelve ones, which rejected calls must not change.
fn with_buffers(
    cx: &Context,
    calls: impl FnOnce(&Stream, &[Buffer<f32>; 3]) -> Outcome,
) -> Outcome {
    let ones = || cx.stream.upload(&[1.0f32; 12]);
    let buffers = [ones()?, ones()?, ones()?];
    cx.submit(|stream| Ok(calls(stream, &buffers)))??;
    buffers.iter().try_for_each(|buffer| cx.assert_buffer_eq(buffer, &[1.0; 12]))?;
    cx.submit(|stream| stream.blas().axpy(2.0, &buffers[0], &buffers[1]))?;
    cx.assert_buffer_eq(&buffers[1], &[3.0; 12])
}

fn view_as_2x2(buffer: &Buffer<f32>) -> Matrix {
    Matrix::row_major(buffer, 2, 2)
}

fn wrong_shapes(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, y, z]| {
        let blas = stream.blas();
        let a = view_as_2x2(x);
        let b = view_as_2x2(y);
        let c = view_as_2x2(z);
        let wide = Matrix::row_major(x, 2, 3);
        assert_invalid(blas.axpy(1.0, x, &y.view(..5)?), &["12", "5"])?;
        assert_invalid(blas.scal(2.0, Vector::strided(x, 3, 0)), &["increment", "x"])?;
        assert_invalid(blas.nrm2(x, y), &["result", "12"])?;
        assert_invalid(blas.axpy(z, x, y), &["alpha", "12"])?;
        assert_invalid(blas.gemv(1.0, &wide, &y.view(..2)?, 0.0, &z.view(..2)?), &["2", "3", "x"])?;
        assert_invalid(blas.ger(1.0, y, z, &wide), &["2", "3", "12"])?;
        assert_invalid(blas.gemm(1.0, &wide, &b, 0.0, &c), &["2", "3", "2", "2"])?;
        assert_invalid(blas.gemm(1.0, &a.clone().with_leading(1), &b, 0.0, &c), &["leading", "A"])?;
        let two = a.clone().with_batch(2, 4);
        let three = c.clone().with_batch(3, 4);
        assert_invalid(blas.gemm(1.0, &two, &b, 0.0, &three), &["[2, 1, 3]"])?;
        assert_invalid(blas.syrk(1.0, &two, 0.0, &c, Triangle::Upper), &["batch", "2"])?;
        assert_invalid(
            blas.syrk(1.0, &wide.transposed(), 0.0, &c, Triangle::Upper),
            &["3", "3", "2", "2"],
        )?;
        assert_invalid(
            blas.trsm(1.0, &Triangular::new(wide.clone(), Triangle::Upper), &c),
            &["2", "3"],
        )?;
        let bs = [b.clone(), b];
        let cs = [c, view_as_2x2(&z.view(4..)?)];
        assert_invalid(blas.gemm_list(1.0, &[], &bs, 0.0, &cs), &["[0, 2, 2]"])?;
        // The valid GEMM must not run either.
        assert_invalid(blas.gemm_list(1.0, &[a, wide], &bs, 0.0, &cs), &["1", "2", "3"])
    })
}

fn wrong_types(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, y, z]| {
        let blas = stream.blas();
        let a = view_as_2x2(x);
        let b = view_as_2x2(y);
        let c = view_as_2x2(z);
        let doubles = y.cast::<f64>()?;
        let halves = x.cast::<bf16>()?;
        assert_invalid(blas.axpy(1.0, &x.view(..6)?, &doubles), &["f32", "f64"])?;
        assert_rejected(blas.scal(2.0, &halves), Unsupported, &["scal", "bf16"])?;
        assert_invalid(blas.scal(&doubles.view(..1)?, x), &["alpha", "f64"])?;
        assert_invalid(
            blas.gemm(1.0, &a, &Matrix::row_major(&doubles, 2, 2), 0.0, &c),
            &["B", "f64"],
        )?;
        assert_rejected(
            blas.with_accumulator(DType::F16).gemm(1.0, &a, &b, 0.0, &c),
            Unsupported,
            &["f32", "f16"],
        )?;
        let bytes = Matrix::row_major(x.cast::<i8>()?, 2, 2);
        assert_rejected(blas.gemm(1.0, &bytes, &bytes, 0.0, &c), Unsupported, &["i8", "f32"])?;
        let integers = Matrix::row_major(z.cast::<i32>()?, 2, 2);
        assert_invalid(blas.gemm(0.5, &bytes, &bytes, 0.0, &integers), &["0.5", "i32"])
    })
}

fn out_of_bounds(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, y, z]| {
        let blas = stream.blas();
        let a = view_as_2x2(x);
        let b = view_as_2x2(y);
        assert_rejected(blas.scal(2.0, Vector::strided(x, 5, 3)), OutOfRange, &["13", "12"])?;
        for c in [view_as_2x2(z).with_leading(11), view_as_2x2(z).with_batch(2, 9)] {
            assert_rejected(blas.gemm(1.0, &a, &b, 0.0, &c), OutOfRange, &["C", "13", "12"])?;
        }
        let overflowing = view_as_2x2(z).with_batch(3, usize::MAX);
        assert_rejected(blas.gemm(1.0, &a, &b, 0.0, &overflowing), OutOfRange, &["C", "12"])
    })
}

fn aliased_outputs(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, y, z]| {
        let blas = stream.blas();
        let a = view_as_2x2(x);
        let b = view_as_2x2(y);
        let c = view_as_2x2(z);
        assert_invalid(blas.copy(&x.view(..4)?, &x.view(3..7)?), &["y", "x"])?;
        assert_invalid(blas.swap(x, x), &["x", "y"])?;
        assert_invalid(blas.asum(x, x.view(11..)?), &["result", "x"])?;
        assert_invalid(blas.scal(&x.view(..1)?, x), &["x", "alpha"])?;
        assert_invalid(blas.gemv(1.0, &a, &y.view(..2)?, 0.0, &x.view(3..5)?), &["y", "A"])?;
        assert_invalid(blas.gemm(1.0, &a, &b, 0.0, &view_as_2x2(&y.view(3..)?)), &["C", "B"])?;
        assert_invalid(blas.gemm(1.0, &a, &b, &z.view(..1)?, &c), &["C", "beta"])?;
        assert_invalid(blas.gemm(1.0, &a, &b, 0.0, &c.clone().with_batch(2, 3)), &["C"])?;
        assert_invalid(blas.syrk(1.0, &a, 0.0, &a, Triangle::Lower), &["C", "A"])?;
        assert_invalid(
            blas.trsm(1.0, &Triangular::new(a.clone(), Triangle::Lower), &a),
            &["B", "A"],
        )?;
        let twice = |matrix: &Matrix| [matrix.clone(), matrix.clone()];
        assert_invalid(blas.gemm_list(1.0, &twice(&a), &twice(&b), 0.0, &twice(&c)), &["C"])
    })
}

/// Truncated to 32 bits, each of these would be a small, valid size.
fn sizes_past_32_bits(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, y, z]| {
        let blas = stream.blas();
        let huge = (1usize << 32) + 2;
        let assert_too_large =
            |result| assert_rejected(result, LimitExceeded, &[&huge.to_string()]);
        assert_too_large(blas.scal(2.0, Vector::strided(x, huge, 1)))?;
        assert_too_large(blas.scal(2.0, Vector::strided(x, 2, huge)))?;
        let a = Matrix::row_major(x, 2, huge);
        let b = Matrix::row_major(y, huge, 2);
        assert_too_large(blas.gemm(1.0, &a, &b, 0.0, &view_as_2x2(z)))?;
        assert_too_large(blas.gemm(
            1.0,
            &view_as_2x2(x).with_leading(huge),
            &view_as_2x2(y),
            0.0,
            &view_as_2x2(z),
        ))?;
        assert_too_large(blas.gemm(
            1.0,
            &view_as_2x2(x),
            &view_as_2x2(y),
            0.0,
            &view_as_2x2(z).with_batch(huge, 4),
        ))
    })
}

fn operand_of_another_device(cx: &Context) -> Outcome {
    let other = cx.second_device()?;
    cx.device.disable_peer_access(other)?;
    let remote = other.stream()?.zeros::<f32>(12)?;
    with_buffers(cx, |stream, [x, ..]| {
        assert_rejected(stream.blas().axpy(1.0, &remote, x), WrongDevice, &[&other.to_string()])
    })
}
