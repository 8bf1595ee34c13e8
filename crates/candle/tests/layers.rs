//! Layers and their gradients, against candle's CPU device.

use candle_core::{D, DType, Device, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNorm, Embedding, GroupNorm, LayerNorm, loss, ops, rotary_emb};

use super::{assert_close, make_values};

type Layer = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Compares a layer's output, and the gradients of its input and its weights.
fn trains((input, weights, layer): (&[usize], &[usize], Layer)) -> Result<()> {
    let run = |device: &Device| -> Result<_> {
        let variable =
            |shape, seed| Var::from_tensor(&make_values(shape, seed)?.to_device(device)?);
        let input = variable(input, 1)?;
        let weights = variable(weights, 2)?;
        let output = layer(&input, &weights)?;
        let slopes = make_values(output.dims(), 3)?.to_device(device)?;
        let gradients = (&output * slopes)?.sum_all()?.backward()?;
        let [input, weights] = [input, weights].map(|each| gradients.get(&each).unwrap().clone());
        Ok([("output", output), ("input's gradient", input), ("weights' gradient", weights)])
    };
    let pairs = run(&Device::new_cuda(0)?)?.into_iter().zip(run(&Device::Cpu)?);
    pairs.into_iter().try_for_each(|((what, actual), (_, expected))| {
        assert_close(&actual, &expected, 1e-4, what)
    })
}

tests! {
    grouped_conv1d: trains((&[1, 4, 9], &[6, 2, 3], |x, w| x.conv1d(w, 1, 2, 1, 2))),
    dilated_conv2d: trains((&[2, 3, 8, 8], &[4, 3, 3, 3], |x, w| x.conv2d(w, 2, 1, 2, 1))),
    transposed_conv2d: trains((&[1, 3, 4, 4], &[3, 2, 3, 3], |x, w| x.conv_transpose2d(w, 1, 1, 2, 1))),
    pooling: trains((&[1, 2, 8, 8], &[8], |x, w| x.broadcast_mul(w)?.max_pool2d(2)?.upsample_nearest2d(8, 8)?.avg_pool2d(2))),
    batch_norm: trains((&[3, 4, 5], &[4], |x, w| {
        BatchNorm::new(4, w.zeros_like()?, w.ones_like()?, w.clone(), w.sqr()?, 1e-5)?.forward_t(x, true)
    })),
    group_norm: trains((&[2, 4, 5], &[4], |x, w| GroupNorm::new(w.clone(), w.sqr()?, 4, 2, 1e-5)?.forward(x))),
    layer_norm: trains((&[70, 3], &[70], |x, w| LayerNorm::new(w.clone(), w.sqr()?, 1e-5).forward(&x.t()?))),
    attention: trains((&[2, 5, 8], &[2, 5, 8], |q, k| ops::softmax(&q.matmul(&k.t()?)?, D::Minus1)?.matmul(k)?.gelu_erf())),
    embedding_and_loss: trains((&[4, 6], &[5, 6], |x, w| {
        let ids = Tensor::new(&[4u32, 0, 4, 2], x.device())?;
        loss::cross_entropy(&(Embedding::new(w.clone(), 6).forward(&ids)? * x)?, &ids)
    })),
    rearranging: trains((&[3, 4, 5], &[5], |x, w| {
        let x = x.broadcast_add(w)?.permute((2, 0, 1))?.narrow(1, 1, 2)?;
        Tensor::cat(&[x.contiguous()?.cumsum(2)?, x.elu(1.0)?.roll(1, 0)?], 1)?.pad_with_zeros(2, 1, 2)?.max(0)
    })),
    fused_f16: fused((DType::F16, 4e-3)),
    fused_bf16: fused((DType::BF16, 3e-2)),
}

/// The layers that have kernels of their own, on rows shorter than a warp and longer than a block.
fn fused((dtype, tolerance): (DType, f32)) -> Result<()> {
    let run = |device: &Device, dtype, len: usize| -> Result<_> {
        let tensor =
            |shape: &[usize], seed| make_values(shape, seed)?.to_device(device)?.to_dtype(dtype);
        let x = tensor(&[1, 2, 3, len], 1)?;
        let w = tensor(&[len], 2)?;
        let angles = tensor(&[3, len / 2], 3)?;
        Ok([
            ("softmax", ops::softmax_last_dim(&x)?),
            ("RMS norm", ops::rms_norm(&x, &w, 1e-5)?),
            ("layer norm", ops::layer_norm(&x, &w, &w, 1e-5)?),
            ("rotation", rotary_emb::rope(&x, &angles.cos()?, &angles.sin()?)?),
            ("product", x.silu()?.matmul(&x.t()?)?),
            ("sum", x.sqr()?.sum(D::Minus1)?),
        ])
    };
    let gpu = Device::new_cuda(0)?;
    for len in [10, 1100] {
        for ((what, actual), (_, expected)) in
            run(&gpu, dtype, len)?.iter().zip(run(&Device::Cpu, DType::F32, len)?)
        {
            assert_close(actual, &expected, tolerance, &format!("{what} of rows of {len}"))?;
        }
    }
    Ok(())
}

#[test]
fn threads_and_streams_share_a_tensor() -> Result<()> {
    let gpu = Device::new_cuda_with_stream(0)?;
    let x = Tensor::arange(0f32, 64.0, &gpu)?.reshape((8, 8))?;
    let work = |index: usize| {
        let own = x.to_device(&Device::new_cuda_with_stream(0)?)?.affine(index as f64, 0.0)?;
        (own.to_device(&gpu)? + x.t()?)?.sum_all()?.to_scalar::<f32>()
    };
    let sums = std::thread::scope(|scope| {
        [0, 1, 2].map(|index| scope.spawn(move || work(index))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(sums.into_iter().collect::<Result<Vec<_>>>()?, [2016.0, 4032.0, 6048.0]);
    Ok(())
}

#[test]
fn empty_tensors_pass_through() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let empty = Tensor::zeros((0, 3), DType::F32, &gpu)?;
    let ones = Tensor::ones((1, 3), DType::F32, &gpu)?;
    assert_eq!(empty.matmul(&ones.t()?)?.dims(), [0, 1]);
    assert_eq!(Tensor::cat(&[empty.exp()?, ones], 0)?.to_vec2::<f32>()?, [[1.0; 3]]);
    Ok(())
}
