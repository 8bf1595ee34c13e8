//! The stand-in, as a program written for cudarc uses it. It runs on the mock unless `CORRAL_DEVICE`
//! says otherwise.

mod driver;
mod features;
mod libraries;

use std::error::Error;
use std::sync::{Arc, Once};

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ADD: &str = r#"
extern "C" __global__ void add(int* x, const int* y, int n) { x[threadIdx.x] += y ? y[threadIdx.x] : n; }"#;

fn open_context() -> Result<Arc<CudaContext>> {
    static CHOOSE: Once = Once::new();
    CHOOSE.call_once(|| {
        if std::env::var_os("CORRAL_DEVICE").is_none() {
            // SAFETY: every test waits here before it runs anything that could read the environment in C.
            unsafe { std::env::set_var("CORRAL_DEVICE", "mock") };
        }
    });
    Ok(CudaContext::new(0)?)
}

fn create_stream_and_add_kernel() -> Result<(Arc<CudaStream>, CudaFunction)> {
    let context = open_context()?;
    let add = context.load_module(cudarc::nvrtc::compile_ptx(ADD)?)?.load_function("add")?;
    Ok((context.new_stream()?, add))
}

fn make_launch_config(count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (count, 1, 1), shared_mem_bytes: 0 }
}

#[track_caller]
fn assert_error_contains(error: impl Error, text: &str) {
    assert!(error.to_string().contains(text), "{error}");
}
