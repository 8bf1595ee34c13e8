//! The mock's access checks on BLAS and DNN calls. The conformance suite checks their arithmetic.

use corral_core::{
    Activation, BatchNorm, Buffer, Capability, Convolution, Layout, Matrix, Result, Tensor,
    Triangle, Triangular,
};
use corral_mock::Call;

use crate::support::{alias, builder, check_buggy_and_fixed, open};

const UNINITIALIZED: &str = "uninitialized memory";

fn to_square_matrix(buffer: &Buffer<f32>) -> Matrix {
    Matrix::column_major(buffer, 2, 2)
}

#[test]
fn gemm_reads_its_output_unless_beta_is_zero() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "gemm on stream 1", "buffer \"c\""],
        |_, stream, buggy| {
            let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
            let c = stream.alloc(4)?.with_label("c");
            stream.blas().gemm(
                1.0,
                &to_square_matrix(&a),
                &to_square_matrix(&a),
                f64::from(buggy),
                &to_square_matrix(&c),
            )?;
            stream.download(&c).map(|c| assert_eq!(c, [7.0, 10.0, 15.0, 22.0]))
        },
    );
}

#[test]
fn the_padding_of_a_matrix_is_neither_read_nor_written() {
    check_buggy_and_fixed(&[UNINITIALIZED, "bytes 8..12 of buffer \"c\""], |_, stream, buggy| {
        let a = stream.alloc::<f32>(5)?;
        let c = stream.alloc::<f32>(5)?.with_label("c");
        stream.fill(&a.view(..2)?, 1.0)?;
        stream.fill(&a.view(3..)?, 1.0)?;
        let [a_matrix, c_matrix] = [&a, &c].map(|buffer| to_square_matrix(buffer).with_leading(3));
        stream.blas().gemm(1.0, &a_matrix, &a_matrix, 0.0, &c_matrix)?;
        stream.synchronize().expect("the padding is no operand");
        stream.download(&c.view(3 - usize::from(buggy)..)?).map(|c| assert_eq!(c, [2.0; 2]))
    });
}

#[test]
fn a_solve_reads_one_triangle_and_no_unit_diagonal() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "trsm", "bytes 0..4 of buffer \"a\""],
        |_, stream, buggy| {
            let a = stream.alloc::<f32>(4)?.with_label("a");
            let b = stream.upload(&[1.0f32; 4])?;
            stream.fill(&a.view(1..2)?, 3.0)?;
            let lower = Triangular::new(to_square_matrix(&a), Triangle::Lower);
            stream.blas().trsm(
                1.0,
                &if buggy { lower } else { lower.with_unit_diagonal() },
                &to_square_matrix(&b),
            )?;
            stream.download(&b).map(|b| assert_eq!(b, [1.0, -2.0, 1.0, -2.0]))
        },
    );
}

#[test]
fn the_matrices_of_a_list_are_checked_in_a_graph_too() {
    check_buggy_and_fixed(&[UNINITIALIZED, "buffer \"second\""], |_, stream, buggy| {
        let inputs = [stream.upload(&[1.0f32; 4])?, stream.alloc(4)?.with_label("second")];
        let outputs = [stream.alloc(4)?, stream.alloc(4)?];
        if !buggy {
            stream.fill(&inputs[1], 2.0)?;
        }
        let [a, c] = [&inputs, &outputs].map(|list| list.each_ref().map(to_square_matrix));
        stream.replay(&stream.capture(|s| s.blas().gemm_list(1.0, &a, &a, 0.0, &c))?)?;
        stream.download(&outputs[1]).map(|c| assert_eq!(c, [8.0; 4]))
    });
}

#[test]
fn a_library_call_races_like_any_other() {
    check_buggy_and_fixed(
        &["race", "scal on stream 1", "activation on stream 2"],
        |_, first, buggy| {
            let second = first.device().stream()?;
            let x = first.upload(&[1.0f32, -1.0])?;
            let y = Tensor::channels(&second.alloc::<f32>(2)?)?;
            first.synchronize()?;
            // Planning may allocate, and so learn that earlier work is complete.
            second.dnn().activation(Activation::Relu, &Tensor::channels(&x)?, &y)?;
            first.blas().scal(2.0, &x)?;
            let input = Tensor::channels(&if buggy { alias(&x)? } else { x })?;
            second.dnn().activation(Activation::Relu, &input, &y)
        },
    );
}

#[test]
fn batch_norm_reads_its_running_statistics() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "batch norm training", "buffer \"mean\""],
        |_, stream, buggy| {
            let one = || Tensor::channels(&stream.upload(&[1.0f32])?);
            let mean = stream.alloc::<f32>(1)?.with_label("mean");
            if !buggy {
                stream.fill(&mean, 0.0)?;
            }
            let norm =
                BatchNorm::new(one()?, one()?, Tensor::channels(&mean)?, one()?).with_momentum(0.5);
            let x = Tensor::matrix(&stream.upload(&[2.0f32, 6.0])?, 2, 1)?;
            stream.dnn().batch_norm_training(
                &norm,
                &x,
                &Tensor::matrix(&stream.alloc::<f32>(2)?, 2, 1)?,
            )?;
            stream.download(&mean).map(|mean| assert_eq!(mean, [2.0]))
        },
    );
}

#[test]
fn portable_convolution_matches_the_dnn_library() -> Result<()> {
    let mut results = Vec::new();
    for (builder, expected) in
        [(builder(), Call::Dnn), (builder().without(Capability::Dnn), Call::Launch)]
    {
        let (mock, _device, stream) = open(builder);
        let ramp = |len: u8| stream.upload(&Vec::from_iter((0..len).map(f32::from)));
        let x = Tensor::new(&ramp(18)?, [1, 2, 3, 3], Layout::Nhwc)?;
        let w = Tensor::new(&ramp(16)?, [2, 2, 2, 2], Layout::Nhwc)?;
        let output = stream.alloc::<f32>(8)?;
        let y = Tensor::new(&output, [1, 2, 2, 2], Layout::Nhwc)?;

        let (outcome, log) =
            mock.log(|| stream.dnn().convolution(&Convolution::default(), &x, &w, None, &y));
        outcome?;
        assert_eq!(log.last().map(|entry| entry.call), Some(expected));
        results.push(stream.download(&output)?);
    }
    assert_eq!(results[0], results[1]);
    assert_eq!(results[0][0], 184.0);
    Ok(())
}
