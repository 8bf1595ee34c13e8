//! BLAS, convolution and random numbers.

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW;
use cudarc::cudnn::{ConvForward, Cudnn};
use cudarc::curand::CudaRng;
use cudarc::driver::CudaSlice;

use crate::{Result, assert_error_contains, open_context};

#[test]
fn gemm_is_column_major_and_checks_its_sizes() -> Result {
    let stream = open_context()?.default_stream();
    let blas = CudaBlas::new(stream.clone())?;
    let a = stream.clone_htod(&[1f32, 2., 3., 4., 5., 6.])?;
    let b = stream.clone_htod(&[1f32, 10., 100.])?;
    let mut c = stream.clone_htod(&[1f32, 2.])?;
    let plain = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: 2,
        n: 1,
        k: 3,
        alpha: 1.0,
        lda: 2,
        ldb: 3,
        beta: 1000.0,
        ldc: 2,
    };
    // SAFETY: the stand-in checks the shapes.
    unsafe {
        blas.gemm(plain, &a, &b, &mut c)?;
        assert_eq!(stream.clone_dtoh(&c)?, [1531.0, 2642.0]);
        blas.gemm(GemmConfig { transa: CUBLAS_OP_T, lda: 3, beta: 0.0, ..plain }, &a, &b, &mut c)?;
        assert_eq!(stream.clone_dtoh(&c)?, [321.0, 654.0]);
        assert_error_contains(
            blas.gemm(GemmConfig { m: -1, ..plain }, &a, &b, &mut c).unwrap_err(),
            "m is -1",
        );
        assert!(blas.gemm(GemmConfig { k: 4, ldb: 4, ..plain }, &a, &b, &mut c).is_err());
    }
    Ok(())
}

#[test]
fn convolution_takes_strides_and_factors() -> Result {
    let stream = open_context()?.default_stream();
    let cudnn = Cudnn::new(stream.clone())?;
    let conv = cudnn.create_conv2d::<f32>([0; 2], [1; 2], [1; 2], CUDNN_CROSS_CORRELATION)?;
    let w = cudnn.create_4d_filter::<f32>(CUDNN_TENSOR_NCHW, [1, 1, 1, 2])?;
    let y = cudnn.create_4d_tensor::<f32>(CUDNN_TENSOR_NCHW, [1, 1, 2, 1])?;
    let image = stream.clone_htod(&[1f32, 2., 3., 4.])?;
    let filter = stream.clone_htod(&[1f32, 10.])?;
    for (strides, factors, expected) in [
        ([4, 4, 2, 1], (1.0, 0.0), [21.0, 43.0]),
        ([4, 4, 1, 2], (1.0, 0.0), [31.0, 42.0]),
        ([4, 4, 2, 1], (2.0, 1.0), [142.0, 286.0]),
    ] {
        let x = cudnn.create_4d_tensor_ex::<f32>([1, 1, 2, 2], strides)?;
        let forward = ConvForward { conv: &conv, x: &x, w: &w, y: &y };
        let mut output = stream.clone_htod(&[100f32, 200.])?;
        let workspace = None::<&mut CudaSlice<u8>>;
        // SAFETY: the output is dense.
        unsafe {
            forward.launch(
                forward.pick_algorithm()?,
                workspace,
                factors,
                &image,
                &filter,
                &mut output,
            )
        }?;
        assert_eq!(stream.clone_dtoh(&output)?, expected);
    }
    Ok(())
}

#[test]
fn convolution_keeps_the_precision_of_f64() -> Result {
    let stream = open_context()?.default_stream();
    let cudnn = Cudnn::new(stream.clone())?;
    let conv = cudnn.create_conv2d::<f64>([0; 2], [1; 2], [1; 2], CUDNN_CROSS_CORRELATION)?;
    let w = cudnn.create_4d_filter::<f64>(CUDNN_TENSOR_NCHW, [1; 4])?;
    let x = cudnn.create_4d_tensor::<f64>(CUDNN_TENSOR_NCHW, [1; 4])?;
    let forward = ConvForward { conv: &conv, x: &x, w: &w, y: &x };
    let input = stream.clone_htod(&[0.1f64])?;
    let mut output = stream.clone_htod(&[0f64])?;
    let workspace = None::<&mut CudaSlice<u8>>;
    let algorithm = forward.pick_algorithm()?;
    // SAFETY: the stand-in validates the operands.
    unsafe { forward.launch(algorithm, workspace, (0.3, 0.0), &input, &input, &mut output) }?;
    assert_eq!(stream.clone_dtoh(&output)?, [0.1 * 0.1 * 0.3]);
    Ok(())
}

#[test]
fn seed_determines_the_random_sequence() -> Result {
    let stream = open_context()?.default_stream();
    let draw = |generator: &CudaRng| -> Result<Vec<f32>> {
        let mut numbers = stream.alloc_zeros(7)?;
        generator.fill_with_uniform(&mut numbers)?;
        Ok(stream.clone_dtoh(&numbers)?)
    };
    let mut generator = CudaRng::new(1, stream.clone())?;
    let first = draw(&generator)?;
    assert!(first.iter().all(|number| (0.0..1.0).contains(number)));
    assert_ne!(draw(&generator)?, first);
    generator.set_seed(1)?;
    assert_eq!(draw(&generator)?, first);
    Ok(())
}
