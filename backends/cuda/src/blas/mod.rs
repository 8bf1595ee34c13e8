//! cuBLAS handles and their modes.

mod gemm;
mod lt;
mod routines;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use corral_core::backend::blas::{Call, Gemm, Op, Plan};
use corral_core::backend::{Blas, Origin, Region};
use corral_core::{Error, ErrorKind, RawHandle, Result};

use self::lt::Lt;
use crate::context::Context;
use crate::error::{call, vendor_error};
use crate::sys::cublas::*;
use crate::sys::driver::{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CUstream};
use crate::sys::{Handle, string};

/// The bytes at the end of the workspace that hold α and β when those must be on the device. cuBLAS
/// gets the rest.
const SCALAR_BYTES: usize = 256;

impl dyn Cublas {
    #[inline]
    pub fn check(&self, call: &'static str, code: cublasStatus_t) -> Result<()> {
        let kind = match code {
            CUBLAS_STATUS_SUCCESS => return Ok(()),
            CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
            CUBLAS_STATUS_NOT_SUPPORTED | CUBLAS_STATUS_ARCH_MISMATCH => ErrorKind::Unsupported,
            _ => ErrorKind::Driver,
        };
        // SAFETY: it returns a static string for any code.
        Err(vendor_error(kind, call, code.0, unsafe { string(self.cublasGetStatusString(code)) }))
    }
}

/// All of a handle's state that decides a result.
#[derive(Clone, Copy, PartialEq)]
struct Modes {
    pointer: cublasPointerMode_t,
    math: cublasMath_t,
    atomics: cublasAtomicsMode_t,
}

impl Modes {
    /// Those of a new handle.
    const DEFAULT: Self = Self {
        pointer: CUBLAS_POINTER_MODE_HOST,
        math: CUBLAS_DEFAULT_MATH,
        atomics: CUBLAS_ATOMICS_NOT_ALLOWED,
    };

    fn from_call(call: &Call) -> Self {
        let on_device = match &call.op {
            Op::Gemm(gemm) => gemm::needs_device_scalars(gemm),
            op => routines::scalars_are_on_device(op),
        };
        let pointer = match on_device {
            true => CUBLAS_POINTER_MODE_DEVICE,
            false => CUBLAS_POINTER_MODE_HOST,
        };
        let math = if call.math.tf32 { CUBLAS_TF32_TENSOR_OP_MATH } else { CUBLAS_DEFAULT_MATH };
        Self {
            pointer,
            // Without this flag, a split-k GEMM may reduce in the output type instead of the
            // compute type.
            math: cublasMath_t(math.0 | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION.0),
            // With no atomics and a workspace of its own, every call is deterministic.
            atomics: CUBLAS_ATOMICS_NOT_ALLOWED,
        }
    }
}

pub struct CudaBlas {
    context: Arc<Context>,
    cublas: Arc<dyn Cublas>,
    lt: Lt,
    last_ran_lt: bool,
    raw: Handle<cublasContext>,
    stream: Handle<CUstream_st>,
    workspace_bytes: usize,
    owned: bool,
    /// Whether other code has the handle too. Each call then restores its stream and modes.
    shared: bool,
    /// The modes and workspace last set on a handle that is not shared.
    state: Cell<Option<(Modes, Region)>>,
}

impl CudaBlas {
    /// # Safety
    ///
    /// `stream`, and the handle to adopt if there is one, outlive the result.
    pub unsafe fn create(
        context: &Arc<Context>,
        stream: CUstream,
        adopt: Option<RawHandle>,
    ) -> Result<Self> {
        let cublas = context.libraries.cublas()?.functions.clone();
        let lt = Lt::new(context.libraries.cublaslt()?.functions.clone());
        // The sizes that cuBLAS's manual recommends.
        let is_hopper_or_later =
            context.get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? >= 9;
        let _current = context.enter()?;
        let mut raw = adopt.unwrap_or_default().cast();
        if adopt.is_none() {
            // SAFETY: it writes one handle.
            unsafe { call!(cublas, cublasCreate_v2(&mut raw)) }
                .map_err(|error| context.check_device_lost(error))?;
        }
        let blas = Self {
            context: context.clone(),
            cublas,
            lt,
            last_ran_lt: false,
            raw: Handle(raw),
            stream: Handle(stream.cast()),
            workspace_bytes: if is_hopper_or_later { 32 << 20 } else { 4 << 20 } + SCALAR_BYTES,
            owned: adopt.is_none(),
            shared: adopt.is_some(),
            state: Cell::new(None),
        };
        blas.set_stream(blas.stream.0)?;
        Ok(blas)
    }

    /// This also puts the handle back on cuBLAS's own workspace.
    fn set_stream(&self, stream: cudaStream_t) -> Result<()> {
        // SAFETY: the handle is live, and the stream is ours or the one that it had.
        unsafe { call!(self.cublas, cublasSetStream_v2(self.raw.0, stream)) }
    }

    fn set_modes(&self, modes: Modes) -> Result<()> {
        let cublas = &self.cublas;
        let raw = self.raw.0;
        // SAFETY: the handle is live.
        unsafe {
            call!(cublas, cublasSetPointerMode_v2(raw, modes.pointer))?;
            call!(cublas, cublasSetMathMode(raw, modes.math))?;
            call!(cublas, cublasSetAtomicsMode(raw, modes.atomics))
        }
    }

