//! Bugs in candle 0.11.1. Each test passes while its bug exists.

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::moe::moe_gemm;

use super::make_values;

#[test]
#[should_panic(expected = "is not within 2 elements")]
fn index_add_offsets_a_fresh_buffer() {
    let add = |device: &Device| {
        let tail = Tensor::new(&[1f32, 2., 3., 4.], device)?.narrow(0, 2, 2)?;
        let ids = Tensor::new(&[0u32], device)?;
        let more = Tensor::new(&[10f32], device)?;
        tail.index_add(&ids, &more, 0)?.to_vec1::<f32>()
    };
    assert_eq!(add(&Device::Cpu).unwrap(), [13.0, 4.0]);
    add(&Device::new_cuda(0).unwrap()).unwrap();
}

#[test]
fn quantizing_on_the_device_leaves_its_padding_unwritten() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let plain = make_values(&[64, 32], 1)?;
    let input = make_values(&[9, 32], 2)?.to_device(&gpu)?;
    // The weights and their padding will reuse one of these, whose bytes are NaNs.
    let bytes = (64 + 16) * GgmlDType::Q8_0.type_size();
    drop(
        [(); 4].map(|()| Tensor::full(u8::MAX, bytes, &Device::Cpu)?.contiguous()?.to_device(&gpu)),
    );
    let weights = QMatMul::from_qtensor(QTensor::quantize_onto(&plain, GgmlDType::Q8_0, &gpu)?)?;
    match weights.forward(&input).and_then(|output| output.flatten_all()?.to_vec1::<f32>()) {
        Ok(output) => assert!(output.iter().any(|value| value.is_nan())),
        Err(finding) => {
            assert!(finding.to_string().contains("bytes that nothing wrote"), "{finding}")
        }
    }
    Ok(())
}

#[test]
fn f16_experts_return_bit_patterns() -> Result<()> {
    let gpu = Device::new_cuda(0)?;
    let input = Tensor::ones((1, 512), DType::F16, &gpu)?;
    let weights = Tensor::ones((1, 64, 512), DType::F16, &gpu)?;
    let first = Tensor::new(&[0u32], &gpu)?;
    let sums = moe_gemm(&input, &weights, &None, &first, &first, 1, false)?;
    let bits = half::f16::from_f32(512.0).to_bits();
    assert_eq!(sums.to_dtype(DType::F32)?.to_vec2::<f32>()?, [[f32::from(bits); 64]]);
    Ok(())
}

#[test]
fn conv1d_ignores_its_filters_strides() -> Result<()> {
    let is_right = |device: &Device| -> Result<bool> {
        let input = Tensor::new(&[[[1f32], [0.]]], device)?;
        let filter = Tensor::new(&[[[1f32], [2.]], [[3.], [4.]]], device)?.transpose(0, 1)?;
        Ok(input.conv1d(&filter, 0, 1, 1, 1)?.flatten_all()?.to_vec1::<f32>()? == [1.0, 2.0])
    };
    assert!(!is_right(&Device::Cpu)?);
    assert_eq!(is_right(&Device::new_cuda(0)?)?, cfg!(feature = "cudnn"));
    Ok(())
}

#[test]
fn fp8_kernels_have_other_names() -> Result<()> {
    let x = Tensor::new(&[1f32], &Device::Cpu)?.to_dtype(DType::F8E4M3)?;
    x.affine(2.0, 1.0)?;
    let error = x.to_device(&Device::new_cuda(0)?)?.affine(2.0, 1.0).unwrap_err().to_string();
    assert!(error.contains("affine_f8e4m3"), "{error}");
    Ok(())
}

#[test]
fn odd_row_count_overruns_by_one_row() -> Result<()> {
    use candle_core::cuda::{WrapErr, kernels::QUANTIZED};
    use cudarc::driver::{LaunchConfig, PushKernelArg};

    let gpu = Device::new_cuda(0)?;
    let gpu = gpu.as_cuda_device()?;
    // One row times two vectors has two outputs. Each buffer is large enough for the overrun.
    let weights = gpu.alloc_zeros::<u8>(2 * 34)?;
    let vectors = gpu.alloc_zeros::<u8>(2 * 36)?;
    let output = gpu.clone_htod(&[7f32; 3])?;
    let kernel = gpu.get_or_load_func("mul_mat_vec_q8_0_q8_1_cuda2", &QUANTIZED)?;
    let mut launch = kernel.builder();
    launch.arg(&weights).arg(&vectors).arg(&output).arg(&32).arg(&1).arg(&32).arg(&1);
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (32, 4, 1), shared_mem_bytes: 0 };
    // SAFETY: the buffers hold the two rows that the kernel takes.
    unsafe { launch.launch(config) }.w()?;
    assert_eq!(gpu.clone_dtoh(&output)?, [0.0; 3]);
    Ok(())
}
