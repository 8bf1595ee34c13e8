//! A problem takes the same route, and gives the same bits, through `ops()`, `dnn()` and `blas()`.

use corral_core::{
    Activation, BatchNorm, BinaryOp, Convolution, Epilogue, LayerNorm, Layout, Math, Matrix,
    NdTensor, Norm, Pooling, PoolingKind, Reduction, Tensor, Window,
};

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: layers_take_one_route, gemms_take_one_route);
    add!(group.add_eager_and_graph_cases: batch_norms_of_any_rank);
}

fn upload_pattern(cx: &Context, len: usize, seed: u32) -> Result<Buffer<f32>> {
    let values = pattern(len, seed).into_iter().map(|word| (word % 64 + 1) as f32 / 16.0);
    cx.stream.upload(&Vec::from_iter(values))
}

type Call<'a> = &'a dyn Fn(&Stream) -> Result<()>;

/// Both calls record the same kernels and library calls, and write the same bits to `output`.
fn assert_same_route(cx: &Context, output: &Buffer<f32>, calls: [Call<'_>; 2]) -> Outcome {
    let run = |call: Call<'_>| -> Outcome<_> {
        cx.stream.fill(output, 1.0)?;
        let graph = cx.capture(call)?;
        cx.stream.replay(&graph)?;
        let dot = graph.to_dot();
        let titles = dot.split("label=").skip(1).filter_map(|label| label.split_once("\\l"));
        let titles = Vec::from_iter(titles.map(|(title, _)| title.to_owned()));
        Ok((titles, cx.stream.download(&output.cast::<u32>()?)?))
    };
    let (first_titles, first_bits) = run(calls[0])?;
    let (second_titles, second_bits) = run(calls[1])?;
    ensure!(!first_titles.is_empty(), "the call recorded nothing");
    assert_equal(first_titles, second_titles)?;
    assert_slices_eq(&first_bits, &second_bits)
}

fn layers_take_one_route(cx: &Context) -> Outcome {
    let math = Math::default().with_deterministic(true);
    let create = |shape: [usize; 4], seed| -> Result<_> {
        let tensor =
            Tensor::new(upload_pattern(cx, shape.iter().product(), seed)?, shape, Layout::Nchw)?;
        Ok((NdTensor::from(&tensor), tensor))
    };
    let (x, x4) = &create([2, 4, 6, 6], 1)?;
    let (y, y4) = &create([2, 4, 6, 6], 2)?;
    let (w, w4) = &create([4, 4, 1, 1], 3)?;
    let (channels, channels4) = &create([1, 4, 1, 1], 4)?;
    let (sample, sample4) = &create([1, 4, 6, 6], 5)?;
    let output = &y.buffer().typed()?;
    let compare = |through_ops: Call<'_>, through_dnn: Call<'_>| {
        assert_same_route(cx, output, [through_ops, through_dnn])
    };
    let biased = &Epilogue::default().with_bias(channels.clone());
    compare(&|s| s.ops().with_math(math).convolution(&Window::default(), x, w, biased, y), &|s| {
        s.dnn().with_math(math).convolution(&Convolution::default(), x4, w4, Some(channels4), y4)
    })?;
    let window = &Window::default().with_padding(&[1, 1], &[1, 1]);
    let pooling =
        &Pooling::new(PoolingKind::Average, [3, 3]).with_stride([1, 1]).with_padding([1, 1]);
    compare(&|s| s.ops().pool(pooling.kind, &[3, 3], window, x, y), &|s| {
        s.dnn().pool(pooling, x4, y4)
    })?;
    compare(&|s| s.ops().softmax(&[1], x, y), &|s| s.dnn().softmax(x4, y4))?;
    compare(&|s| s.ops().activation(Activation::Tanh, x, y), &|s| {
        s.dnn().activation(Activation::Tanh, x4, y4)
    })?;
    compare(&|s| s.ops().binary(BinaryOp::Add, x, channels, y), &|s| {
        s.dnn().add(x4, channels4, y4)
    })?;
    compare(&|s| s.ops().reduce(Reduction::Sum, x, y), &|s| s.dnn().sum(x4, y4))?;
    let norm = &Norm::layer(&[1, 2, 3]).with_scale(sample.clone()).with_bias(sample.clone());
    let layer_norm = &LayerNorm::new(sample4.clone(), sample4.clone());
    compare(&|s| s.ops().normalize(norm, x, y), &|s| s.dnn().layer_norm(layer_norm, x4, y4))?;
    let batch_norm = &BatchNorm::new(channels4, channels4, channels4, channels4);
    compare(&|s| s.ops().batch_norm(batch_norm, x, y), &|s| s.dnn().batch_norm(batch_norm, x4, y4))
}