    fn get_stream_and_modes(&self) -> Result<(cudaStream_t, Modes)> {
        let cublas = &self.cublas;
        let raw = self.raw.0;
        let mut stream = ptr::null_mut();
        let mut modes = Modes::DEFAULT;
        // SAFETY: the handle is live, and each writes one value.
        unsafe {
            call!(cublas, cublasGetStream_v2(raw, &mut stream))?;
            call!(cublas, cublasGetPointerMode_v2(raw, &mut modes.pointer))?;
            call!(cublas, cublasGetMathMode(raw, &mut modes.math))?;
            call!(cublas, cublasGetAtomicsMode(raw, &mut modes.atomics))?;
        }
        Ok((stream, modes))
    }

    /// # Safety
    ///
    /// As for [`Blas::run`].
    unsafe fn enqueue(&self, call: &Call, workspace: Region) -> Result<()> {
        let raw: cublasHandle_t = self.raw.0;
        let required_state = (Modes::from_call(call), workspace);
        if self.state.get() != Some(required_state) {
            self.state.set(None);
            self.set_modes(required_state.0)?;
            let address = workspace.address as _;
            let bytes = workspace.len - SCALAR_BYTES;
            // SAFETY: the workspace is this call's, and is set again before a call that has another
            // one.
            unsafe { call!(self.cublas, cublasSetWorkspace_v2(raw, address, bytes)) }?;
            self.state.set(Some(required_state));
        }
        // SAFETY: the core has checked the operands, and the pointer mode suits the scalars.
        unsafe {
            match &call.op {
                Op::Gemm(gemm) => {
                    let scalars = gemm::needs_device_scalars(gemm)
                        .then(|| self.write_scalars(gemm, workspace.end() - SCALAR_BYTES as u64));
                    gemm::run(&*self.cublas, raw, gemm, call.dtype, call.math, scalars.transpose()?)
                }
                op => routines::run(&*self.cublas, raw, op, call.dtype),
            }
        }
    }

    /// Enqueues writes of α and β as f32, and returns their addresses.
    ///
    /// # Safety
    ///
    /// The [`SCALAR_BYTES`] at `slot` are this call's.
    unsafe fn write_scalars(&self, gemm: &Gemm, slot: u64) -> Result<[u64; 2]> {
        let driver = self.context.enter()?;
        let stream = self.stream.0.cast();
        let write = |address, value: f64| {
            // SAFETY: the caller guarantees the validity of the slot.
            unsafe { call!(driver, cuMemsetD32Async(address, (value as f32).to_bits(), 1, stream)) }
                .map(|()| address)
        };
        let alpha = write(slot, gemm.alpha)?;
        Ok([alpha, if gemm.beta == gemm.alpha { alpha } else { write(slot + 16, gemm.beta)? }])
    }

    /// # Safety
    ///
    /// As for [`Blas::run`].
    unsafe fn enqueue_and_restore(&self, call: &Call, workspace: Region) -> Result<()> {
        let (stream, modes) = self.get_stream_and_modes()?;
        self.state.set(None);
        self.set_stream(self.stream.0)?;
        // SAFETY: the caller's conditions are the same.
        let result = unsafe { self.enqueue(call, workspace) };
        result.and(self.set_stream(stream)).and(self.set_modes(modes))
    }
}

// SAFETY: with device results and a workspace given, cuBLAS only enqueues on the handle's stream.
unsafe impl Blas for CudaBlas {
    fn library(&self) -> &'static str {
        if self.last_ran_lt { "cuBLASLt" } else { "cuBLAS" }
    }

    unsafe fn plan(&mut self, call: &Call) -> Result<Plan> {
        let mut plan = Plan::new(self.workspace_bytes);
        match &call.op {
            Op::Gemm(gemm) if !gemm::is_supported(gemm, call.dtype) => {
                return Err(Error::unsupported(
                    "an i8 GEMM that is not aligned to 4 bytes in cuBLAS",
                ));
            }
            Op::Matmul(_) => {
                let _current = self.context.enter()?;
                let bytes = self.workspace_bytes - SCALAR_BYTES;
                // SAFETY: the context is current, and the handle is live.
                plan.algorithms =
                    unsafe { self.lt.list_algorithms(self.raw.0.cast(), call, bytes) };
            }
            _ => {}
        }
        Ok(plan)
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, _: &Origin<'_>) -> Result<()> {
        let _current = self.context.enter()?;
        let handle = self.raw.0.cast();
        let stream = self.stream.0.cast();
        let library_workspace = Region::new(workspace.address, self.workspace_bytes - SCALAR_BYTES);
        // SAFETY: the caller's conditions are the same. None of the handle's modes is read.
        let lt_result = unsafe { self.lt.run(handle, stream, call, library_workspace) };
        self.last_ran_lt = lt_result.map_err(|error| self.context.check_device_lost(error))?;
        if self.last_ran_lt {
            return Ok(());
        }
        // SAFETY: the caller's conditions are the same.
        let result = unsafe {
            match self.shared {
                true => self.enqueue_and_restore(call, workspace),
                false => self.enqueue(call, workspace),
            }
        };
        result.map_err(|error| self.context.check_device_lost(error))
    }

    fn raw(&mut self) -> Result<RawHandle> {
        if !self.shared {
            // Other code must find the defaults, and must not write to a workspace of ours.
            let _current = self.context.enter()?;
            self.state.set(None);
            self.set_stream(self.stream.0)?;
            self.set_modes(Modes::DEFAULT)?;
            self.shared = true;
        }
        Ok(self.raw.0.cast())
    }
}

impl Drop for CudaBlas {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: this is the handle's last use.
            self.context.release(|_| unsafe { self.cublas.cublasDestroy_v2(self.raw.0) });
        }
    }
}
