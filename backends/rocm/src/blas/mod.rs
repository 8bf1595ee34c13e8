//! BLAS over rocBLAS, with hipBLASLt for some GEMMs.

mod hipblaslt;
mod routines;
mod tensile;

use std::ptr;
use std::sync::Arc;

use corral_core::backend::blas::{Batch, Call, Gemm, Op, Plan, Scalar};
use corral_core::backend::{self, Origin, Region};
use corral_core::{Error, Math, RawHandle, Result};
use corral_dialect::amd::Family;

use self::hipblaslt::Hipblaslt;
use self::tensile::Forwarding;
use crate::hip::{Gpu, HandleCreation, Stream, pointer};
use crate::vendor::Handle;
use crate::vendor::rocblas::{
    self, _rocblas_handle, rocblas_atomics_mode, rocblas_math_mode, rocblas_pointer_mode,
};

/// rocBLAS's own default for this processor. A GEMM picks only among the kernels that fit in it.
fn default_workspace_bytes(family: Option<Family>) -> usize {
    if matches!(family, Some(Family::Cdna3 | Family::Cdna4)) { 128 << 20 } else { 32 << 20 }
}

/// rocBLAS, if it is installed and has kernels for this GPU.
pub(crate) fn load_library(gpu: &Gpu) -> Result<&'static dyn rocblas::Api> {
    let rocblas = gpu.libraries.rocblas()?;
    tensile::check(&gpu.libraries.environment, &rocblas.path, &gpu.target)?;
    Ok(&*rocblas.api)
}

pub(crate) struct Blas {
    gpu: Arc<Gpu>,
    api: &'static dyn rocblas::Api,
    raw: Handle<_rocblas_handle>,
    stream: Handle<rocblas::ihipStream_t>,
    /// Whether Corral created the handle. An adopted one keeps its own workspace, and gets its
    /// modes back after each call.
    owned: bool,
    forwarding: Forwarding,
    /// The modes and workspace last set on an owned handle.
    state: Option<(Modes, Region)>,
    /// A second handle, given to foreign code instead of the owned one, so that neither changes the
    /// other's workspace or modes.
    foreign_handle: Option<Box<Self>>,
    /// Opened for the first GEMM that selects it. `Some(None)` means that it is unavailable.
    hipblaslt: Option<Option<Hipblaslt>>,
    last_ran_hipblaslt: bool,
}

/// The settings of a handle. Defaults differ between releases, so all are set.
#[derive(Clone, Copy, PartialEq)]
struct Modes {
    pointer: rocblas_pointer_mode,
    atomics: rocblas_atomics_mode,
    math: rocblas_math_mode,
}

impl Modes {
    fn from_call(call: &Call) -> Self {
        // The wrong pointer mode makes rocBLAS synchronise, to return a result or to fetch a
        // scalar.
        let on_device = match call.op {
            Op::Axpy { alpha, .. }
            | Op::Scal { alpha, .. }
            | Op::Gemv { alpha, .. }
            | Op::Ger { alpha, .. } => matches!(alpha, Scalar::Device(_)),
            Op::Gemm(_) | Op::Syrk { .. } | Op::Trsm { .. } => false,
            _ => true,
        };
        Self {
            pointer: match on_device {
                true => rocblas_pointer_mode::rocblas_pointer_mode_device,
                false => rocblas_pointer_mode::rocblas_pointer_mode_host,
            },
            atomics: match call.math.deterministic {
                true => rocblas_atomics_mode::rocblas_atomics_not_allowed,
                false => rocblas_atomics_mode::rocblas_atomics_allowed,
            },
            math: match call.math.tf32 {
                true => rocblas_math_mode::rocblas_xf32_xdl_math_op,
                false => rocblas_math_mode::rocblas_default_math,
            },
        }
    }
}

