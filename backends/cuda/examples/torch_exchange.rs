//! A library that trades tensors with PyTorch through DLPack. `torch_exchange.py` drives it.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::LazyLock;

use corral_core::dlpack::Tensor;
use corral_core::{Device, Matrix, Result, Stream};

static STREAM: LazyLock<Result<Stream>> =
    LazyLock::new(|| Device::with_backend(corral_cuda::backend(), "0")?.stream());

/// # Safety
///
/// As for [`gram`].
unsafe fn try_gram(lent: NonNull<c_void>) -> Result<Option<NonNull<c_void>>> {
    let stream = STREAM.clone()?;
    // SAFETY: the caller hands the tensor over, and has waited for its own work on it.
    let tensor = unsafe { Tensor::import(stream.device(), lent) }?;
    let (&[rows, columns], &[leading, 1]) = (tensor.shape(), tensor.strides()) else {
        return Ok(None);
    };
    let a = Matrix::row_major(tensor.buffer().clone(), rows, columns).with_leading(leading);
    let output = stream.alloc::<f32>(rows * rows)?;
    stream.blas().gemm(1.0, &a, &a.transposed(), 0.0, &Matrix::row_major(&output, rows, rows))?;
    // SAFETY: nothing here uses the output again.
    unsafe { Tensor::new(output, &[rows, rows])?.export() }.map(Some)
}

/// Takes an f32 matrix A with contiguous rows, and returns A·Aᵀ, or null.
///
/// # Safety
///
/// `lent` is a `DLManagedTensorVersioned` that the caller gives up, with no work pending on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gram(lent: NonNull<c_void>) -> Option<NonNull<c_void>> {
    // SAFETY: the caller's conditions are the same.
    unsafe { try_gram(lent) }.inspect_err(|error| eprintln!("{error}")).ok()?
}

/// Waits until all dropped buffers are released, and returns the bytes still in use.
#[unsafe(no_mangle)]
pub extern "C" fn bytes_in_use() -> usize {
    let Ok(device) = STREAM.as_ref().map(Stream::device) else { return 0 };
    _ = device.synchronize();
    device.pool().stats().in_use
}
