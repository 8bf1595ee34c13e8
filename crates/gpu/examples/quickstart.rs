//! A kernel, a GEMM and a graph, on the best device present or else the mock.

use corral_gpu::{Device, Grid, Matrix, Result};

const RELU: &str = r#"
extern "C" __global__ void relu(float* x, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = fmaxf(x[i], 0.0f);
}"#;

fn main() -> Result<()> {
    let device = Device::open("auto")?;
    println!("{device}: {} ({})", device.info().name, device.info().architecture);
    let stream = device.stream()?;
    let relu = device.compile(RELU)?.kernel("relu")?;

    let weights = Matrix::row_major(stream.upload(&[1.0f32, -2.0, 3.0, 4.0])?, 2, 2);
    let (x, y) = (stream.alloc::<f32>(2)?, stream.alloc::<f32>(2)?);

    // y = relu(weights · x), recorded once.
    let layer = stream.capture(|s| {
        s.blas().gemm(
            1.0,
            &weights,
            &Matrix::row_major(&x, 2, 1),
            0.0,
            &Matrix::row_major(&y, 2, 1),
        )?;
        // SAFETY: relu touches only the two elements of y.
        unsafe { s.launch(&relu, Grid::covering(2), (y.write(), 2u32)) }
    })?;

    // The inputs arrive on another stream. No event is needed: accesses decide the order.
    let loader = device.stream()?;
    for (input, expected) in [([1.0, 1.0], [0.0, 7.0]), ([5.0, -1.0], [7.0, 11.0])] {
        loader.upload_into(&input, &x)?;
        stream.replay(&layer)?;
        let output = stream.download(&y)?;
        println!("relu(W · {input:?}) = {output:?}");
        assert_eq!(output, expected);
    }
    Ok(())
}
