//! The C functions that candle links for its quantized and mixture-of-experts GEMMs.
//!
//! In candle they are host C++ beside their kernels. Here the kernels are still candle's, compiled one
//! at a time from the source that `cudaforge` packed, and the launches are these. They return nothing,
//! so a failure is kept for the next call on the context that can return it.

mod mmq;
mod mmvq;
mod moe;

use std::ffi::c_void;
use std::sync::OnceLock;

use corral_gpu::{Args, Buffer, Error, Grid, Source, Stream};

use crate::addresses::resolve;
use crate::driver::{Queue, get_or_compile_kernel};
use crate::error::make_unsupported_error;

type Files = &'static [(&'static str, &'static str)];
type Result<T = ()> = std::result::Result<T, Error>;

/// candle's kernels are written for warps of 32, and the dialect gives them those everywhere.
const WARP: u32 = 32;

static FILES: OnceLock<Files> = OnceLock::new();

/// Code that `cudaforge` puts in candle-kernels calls this before `main`, with each file's stem and text.
#[unsafe(no_mangle)]
fn corral_register_candle_sources(files: Files) {
    FILES.get_or_init(|| files);
}

fn load_source(stream: &Stream, file: &str) -> Result<Source> {
    let entry = FILES.get().and_then(|files| files.iter().find(|(stem, _)| *stem == file));
    let (_, text) = entry.ok_or_else(|| {
        make_unsupported_error(format!(
            "candle-kernels has not given its {file}.cu; patch cudaforge as well as cudarc"
        ))
    })?;
    let mut source = Source::new(*text).with_name(format!("{file}.cu"));
    let is_amd = stream.device().info().backend == "rocm";
    if is_amd && file.starts_with("mmq_instance") {
        // By default hipRTC fuses each unrolled sum differently, so equal vectors of one batch
        // would get results that differ in the last bit.
        source = source.with_option("-ffp-contract=off");
    }
    // These are candle's own macros that guard its inline PTX.
    Ok(match file {
        _ if file.starts_with("mmq_") => source.with_define("__CUDA_ARCH__", 610),
        _ if is_amd => source.with_define("USE_ROCM", 1),
        _ => source,
    })
}

/// # Safety
///
/// As for [`Stream::launch`].
unsafe fn launch(
    stream: &Stream,
    file: &'static str,
    kernel: &str,
    grid: Grid,
    args: impl Args,
) -> Result {
    let kernel =
        get_or_compile_kernel(stream.device(), file, kernel, || load_source(stream, file))?;
    // SAFETY: passed on from the caller.
    unsafe { stream.launch(&kernel, grid, args) }
}

/// Runs a launcher's body.
///
/// # Safety
///
/// `stream` is from a live `CudaStream`'s `cu_stream`.
unsafe fn run_launcher(launcher: &str, stream: *mut c_void, body: impl FnOnce(&Stream) -> Result) {
    // SAFETY: such a handle points to the stream's queue.
    let queue = unsafe { &*stream.cast::<Queue>() };
    queue.submit_or_defer(|stream| body(stream).map_err(|error| error.context(launcher)));
}

fn resolve_pointer<T>(name: &str, pointer: *const T) -> Result<Buffer<u8>> {
    resolve(name, pointer as u64)
}

fn resolve_optional<T>(name: &str, pointer: *const T) -> Result<Option<Buffer<u8>>> {
    (!pointer.is_null()).then(|| resolve_pointer(name, pointer)).transpose()
}
