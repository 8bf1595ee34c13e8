//! One test on both widths of wave.

use corral_core::{Device, ErrorKind, Grid, Result};

use crate::support::{assert_finding, builder};

const SOURCE: &str = r#"
extern "C" __global__ void ones(float* x) { x[threadIdx.x] = 1; }
extern "C" __global__ void rounds(float* x) { x[threadIdx.x] += warpSize * 1e-6f; }
extern "C" __global__ void fills_one_wave(float* x) { if (threadIdx.x < warpSize) x[threadIdx.x] = 1; }
extern "C" __global__ void stages(float* x) { extern __shared__ float s[]; s[threadIdx.x] = 1; }
"#;

fn launch_kernels(device: &Device, names: &[&str], shared_bytes: usize) -> Result<()> {
    let stream = device.stream()?;
    let module = device.compile(SOURCE)?;
    let x = stream.alloc::<f32>(80)?.with_label("x");
    for name in names {
        let grid = Grid::linear(1, 64).with_shared_bytes(shared_bytes);
        // SAFETY: 64 threads touch 64 elements.
        unsafe { stream.launch(&module.kernel(name)?, grid, (x.write(),)) }?;
    }
    Ok(())
}

#[test]
fn the_first_launch_beyond_the_tolerance_is_named() {
    let test = |device: &Device| launch_kernels(device, &["ones", "rounds", "rounds", "rounds"], 0);
    builder().compare_waves(1e-3, test).unwrap();
    let phrases =
        ["kernel rounds", "launch 3 of the test", "bytes 0..4 of buffer \"x\"", "1.00006"];
    assert_finding(builder().compare_waves(5e-5, test), &phrases);
}

#[test]
fn bytes_that_only_one_width_writes_differ() {
    let outcome =
        builder().compare_waves(0.0, |device| launch_kernels(device, &["fills_one_wave"], 0));
    assert_finding(outcome, &["bytes 128..132", "are unwritten with waves of 32, and 1.0"]);
}

#[test]
fn a_difference_is_reported_in_place_of_the_tests_own_panic() {
    let outcome = builder().compare_waves(0.0, |device| {
        launch_kernels(device, &["ones", "rounds"], 0)?;
        device.synchronize()?;
        assert_eq!(device.info().wave_width, 32);
        Ok(())
    });
    assert_finding(outcome, &["kernel rounds"]);
}

#[test]
fn kernels_with_too_much_shared_memory_are_named() {
    let outcome = builder()
        .compare_waves(0.0, |device| launch_kernels(device, &["ones", "stages"], 96 << 10));
    assert_finding(
        outcome,
        &["kernel ones uses 98304 bytes", "kernel stages uses", "gfx942 has 65536"],
    );
    let fitted = |device: &Device| {
        launch_kernels(device, &["stages"], device.info().limits.shared_bytes_opt_in)
    };
    builder().compare_waves(0.0, fitted).unwrap();
}

#[test]
fn other_failures_name_their_profile() {
    let outcome = builder().compare_waves(0.0, |device| launch_kernels(device, &["rounds"], 0));
    assert_finding(outcome, &["on sm_90", "nothing wrote"]);
    let error = builder().compare_waves(f64::NAN, |_| Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}
