//! BLAS calls as operations: ordered, replayed, repeatable, and never waiting.

use corral_core::{DType, Math, Matrix, Triangle, Triangular};

use super::gemm::Gemm;
use crate::cases::prelude::*;
use crate::numeric::{Operands, run_as_first_call};

pub fn register(group: &mut Group<'_>) {
    add!(group.once: first_call_of_a_process_is_recorded, replays_read_the_current_factors);
    add!(group.once: calls_are_ordered_across_streams, streams_have_their_own_workspace);
    add!(group.once: nothing_waits_for_the_device, deterministic_mode_repeats_its_bits);
}

pub const FIRST_CALL: Helper = Helper {
    name: "blas_first_call",
    body: |settings, _| {
        run_as_first_call(settings, |cx| Gemm::new([5, 7, 3]).check(cx, [DType::F32; 3]))
    },
};

fn first_call_of_a_process_is_recorded(cx: &Context) -> Outcome {
    cx.helper(FIRST_CALL, &[], &[])?.finish()
}

fn replays_read_the_current_factors(cx: &Context) -> Outcome {
    let x = cx.stream.upload(&[1.0f32, -2.0])?;
    let y = cx.stream.upload(&[5.0f32, 7.0])?;
    let alpha = cx.stream.upload(&[9.0f32])?;
    let c = cx.stream.upload(&[100.0f32])?;
    let graph = cx.capture(|s| {
        s.blas().asum(&x, &alpha)?;
        s.blas().axpy(&alpha, &x, &y)?;
        let row = Matrix::row_major(&x, 1, 2);
        let column = Matrix::row_major(&y, 2, 1);
        s.blas().gemm(&alpha, &row, &column, 1.0, &Matrix::row_major(&c, 1, 1))
    })?;
    // Recording must not have modified the operands.
    cx.assert_buffer_eq(&alpha, &[9.0])?;
    cx.assert_buffer_eq(&y, &[5.0, 7.0])?;
    cx.assert_buffer_eq(&c, &[100.0])?;
    cx.stream.replay(&graph)?;
    cx.stream.fill(&x, 1.0)?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&y, &[10.0, 3.0])?;
    cx.assert_buffer_eq(&c, &[100.0 + 3.0 * 6.0 + 2.0 * 13.0])
}

fn calls_are_ordered_across_streams(cx: &Context) -> Outcome {
    let [first, second, third] = cx.streams()?;
    let a = first.zeros::<f32>(4)?;
    let c = first.zeros::<f32>(4)?;
    let total = first.zeros::<f32>(1)?;
    let [a_view, c_view] = [&a, &c].map(|buffer| Matrix::row_major(buffer, 2, 2));
    let chain = |value: f32| {
        first.fill(&a, value)?;
        second.blas().gemm(1.0, &a_view, &a_view, 0.0, &c_view)?;
        first.fill(&a, 0.0)?;
        third.blas().asum(&c, &total)?;
        second.blas().scal(0.0, &c)
    };
    // Loading a library's kernels may wait.
    chain(1.0)?;
    cx.assert_buffer_eq(&total, &[8.0])?;
    let gate = Gate::close(&first)?;
    chain(3.0)?;
    gate.open();
    cx.assert_buffer_eq(&total, &[72.0])
}

/// Long reductions pass through the workspace, so streams that shared one would mix their sums.
fn streams_have_their_own_workspace(cx: &Context) -> Outcome {
    let len = 1 << 16;
    let round_count = 16;
    let results = cx.stream.zeros::<f32>(2 * round_count)?;
    let [first, second] = cx.streams()?;
    let inputs =
        [(&first, first.upload(&vec![1.0f32; len])?), (&second, second.upload(&vec![2.0; len])?)];
    for index in 0..2 * round_count {
        let (stream, x) = &inputs[index % 2];
        stream.blas().asum(x, results.view(index..=index)?)?;
    }
    cx.assert_buffer_eq(&results, &[len as f32, 2.0 * len as f32].repeat(round_count))
}

fn nothing_waits_for_the_device(cx: &Context) -> Outcome {
    let stream = &cx.stream;
    let blas = cx.stream.blas();
    let x = stream.upload(&[3.0f32, -4.0])?;
    let identity = stream.upload(&[1.0f32, 0.0, 0.0, 1.0])?;
    let y = stream.zeros::<f32>(2)?;
    let c = stream.zeros::<f32>(4)?;
    let factor = stream.zeros::<f32>(1)?;
    let index = stream.zeros::<i32>(1)?;
    let [a, c_view] = [&identity, &c].map(|buffer| Matrix::column_major(buffer, 2, 2));
    let run_every_routine = || {
        blas.dot(&x, &x, &factor)?;
        blas.nrm2(&x, &factor)?;
        blas.iamin(&x, &index)?;
        blas.iamax(&x, &index)?;
        blas.asum(&x, &factor)?;
        blas.gemv(&factor, &a, &x, 0.0, &y)?;
        blas.scal(&factor, &y)?;
        blas.axpy(&factor, &x, &y)?;
        blas.gemm(&factor, &a, &a, 0.0, &c_view)?;
        blas.syrk(1.0, &a, &factor, &c_view, Triangle::Upper)?;
        blas.trsm(&factor, &Triangular::new(a.clone(), Triangle::Lower), &c_view)?;
        blas.ger(&factor, &x, &x, &c_view)
    };
    // Loading a library's kernels may wait.
    cx.with_caching(|| {
        run_every_routine()?;
        stream.synchronize()?;
        let gate = Gate::close(stream)?;
        run_every_routine()?;
        gate.open();
        Ok(stream.synchronize()?)
    })?;
    cx.assert_buffer_eq(&index, &[1])?;
    cx.assert_buffer_eq(&y, &[168.0, -224.0])?;
    cx.assert_buffer_eq(&c, &[413.0, -84.0, -84.0, 462.0])
}

/// Libraries may use atomic adds for problems with a large k and a small output.
fn deterministic_mode_repeats_its_bits(cx: &Context) -> Outcome {
    let k = 1 << 14;
    let round_count = 6;
    let values = Operands::new(cx).draw(&[4 * k]).data;
    let a = cx.stream.upload(&values.iter().map(|x| x.value as f32).collect::<Vec<_>>())?;
    let x = a.view(..k)?;
    let a = Matrix::row_major(&a, 4, k);
    let run = |stream: &Stream| {
        let blas = stream.blas().with_math(Math::default().with_deterministic(true));
        let results = stream.alloc::<f32>(21)?;
        blas.gemm(1.0, &a, &a.transposed(), 0.0, &Matrix::row_major(&results, 4, 4))?;
        blas.gemv(1.0, &a, &x, 0.0, &results.view(16..20)?)?;
        blas.dot(&x, &x, results.view(20..)?)?;
        stream.download(&results.cast::<u32>()?)
    };
    let first = run(&cx.stream)?;
    let streams = cx.streams::<2>()?;
    (0..round_count).try_for_each(|round| assert_slices_eq(&run(&streams[round % 2])?, &first))
}
