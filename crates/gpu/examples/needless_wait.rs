//! Uploads chunks on one stream, and processes them on another.
//!
//! With one buffer for the input, each upload must wait for the kernel that still reads the last
//! chunk. With two, they overlap. `docs/profiling.md` finds that in a trace.
//!
//! ```sh
//! corral profile -- cargo run --release --example needless_wait -- 1
//! ```

use corral_gpu::{Device, Grid, Result, Trace};

const SOURCE: &str = r#"
extern "C" __global__ void accumulate(const float* x, float* sums, int rounds) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];
    for (int round = 0; round < rounds; round++) value = value * 0.5f + 1.0f;
    sums[i] += value;
}"#;

fn main() -> Result<()> {
    let buffers = if std::env::args().nth(1).as_deref() == Some("2") { 2 } else { 1 };
    let device = Device::open("auto")?;
    let (len, rounds) =
        if device.to_string().starts_with("mock") { (1 << 16, 64) } else { (1 << 22, 2048) };
    let accumulate = device.compile(SOURCE)?.kernel("accumulate")?;
    let (loader, worker) = (device.stream()?, device.stream()?);

    let chunk = device.pinned::<f32>(len)?.with_label("chunk");
    chunk.host_mut()?.fill(2.0);
    let input = |_| Ok(loader.alloc::<f32>(len)?.with_label("input"));
    let inputs = (0..buffers).map(input).collect::<Result<Vec<_>>>()?;
    let sums = worker.zeros::<f32>(len)?.with_label("sums");
    Trace::range("all chunks", || {
        for input in inputs.iter().cycle().take(8) {
            loader.copy(&chunk, input)?;
            let args = (input.read(), sums.write(), rounds);
            // SAFETY: there is one thread for each element.
            unsafe { worker.launch(&accumulate, Grid::covering(len), args) }?;
        }
        worker.synchronize()
    })?;
    println!("The first sum is {}.", worker.download(&sums.view(..1)?)?[0]);
    Ok(())
}
