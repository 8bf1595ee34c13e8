//! A C library that exchanges tensors with Python through DLPack, with no copy. `exchange.py` drives it.
//!
//! A function that fails prints why and returns null or false.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

use anyhow::{Result, bail};
use corral_gpu::dlpack::Tensor;
use corral_gpu::{Device, Grid, Kernel, Source, Stream};

/// An open device.
#[derive(Debug)]
pub struct Session {
    stream: Stream,
    scale: Kernel,
}

fn log_error<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().inspect_err(|error| eprintln!("corral: {error:#}")).ok()
}

/// Opens the device that `spec` names.
///
/// # Safety
///
/// `spec` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corral_open(spec: *const c_char) -> Option<Box<Session>> {
    // SAFETY: passed on from the caller.
    let spec = unsafe { CStr::from_ptr(spec) };
    log_error(|| {
        let device = Device::open(spec.to_str()?)?;
        let module =
            device.compile(Source::new(include_str!("scale.hip")).with_name("scale.hip"))?;
        Ok(Box::new(Session { stream: device.stream()?, scale: module.kernel("scale")? }))
    })
}

/// Waits for the device, and gives back the imported tensors that have been released.
#[unsafe(no_mangle)]
pub extern "C" fn corral_synchronize(session: &Session) -> bool {
    log_error(|| Ok(session.stream.device().synchronize()?)).is_some()
}

/// A new f32 matrix that holds 0, 1, 2 and so on.
#[unsafe(no_mangle)]
pub extern "C" fn corral_count(session: &Session, rows: u16, columns: u16) -> Option<Box<Tensor>> {
    let shape = [rows, columns].map(usize::from);
    let values: Vec<f32> = (0..shape[0] * shape[1]).map(|i| i as f32).collect();
    log_error(|| Ok(Box::new(Tensor::new(session.stream.upload(&values)?, &shape)?)))
}

/// Starts multiplying an f32 matrix by `factor`, in place.
///
/// # Safety
///
/// No two of its elements share an address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corral_scale(session: &Session, matrix: &Tensor, factor: f32) -> bool {
    let scale = || {
        let (&[rows, columns], strides) = (matrix.shape(), matrix.strides()) else {
            bail!("a tensor of shape {:?} is not a matrix", matrix.shape());
        };
        let values = matrix.buffer().typed::<f32>()?;
        let args = (values.write(), factor, rows, columns, strides);
        // SAFETY: a tensor's buffer covers all that its strides reach, with one thread per element.
        Ok(unsafe { session.stream.launch(&session.scale, Grid::covering(rows * columns), args) }?)
    };
    log_error(scale).is_some()
}

/// Takes over a `DLManagedTensorVersioned`. After a failure it is still the caller's.
///
/// # Safety
///
/// As for [`Tensor::import`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corral_import(
    session: &Session,
    managed: NonNull<c_void>,
) -> Option<Box<Tensor>> {
    // SAFETY: passed on from the caller.
    log_error(|| Ok(Box::new(unsafe { Tensor::import(session.stream.device(), managed) }?)))
}

/// Waits for the work on `tensor`, and shares it as a `DLManagedTensorVersioned`.
///
/// # Safety
///
/// As for [`Tensor::export`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corral_export(tensor: &Tensor) -> Option<NonNull<c_void>> {
    // SAFETY: passed on from the caller.
    log_error(|| Ok(unsafe { tensor.export() }?))
}

/// Drops a handle. The memory lasts while the device or an export needs it.
#[unsafe(no_mangle)]
pub extern "C" fn corral_release(_: Box<Tensor>) {}

/// The bytes of Corral's own memory that are in use.
#[unsafe(no_mangle)]
pub extern "C" fn corral_bytes_in_use(session: &Session) -> usize {
    session.stream.device().pool().stats().in_use
}
