//! The program of `docs/tutorial.md`: one check of `block_sums.hip`, run in three ways.
//!
//! ```sh
//! cargo run --example tutorial -- test FILE    # on a mock NVIDIA GPU, under ten schedules
//! cargo run --example tutorial -- waves FILE   # on the mock, with waves of 32 and of 64
//! cargo run --example tutorial -- run FILE     # on a GPU, or else the mock
//! ```
//!
//! The kernel has two planted bugs. Copy its file, and fix them in the copy.

use std::process::ExitCode;

use corral_gpu::mock::{Mock, Profile};
use corral_gpu::{Device, Grid, Result, Source};

fn check_sums(device: &Device, source: &Source) -> Result<()> {
    let kernel = device.compile(source.clone())?.kernel("block_sums")?;
    let stream = device.stream()?;
    let x = stream.upload(&[1.0f32; 4 * 256])?.with_label("x");
    let sums = stream.alloc::<f32>(4)?.with_label("sums");
    // SAFETY: each of the 4 blocks reads 256 elements of x, and writes one of sums.
    unsafe { stream.launch(&kernel, Grid::linear(4, 256), (x.read(), sums.write())) }?;
    assert_eq!(stream.download(&sums)?, [256.0; 4]);
    Ok(())
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [mode, file] = &args[..] else { return usage() };
    let check = |device: &Device| check_sums(device, &Source::from_file(file)?);
    let outcome = match mode.as_str() {
        "test" => Mock::builder().with_devices([Profile::Sm90]).explore(0..10, check),
        "waves" => Mock::builder().compare_waves(1e-5, check),
        "run" => Device::open("auto").and_then(|device| check(&device)),
        _ => return usage(),
    };
    if let Err(error) = outcome {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    println!("The sums are right.");
    ExitCode::SUCCESS
}

fn usage() -> ExitCode {
    eprintln!("usage: tutorial test|waves|run FILE");
    ExitCode::from(2)
}
