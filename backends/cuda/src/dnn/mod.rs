//! cuDNN handles. [`corral_vendor::dnn`] chooses what cuDNN runs.

mod convolution;
mod descriptors;
mod layers;

use std::ptr;
use std::sync::Arc;

use corral_core::backend::dnn::{Call, Op, Plan, Reference};
use corral_core::backend::{Buffer, Dnn, Origin, Region};
use corral_core::{Activation, Error, ErrorKind, Memory, PoolingKind, RawHandle, Result};
use corral_vendor::dnn::{self, Library};

use crate::context::Context;
use crate::error::{call, vendor_error};
use crate::memory::CudaBuffer;
use crate::sys::cudnn::*;
use crate::sys::driver::CUstream;
use crate::sys::{Handle, string};

/// cuDNN's fast kernels need this alignment. A plan is chosen by shape alone, so every operand must
/// have it.
const ALIGNMENT: u64 = 16;

/// α and β for a call that overwrites its output. They are `f32` for every tensor type used here.
const ONE: *const std::ffi::c_void = ptr::from_ref(&1f32).cast();
const ZERO: *const std::ffi::c_void = ptr::from_ref(&0f32).cast();

impl dyn Cudnn {
    pub fn check(&self, call: &'static str, code: cudnnStatus_t) -> Result<()> {
        // The thousands give a status's category.
        let category = cudnnStatus_t(code.0 / 1000 * 1000);
        let kind = match code {
            CUDNN_STATUS_SUCCESS => return Ok(()),
            CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
            | CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => ErrorKind::OutOfMemory,
            _ if category == CUDNN_STATUS_BAD_PARAM => ErrorKind::InvalidArgument,
            _ if category == CUDNN_STATUS_NOT_SUPPORTED => ErrorKind::Unsupported,
            _ => ErrorKind::Driver,
        };
        // SAFETY: it returns a static string for any code.
        Err(vendor_error(kind, call, code.0, unsafe { string(self.cudnnGetErrorString(code)) }))
    }
}

/// A cuDNN handle that is set to our stream, while its context is current.
#[derive(Clone, Copy)]
struct BoundHandle<'a> {
    cudnn: &'a (dyn Cudnn + 'static),
    handle: cudnnHandle_t,
}

pub struct CudaDnn {
    context: Arc<Context>,
    cudnn: Arc<dyn Cudnn>,
    raw: Handle<cudnnContext>,
    stream: Handle<CUstream_st>,
    owned: bool,
}

impl CudaDnn {
    /// # Safety
    ///
    /// `stream`, and the handle to adopt if there is one, outlive the result.
    pub unsafe fn create(
        context: &Arc<Context>,
        stream: CUstream,
        adopt: Option<RawHandle>,
    ) -> Result<Self> {
        let cudnn = context.libraries.cudnn()?.functions.clone();
        let _current = context.enter()?;
        let mut raw = adopt.unwrap_or_default().cast();
        if adopt.is_none() {
            // SAFETY: it writes one handle.
            unsafe { call!(cudnn, cudnnCreate(&mut raw)) }
                .map_err(|error| context.check_device_lost(error))?;
        }
        let raw = Handle(raw);
        let stream = Handle(stream.cast());
        let owned = adopt.is_none();
        let dnn = Self { context: context.clone(), cudnn, raw, stream, owned };
        // SAFETY: both are live.
        unsafe { call!(dnn.cudnn, cudnnSetStream(dnn.raw.0, dnn.stream.0)) }?;
        Ok(dnn)
    }

    /// Runs `work` with the handle set to our stream, then restores the stream that other code had
    /// set.
    fn with_bound_handle<T>(&self, work: impl FnOnce(BoundHandle<'_>) -> Result<T>) -> Result<T> {
        let cudnn = &*self.cudnn;
        let handle = self.raw.0;
        let mut saved_stream = ptr::null_mut();
        let _current = self.context.enter()?;
        // SAFETY: the handle is live, and the stream is ours or the one that it had.
        let set_stream = |stream| unsafe { call!(cudnn, cudnnSetStream(handle, stream)) };
        // SAFETY: the handle is live, and it writes one stream.
        unsafe { call!(cudnn, cudnnGetStream(handle, &mut saved_stream)) }?;
        let is_other_stream = saved_stream != self.stream.0;
        if is_other_stream {
            set_stream(self.stream.0)?;
        }
        let result = work(BoundHandle { cudnn, handle });
        if is_other_stream {
            set_stream(saved_stream)?;
        }
        result.map_err(|error| self.context.check_device_lost(error))
    }
}

/// An algorithm's number is its position in the operation's list.
impl Library for CudaDnn {
    fn list_algorithms(&mut self, call: &Call) -> Result<Vec<u64>> {
        Ok((0..convolution::list_algorithms(call).unwrap_or(1)).collect())
    }