impl Blas {
    /// # Safety
    ///
    /// `stream` outlives the result, and so does `adopt`, a `rocblas_handle` of the same device.
    pub(crate) unsafe fn new(stream: &Stream, adopt: Option<RawHandle>) -> Result<Self> {
        // SAFETY: passed on from the caller.
        let mut blas =
            unsafe { Self::create_on_stream(&stream.gpu, Handle(stream.raw.0.cast()), adopt) }?;
        if blas.owned {
            // Freeing the handle's default workspace synchronises the device, so do it now and not
            // during a later call.
            blas.set_workspace(Region::default())?;
            if hipblaslt::handles_gemms(&stream.gpu) {
                blas.hipblaslt()?;
            }
        }
        Ok(blas)
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    unsafe fn create_on_stream(
        gpu: &Arc<Gpu>,
        stream: Handle<rocblas::ihipStream_t>,
        adopt: Option<RawHandle>,
    ) -> Result<Self> {
        let api = load_library(gpu)?;
        let forwarding =
            Forwarding::detect(&gpu.libraries.environment, gpu.release, gpu.target.family());
        if forwarding == Forwarding::ByDefault {
            hipblaslt::claim_library(gpu);
        }
        gpu.bind()?;
        let mut raw = adopt.unwrap_or(ptr::null_mut()).cast();
        let owned = adopt.is_none();
        let creation = owned.then(|| gpu.begin_handle_creation("rocBLAS")).transpose()?;
        if owned {
            // SAFETY: it writes one handle, of the current device.
            unsafe { call!(api, rocblas_create_handle(&mut raw)) }?;
        }
        let blas = Self {
            gpu: gpu.clone(),
            api,
            raw: Handle(raw),
            stream,
            owned,
            forwarding,
            state: None,
            foreign_handle: None,
            hipblaslt: None,
            last_ran_hipblaslt: false,
        };
        creation.map_or(Ok(()), HandleCreation::finish)?;
        // SAFETY: the handle and the stream are live.
        unsafe { call!(api, rocblas_set_stream(raw, blas.stream.0)) }?;
        Ok(blas)
    }

    /// The first call allocates, so it must come before any capture.
    fn hipblaslt(&mut self) -> Result<Option<&mut Hipblaslt>> {
        if self.hipblaslt.is_none() {
            self.hipblaslt = Some(Hipblaslt::open(&self.gpu)?);
        }
        Ok(self.hipblaslt.as_mut().and_then(Option::as_mut))
    }

    /// With an empty region, rocBLAS allocates its own when it next needs one.
    fn set_workspace(&self, workspace: Region) -> Result<()> {
        let address = pointer(workspace.address);
        let bytes = workspace.len;
        // SAFETY: the handle is live, and only keeps the address.
        unsafe { call!(self.api, rocblas_set_workspace(self.raw.0, address, bytes)) }
    }

    fn set_modes(&self, modes: Modes) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe {
            call!(self.api, rocblas_set_pointer_mode(self.raw.0, modes.pointer))?;
            call!(self.api, rocblas_set_atomics_mode(self.raw.0, modes.atomics))?;
            call!(self.api, rocblas_set_math_mode(self.raw.0, modes.math))
        }
    }

    /// When rocBLAS forwards a GEMM to hipBLASLt, it reads a table of addresses on the host before
    /// the stream has written it, and does not pass on the atomics mode.
    fn check_gemm(&self, gemm: &Gemm, math: Math) -> Result<()> {
        let has_table = matches!(gemm.batch, Batch::Table(_));
        let is_supported = match self.forwarding {
            Forwarding::Never => true,
            Forwarding::Possible => !has_table,
            Forwarding::ByDefault => !has_table && !math.deterministic,
        };
        match is_supported {
            true => Ok(()),
            false => Err(Error::unsupported("this GEMM where rocBLAS forwards to hipBLASLt")),
        }
    }

    /// hipBLASLt's algorithms for a fused call.
    fn list_algorithms(&mut self, call: &Call, workspace_bytes: usize) -> Result<Vec<u64>> {
        let Some((problem, operands)) = hipblaslt::select(&self.gpu, call) else {
            return Ok(Vec::new());
        };
        self.gpu.bind()?;
        let plan = self
            .hipblaslt()?
            .and_then(|library| library.plan(&problem, &operands, workspace_bytes));
        Ok(plan.map(|plan| plan.get_algorithm_ids()).unwrap_or_default())
    }

    /// # Safety
    ///
    /// As for [`backend::Blas::plan`].
    unsafe fn query_workspace_bytes(&mut self, call: &Call) -> Result<usize> {
        self.gpu.bind()?;
        // A routine may read its scalars even during a size query, so the pointer mode must be
        // right.
        let workspace = self.state.map(|(_, workspace)| workspace).unwrap_or_default();
        self.set_state(Modes::from_call(call), workspace)?;
        let mut bytes = 0;
        // SAFETY: the handle is live. During a size query, a routine only computes its workspace
        // size.
        unsafe {
            call!(self.api, rocblas_start_device_memory_size_query(self.raw.0))?;
            let outcome = routines::run(self.api, self.raw.0, call);
            call!(self.api, rocblas_stop_device_memory_size_query(self.raw.0, &mut bytes))
                .and(outcome)?;
        }
        Ok(bytes)
    }

