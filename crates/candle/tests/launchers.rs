//! Each kind of launcher, against candle's CPU device.

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};

use super::{assert_close, make_values};

/// Inputs are quantized to 8 bits on the way, and outputs may be rounded to bf16.
const TOLERANCE: f32 = 0.02;

fn products(kind: GgmlDType) -> Result<()> {
    use DType::{BF16, F16, F32};
    let gpu = Device::new_cuda(0)?;
    // A small block allows rows that end inside a tile, as SmolLM2's do.
    let columns = if kind.block_size() == 32 { 576 } else { 768 };
    for (count, rows, dtype) in
        [(1, 37, F32), (3, 37, BF16), (4, 6, F16), (8, 6, F32), (9, 37, F32), (70, 128, BF16)]
    {
        // Loaded as from a file, since quantizing on the device leaves the padding unwritten.
        let blocks = QTensor::quantize(&make_values(&[rows, columns], 1)?, kind)?;
        let weights = qtensor_from_ggml(kind, &blocks.data()?, vec![rows, columns], &gpu)?;
        let input = make_values(&[count, columns], 2)?.to_dtype(dtype)?;
        let plain = weights.dequantize(&Device::Cpu)?;
        let expected = input.to_dtype(F32)?.matmul(&plain.t()?)?;
        let actual = QMatMul::from_qtensor(weights)?.forward(&input.to_device(&gpu)?)?;
        assert_close(
            &actual,
            &expected,
            TOLERANCE,
            &format!("{count} vectors of {dtype:?}, {rows} rows"),
        )?;
    }
    Ok(())
}

const EXPERTS: usize = 4;
const CHOSEN: usize = 2;
const OUTPUTS: usize = 64;
const INPUTS: usize = 512;

/// Checks `product(input, scales, sorted tokens, their experts)`, with and without scales.
fn mixture(
    gpu: &Device,
    weights: &Tensor,
    tokens: usize,
    product: impl Fn(&Tensor, &Option<Tensor>, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<()> {
    // The last expert gets no token.
    let pairs = tokens * CHOSEN;
    let expert_of = |pair: usize| (pair + 1) * 2 % (EXPERTS - 1);
    let mut sorted: Vec<usize> = (0..pairs).collect();
    sorted.sort_by_key(|&pair| expert_of(pair));
    let order = Tensor::from_iter(sorted.iter().map(|&pair| pair as u32), gpu)?;
    let experts = Tensor::from_iter(sorted.iter().map(|&pair| expert_of(pair) as u32), gpu)?;
    for scales in [None, Some(make_values(&[pairs], 3)?)] {
        // Without scales, the experts of a token share its one input.
        let sharing = if scales.is_some() { 1 } else { CHOSEN };
        let input = make_values(&[pairs / sharing, INPUTS], 4)?;
        let row = |pair: usize| {
            let row =
                input.narrow(0, pair / sharing, 1)?.matmul(&weights.get(expert_of(pair))?.t()?)?;
            scales.as_ref().map_or(Ok(row.clone()), |scales| row.broadcast_mul(&scales.get(pair)?))
        };
        let expected = Tensor::cat(&(0..pairs).map(row).collect::<Result<Vec<_>>>()?, 0)?;
        let scales = scales.map(|scales| scales.to_device(gpu)).transpose()?;
        let actual = product(&input.to_device(gpu)?, &scales, &order, &experts)?;
        assert_close(
            &actual,
            &expected,
            TOLERANCE,
            &format!("{tokens} tokens, {sharing} to an input"),
        )?;
    }
    Ok(())
}

#[test]
fn experts_bf16() -> Result<()> {
    let dtype = DType::BF16;
    let gpu = Device::new_cuda(0)?;
    let plain = make_values(&[EXPERTS, OUTPUTS, INPUTS], 5)?;
    let weights = plain.to_dtype(dtype)?.to_device(&gpu)?;
    [(1, false), (5, true)].into_iter().try_for_each(|(tokens, is_prefill)| {
        mixture(&gpu, &plain, tokens, |input, scales, order, experts| {
            moe_gemm(&input.to_dtype(dtype)?, &weights, scales, order, experts, CHOSEN, is_prefill)
        })
    })
}

fn quantized_experts((kind, dtype): (GgmlDType, DType)) -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let weights =
        QTensor::quantize_onto(&make_values(&[EXPERTS, OUTPUTS, INPUTS], 5)?, kind, &gpu)?;
    let plain = weights.dequantize(&Device::Cpu)?;
    [(1, false), (5, true)].into_iter().try_for_each(|(tokens, is_prefill)| {
        mixture(&gpu, &plain, tokens, |input, scales, order, experts| {
            moe_gemm_gguf(input, &weights, scales, order, experts, CHOSEN, is_prefill, dtype)
        })
    })
}

tests! {
    products_q4_0: products(GgmlDType::Q4_0),
    products_q4_1: products(GgmlDType::Q4_1),
    products_q5_0: products(GgmlDType::Q5_0),
    products_q5_1: products(GgmlDType::Q5_1),
    products_q8_0: products(GgmlDType::Q8_0),
    products_q2k: products(GgmlDType::Q2K),
    products_q3k: products(GgmlDType::Q3K),
    products_q4k: products(GgmlDType::Q4K),
    products_q5k: products(GgmlDType::Q5K),
    products_q6k: products(GgmlDType::Q6K),
    experts_q8_0: quantized_experts((GgmlDType::Q8_0, DType::F16)),
    experts_q2k: quantized_experts((GgmlDType::Q2K, DType::BF16)),
    experts_q3k: quantized_experts((GgmlDType::Q3K, DType::F16)),
    experts_q4k: quantized_experts((GgmlDType::Q4K, DType::BF16)),
    experts_q5k: quantized_experts((GgmlDType::Q5K, DType::F16)),
    experts_q6k: quantized_experts((GgmlDType::Q6K, DType::BF16)),
}