    fn prepare(&mut self, call: &Call, algorithm: u64, _: &dyn Reference) -> Result<usize> {
        self.with_bound_handle(|bound| match convolution::is_convolution(&call.op) {
            true => convolution::workspace_bytes(bound, call, algorithm as usize),
            false => layers::workspace_bytes(bound, &call.op),
        })
    }

    unsafe fn enqueue(&mut self, call: &Call, algorithm: u64, workspace: Region) -> Result<()> {
        // SAFETY: the caller's conditions are the same.
        self.with_bound_handle(|bound| unsafe {
            match convolution::is_convolution(&call.op) {
                true => convolution::enqueue(bound, call, algorithm as usize, workspace),
                false => layers::enqueue(bound, &call.op, workspace),
            }
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(CudaBuffer::allocate(&self.context, bytes, Memory::Device)?))
    }

    unsafe fn fill(&self, region: Region, byte: u8) -> Result<()> {
        let driver = self.context.enter()?;
        let stream = self.stream.0.cast();
        // SAFETY: the caller guarantees the validity of the region.
        unsafe { call!(driver, cuMemsetD8Async(region.address, byte, region.len, stream)) }
    }

    fn synchronize(&self) -> Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the stream outlives this handle.
        unsafe { call!(driver, cuStreamSynchronize(self.stream.0.cast())) }
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let driver = self.context.enter()?;
        let stream = self.stream.0.cast();
        let destination = bytes.as_mut_ptr().cast();
        // SAFETY: the caller guarantees the validity of the source, and a copy to pageable memory
        // is complete when the call returns.
        unsafe { call!(driver, cuMemcpyDtoHAsync_v2(destination, address, bytes.len(), stream)) }?;
        self.synchronize()
    }
}

/// Whether cuDNN is slower than the portable kernel, in an operation that the core offers to it.
fn is_slower_than_portable(op: &Op) -> bool {
    matches!(op, Op::BatchNormTraining { .. } | Op::BatchNormBackward { .. })
}

/// cuDNN's ReLU gradient selects where Corral's multiplies. Its maximum of −∞ is finite.
fn treats_non_finite_differently(op: &Op) -> bool {
    match op {
        Op::ActivationBackward { activation, .. } => *activation == Activation::Relu,
        Op::Pool { pooling, .. } | Op::PoolBackward { pooling, .. } => {
            pooling.kind == PoolingKind::Max
        }
        _ => false,
    }
}

fn check_alignment(mut op: Op) -> Result<()> {
    match op.tensors_mut().find(|(_, tensor, _)| tensor.address % ALIGNMENT != 0) {
        Some((name, ..)) => {
            Err(Error::unsupported(format_args!("cuDNN, with {name} not aligned to {ALIGNMENT}")))
        }
        None => Ok(()),
    }
}

// SAFETY: a planned call only enqueues on the handle's stream, and touches only its operands.
unsafe impl Dnn for CudaDnn {
    fn library(&self) -> &'static str {
        "cuDNN"
    }

    unsafe fn plan(&mut self, call: &Call, reference: &dyn Reference) -> Result<Plan> {
        check_alignment(call.op)?;
        if treats_non_finite_differently(&call.op) {
            return Err(Error::unsupported(
                "cuDNN, whose result for a NaN or an infinity is not Corral's",
            ));
        }
        if is_slower_than_portable(&call.op) && self.context.libraries.nvrtc().is_ok() {
            return Err(Error::unsupported("cuDNN, where the portable kernel is faster"));
        }
        dnn::search_plan(self, call, reference)
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, _: &Origin<'_>) -> Result<()> {
        // SAFETY: the core keeps the operands alive, and gives a workspace of the planned size.
        unsafe { dnn::run(self, call, workspace) }
    }

    fn raw(&mut self) -> Result<RawHandle> {
        Ok(self.raw.0.cast())
    }
}

impl Drop for CudaDnn {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the handle's last use.
            self.context.release(|_| unsafe { self.cudnn.cudnnDestroy(self.raw.0) });
        }
    }
}