    /// Sets up an owned handle, unless it is set so already.
    fn set_state(&mut self, modes: Modes, workspace: Region) -> Result<()> {
        if self.state.take() != Some((modes, workspace)) {
            self.set_modes(modes)?;
            self.set_workspace(workspace)?;
        }
        self.state = Some((modes, workspace));
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`backend::Blas::run`].
    unsafe fn run_owned(&mut self, call: &Call, workspace: Region) -> Result<()> {
        let stream = self.stream.0.cast();
        if let Some(selection) = hipblaslt::select(&self.gpu, call)
            && let Some(hipblaslt) = self.hipblaslt()?
            // SAFETY: the caller's conditions are the same, and every GEMM has the usual workspace.
            && unsafe { hipblaslt.try_run(&selection, workspace, stream) }?
        {
            self.last_ran_hipblaslt = true;
            return Ok(());
        }
        self.last_ran_hipblaslt = false;
        self.set_state(Modes::from_call(call), workspace)?;
        // SAFETY: the handle is live and in the call's modes; the caller guarantees the validity of
        // the operands.
        unsafe { routines::run(self.api, self.raw.0, call) }
    }

    /// # Safety
    ///
    /// As for [`backend::Blas::run`].
    unsafe fn run_adopted(&mut self, call: &Call) -> Result<()> {
        let api = self.api;
        let raw = self.raw.0;
        let call_modes = Modes::from_call(call);
        let mut saved_modes = call_modes;
        let mut saved_stream = ptr::null_mut();
        // SAFETY: the handle is live, and each getter writes one value. It is on our stream and in
        // the call's modes for the routine, and the caller guarantees valid operands.
        unsafe {
            call!(api, rocblas_get_pointer_mode(raw, &mut saved_modes.pointer))?;
            call!(api, rocblas_get_atomics_mode(raw, &mut saved_modes.atomics))?;
            call!(api, rocblas_get_math_mode(raw, &mut saved_modes.math))?;
            call!(api, rocblas_get_stream(raw, &mut saved_stream))?;
            if saved_stream != self.stream.0 {
                call!(api, rocblas_set_stream(raw, self.stream.0))?;
            }
            let outcome = self.set_modes(call_modes).and_then(|()| routines::run(api, raw, call));
            outcome.and(self.set_modes(saved_modes))
        }
    }
}

// SAFETY: each call is one rocBLAS routine on this handle's stream, over the call's own operands.
unsafe impl backend::Blas for Blas {
    fn library(&self) -> &'static str {
        if self.last_ran_hipblaslt { "hipBLASLt" } else { "rocBLAS" }
    }

    unsafe fn plan(&mut self, call: &Call) -> Result<Plan> {
        let shared_bytes =
            if self.owned { default_workspace_bytes(self.gpu.target.family()) } else { 0 };
        let mut plan = Plan::new(shared_bytes);
        match &call.op {
            Op::Gemm(gemm) => self.check_gemm(gemm, call.math)?,
            _ if !self.owned => {}
            Op::Matmul(_) => plan.algorithms = self.list_algorithms(call, shared_bytes)?,
            _ => {
                // SAFETY: passed on from the caller.
                let bytes = unsafe { self.query_workspace_bytes(call) }?;
                plan.needs_own_workspace = bytes > shared_bytes;
                plan.workspace_bytes = bytes.max(shared_bytes);
            }
        }
        Ok(plan)
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, _: &Origin<'_>) -> Result<()> {
        let hip = self.gpu.bind()?;
        // SAFETY: passed on from the caller.
        let outcome = unsafe {
            if self.owned { self.run_owned(call, workspace) } else { self.run_adopted(call) }
        };
        outcome.map_err(|error| hip.check_device_lost(error))
    }

    fn raw(&mut self) -> Result<RawHandle> {
        self.gpu.bind()?;
        if self.owned && self.foreign_handle.is_none() {
            // SAFETY: the stream outlives this handle, and so the one that it keeps.
            let foreign_handle =
                unsafe { Self::create_on_stream(&self.gpu, Handle(self.stream.0), None) }?;
            self.foreign_handle = Some(Box::new(foreign_handle));
        }
        Ok(self.foreign_handle.as_deref().unwrap_or(self).raw.0.cast())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        if !self.owned || !self.gpu.can_destroy_handles() {
            return;
        }
        if let Some(hipblaslt) = self.hipblaslt.take().flatten() {
            // SAFETY: the handle is idle, and the device is not lost.
            unsafe { hipblaslt.destroy() };
        }
        // `rocblas_destroy_handle` aborts if freeing the handle's workspace fails. So the handle first
        // gets a dummy workspace that it will not free, through a call that returns an error instead.
        let dummy_workspace = Region::new(256, 256);
        if self.set_workspace(dummy_workspace).is_ok() {
            // SAFETY: the handle is live and idle, and is not used again.
            unsafe { self.api.rocblas_destroy_handle(self.raw.0) };
        }
    }
}