fn gemms_take_one_route(cx: &Context) -> Outcome {
    let [n, k] = [24, 32];
    let [a, b, c] = [
        upload_pattern(cx, 16 * k, 1)?,
        upload_pattern(cx, n * k, 2)?,
        upload_pattern(cx, 16 * n, 3)?,
    ];
    for (m, beta, is_row_major, is_portable) in [
        (16, 0.0, true, false),
        (16, 2.0, true, false),
        (16, 0.0, false, false),
        (1, 0.0, true, false),
        (16, 2.0, true, true),
    ] {
        let math = Math::default().with_portable(is_portable);
        let (c_matrix, strides) = match is_row_major {
            true => (Matrix::row_major(&c, m, n), [n, 1]),
            false => (Matrix::column_major(&c, m, n), [1, m]),
        };
        let y = &NdTensor::strided(&c, &[m, n], &strides)?;
        let epilogue = &Epilogue::default().with_alpha(0.5).with_residual(beta, y.clone());
        let through_ops = |stream: &Stream| {
            let b = NdTensor::strided(&b, &[k, n], &[1, k])?;
            stream.ops().with_math(math).matmul(&NdTensor::new(&a, &[m, k])?, &b, epilogue, y)
        };
        let through_blas = |stream: &Stream| {
            let b = Matrix::column_major(&b, k, n);
            stream.blas().with_math(math).gemm(
                0.5,
                &Matrix::row_major(&a, m, k),
                &b,
                beta,
                &c_matrix,
            )
        };
        assert_same_route(cx, &c, [&through_ops, &through_blas])?;
    }
    Ok(())
}

/// Channel 0 holds ±1 around 1, and channel 1 ±2 around 10. The channels are the fastest dimension.
fn batch_norms_of_any_rank(cx: &Context) -> Outcome {
    let assert_close = |tensor: &NdTensor, expected: &[f32]| {
        let actual = cx.stream.download(&tensor.buffer().typed::<f32>()?)?;
        let is_close =
            actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-4);
        ensure!(is_close, "got {actual:?}, expected {expected:?}");
        Ok(())
    };
    let upload_channels = |values: [f32; 2]| NdTensor::new(cx.stream.upload(&values)?, &[2]);
    for (shape, strides) in
        [(&[4, 2][..], &[2, 1][..]), (&[2, 2, 2], &[4, 1, 2]), (&[1, 2, 2, 1, 2], &[8, 1, 4, 4, 2])]
    {
        let upload = |values: [f32; 4]| {
            NdTensor::strided(cx.stream.upload(&values.repeat(2))?, shape, strides)
        };
        let x = &upload([0.0, 8.0, 2.0, 12.0])?;
        let dy = &upload([1.0, 3.0, 2.0, 3.0])?;
        let [y, dx] = [&upload([f32::NAN; 4])?, &upload([f32::NAN; 4])?];
        let [dscale, dbias] = [&upload_channels([f32::NAN; 2])?, &upload_channels([f32::NAN; 2])?];
        let [mean, variance] = [upload_channels([0.0; 2])?, upload_channels([1.0; 2])?];
        let [scale, bias] = [upload_channels([2.0, 3.0])?, upload_channels([0.0, 5.0])?];
        let norm = &BatchNorm::new(scale, bias, mean.clone(), variance.clone())
            .with_epsilon(0.0)
            .with_momentum(1.0);
        cx.submit(|stream| {
            let saved = stream.ops().batch_norm_training(norm, x, y)?;
            stream.ops().batch_norm_backward(&saved, x, dy, dx, dscale, dbias)
        })?;
        assert_close(y, &[-2.0, 2.0, 2.0, 8.0].repeat(2))?;
        assert_close(&mean, &[1.0, 10.0])?;
        assert_close(&variance, &[4.0 / 3.0, 16.0 / 3.0])?;
        assert_close(dx, &[0.0; 8])?;
        assert_close(dscale, &[2.0, 0.0])?;
        assert_close(dbias, &[6.0, 12.0])?;
        cx.submit(|stream| stream.ops().batch_norm(norm, x, x))?;
        let ratio = 0.75f32.sqrt();
        assert_close(
            x,
            &[-2.0 * ratio, 5.0 - 3.0 * ratio, 2.0 * ratio, 5.0 + 3.0 * ratio].repeat(2),
        )?;
    }
    Ok(())
}
