//! The baseline: a vendor's driver, called with nothing in between.
//!
//! It works on Corral's buffers and streams, so both implementations use the same ones. Whatever it
//! creates lasts until the process ends.

mod cuda;
mod hip;

use std::ffi::c_void;
use std::ptr;

use anyhow::Result;
use corral_gpu::{Device, Stream};

/// A driver's stream, event, kernel, graph or BLAS handle.
#[derive(Clone, Copy, Debug)]
pub struct Handle(*mut c_void);

// SAFETY: drivers' handles are not tied to a thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// The driver's stream behind `stream`. It lasts as long as the device is open.
    pub fn from_stream(stream: &Stream) -> Result<Self> {
        Ok(Self(stream.foreign(&[], |raw| raw.stream())?))
    }
}

/// A kernel launch of one dimension. Each argument is 8 bytes.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub kernel: Handle,
    pub blocks: u32,
    pub threads: u32,
    pub args: [u64; 4],
}

impl Launch {
    /// The arguments as drivers take them.
    fn get_argument_pointers(&self) -> [*mut c_void; 4] {
        self.args.each_ref().map(|arg| ptr::from_ref(arg).cast_mut().cast())
    }
}

/// Times `calls` launches through another library, then waits for them.
pub type WrapperTimer = Box<dyn FnMut(usize) -> Result<f64>>;

/// Each method is one call of the driver, or as near as the driver allows.
///
/// The `unsafe` ones need their addresses to be live, and to be used by nothing else until the
/// stream has been waited for.
pub trait RawDriver: Sync {
    /// Makes the device current on this thread. Other methods assume it.
    fn enter(&self) -> Result<()>;
    fn synchronize(&self, stream: Handle) -> Result<()>;
    fn event(&self) -> Result<Handle>;
    fn record(&self, event: Handle, stream: Handle) -> Result<()>;
    fn wait(&self, stream: Handle, event: Handle) -> Result<()>;
    /// Stops the driver's pool from releasing memory at every synchronization, which would bias the
    /// comparison towards Corral.
    fn disable_pool_release(&self) -> Result<()>;
    /// Allocates from the driver's own pool, and frees again.
    fn allocate_and_free(&self, bytes: usize, stream: Handle) -> Result<()>;
    /// Loads a kernel from an image that Corral's compiler made.
    fn kernel(&self, image: &[u8], name: &str) -> Result<Handle>;
    unsafe fn launch(&self, launch: &Launch, stream: Handle) -> Result<()>;
    unsafe fn upload(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()>;
    unsafe fn download(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()>;
    unsafe fn copy(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()>;
    fn capture(&self, stream: Handle, record: &mut dyn FnMut() -> Result<()>) -> Result<Handle>;
    unsafe fn replay(&self, graph: Handle, stream: Handle) -> Result<()>;
    fn blas(&self, stream: Handle) -> Result<Handle>;
    /// C ← A·B for square bf16 matrices, summed in f32.
    unsafe fn gemm(&self, blas: Handle, n: usize, abc: [u64; 3]) -> Result<()>;

    /// An event that does not flush caches for the host and other devices, if the driver has those.
    fn unfenced_event(&self) -> Result<Option<Handle>> {
        Ok(None)
    }

    /// The name of the usual safe Rust layer over this driver, and its launch of the kernel `add`.
    fn wrapper_timer(&self, image: &[u8]) -> Result<Option<(&'static str, WrapperTimer)>> {
        let _ = image;
        Ok(None)
    }
}

/// The driver behind `device`, if there is a baseline for it.
pub fn open(device: &Device) -> Result<Option<Box<dyn RawDriver>>> {
    Ok(match device.info().backend.as_str() {
        "cuda" => Some(Box::new(cuda::Cuda::open(device.info().ordinal)?)),
        "rocm" => Some(Box::new(hip::Hip::open(device.info().ordinal)?)),
        _ => None,
    })
}
