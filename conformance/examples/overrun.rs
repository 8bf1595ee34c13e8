//! Writes one element past a buffer on purpose, to show that a sanitizer, or the mock, is watching.

use corral_gpu::{Device, Grid, Result};

const SOURCE: &str = r#"extern "C" __global__ void overrun(int* x) { x[threadIdx.x] = 1; }"#;

fn main() -> Result<()> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("mock".into()))?;
    let (kernel, stream) = (device.compile(SOURCE)?.kernel("overrun")?, device.stream()?);
    let ten = stream.zeros::<i32>(10)?;
    // SAFETY: this breaks the launch's contract, but the eleventh element lies in the padding that
    // rounds every allocation up to 256 bytes, and nothing reads that.
    unsafe { stream.launch(&kernel, Grid::linear(1, 11), (ten.write(),)) }?;
    stream.synchronize()?;
    println!("{device} wrote past the buffer, and returned no error");
    Ok(())
}
