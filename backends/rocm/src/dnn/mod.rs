//! Convolution and batch norm over MIOpen. [`corral_vendor::dnn`] chooses what MIOpen runs.

mod batch_norm;
mod convolution;
mod descriptors;
mod solutions;

use std::ptr;
use std::sync::Arc;

use corral_core::backend::dnn::{Call, Op, Plan, Reference};
use corral_core::backend::{self, Origin, Region};
use corral_core::{DType, Error, ErrorKind, Layout, Memory, RawHandle, Result};
use corral_vendor::dnn::{self, Library};
use hashlink::LruCache;

use crate::hip::{Buffer, Gpu, HandleCreation, Stream, pointer};
use crate::vendor::Handle;
use crate::vendor::hip::{hipMemcpyKind, ihipStream_t};
use crate::vendor::miopen::{self, miopenHandle};

/// How many solutions a handle remembers having compiled.
const MAX_COMPILED_SOLUTIONS: usize = 4096;

/// α and β in y ← α·f(x) + β·y. MIOpen supports only 1 and 0, and reads them as f32 for every
/// tensor type.
static SCALARS: [f32; 2] = [1.0, 0.0];

fn get_alpha_pointer() -> *mut std::ffi::c_void {
    ptr::from_ref(&SCALARS[0]).cast_mut().cast()
}

fn get_beta_pointer() -> *mut std::ffi::c_void {
    ptr::from_ref(&SCALARS[1]).cast_mut().cast()
}

/// MIOpen, if it is installed and rocBLAS is usable. MIOpen calls rocBLAS, which aborts if it has
/// no kernels for the GPU.
pub(crate) fn load_library(gpu: &Gpu) -> Result<&'static dyn miopen::Api> {
    let miopen = gpu.libraries.miopen()?;
    crate::blas::load_library(gpu)?;
    Ok(&*miopen.api)
}

/// Fails with `Unsupported` for what does not go to MIOpen. It links to hipRTC, so the portable
/// kernels are always available for the rest.
fn check_support(op: &Op) -> Result<()> {
    let missing = match op {
        // Planning finds out whether MIOpen lists a solution.
        Op::Convolution { bias: None, residual: None, activation: None, .. }
        | Op::ConvolutionBackwardData { .. }
        | Op::ConvolutionBackwardWeights { .. } => return Ok(()),
        Op::Convolution { .. } => "a convolution with an epilogue",
        // Which other types and layouts it takes differs from release to release.
        Op::BatchNorm { x, .. }
        | Op::BatchNormTraining { x, .. }
        | Op::BatchNormBackward { x, .. } => {
            if x.dtype == DType::F32 && x.layout == Layout::Nchw {
                return Ok(());
            }
            "a batch norm that is not NCHW in f32"
        }
        _ => "this operation",
    };
    Err(Error::unsupported(format_args!("{missing} in MIOpen")))
}

pub(crate) struct Dnn {
    gpu: Arc<Gpu>,
    api: &'static dyn miopen::Api,
    raw: Handle<miopenHandle>,
    stream: Handle<ihipStream_t>,
    owned: bool,
    /// Whether foreign code has the handle too, and may have moved it to another stream.
    shared: bool,
    /// MIOpen keeps compiled solutions in the handle.
    compiled: LruCache<(convolution::Problem, u64), ()>,
}

impl Dnn {
    /// # Safety
    ///
    /// `stream` outlives the result, and so does `adopt`, a `miopenHandle_t` of the same device.
    pub(crate) unsafe fn new(stream: &Stream, adopt: Option<RawHandle>) -> Result<Self> {
        let gpu = stream.gpu.clone();
        let api = load_library(&stream.gpu)?;
        gpu.bind()?;
        let mut raw = adopt.unwrap_or(ptr::null_mut()).cast();
        let owned = adopt.is_none();
        let creation = owned.then(|| stream.gpu.begin_handle_creation("MIOpen")).transpose()?;
        if owned {
            // SAFETY: it writes one handle, of the current device, that borrows the stream.
            unsafe { call!(api, miopenCreateWithStream(&mut raw, stream.raw.0)) }
                .map_err(|error| add_error_advice(&gpu, error))?;
        }
        let dnn = Self {
            gpu,
            api,
            raw: Handle(raw),
            stream: Handle(stream.raw.0),
            owned,
            shared: !owned,
            compiled: LruCache::new(MAX_COMPILED_SOLUTIONS),
        };
        creation.map_or(Ok(()), HandleCreation::finish).map(|()| dnn)
    }

    fn bind(&self) -> Result<()> {
        self.gpu.bind()?;
        if self.shared {
            let mut current = ptr::null_mut();
            // SAFETY: the handle and our stream are live, and the getter writes one value.
            unsafe {
                call!(self.api, miopenGetStream(self.raw.0, &mut current))?;
                if current != self.stream.0 {
                    call!(self.api, miopenSetStream(self.raw.0, self.stream.0))?;
                }
            }
        }
        Ok(())
    }
}

/// A convolution's algorithms are MIOpen's solutions. A batch norm has one, numbered zero.
impl Library for Dnn {
    fn list_algorithms(&mut self, call: &Call) -> Result<Vec<u64>> {
        check_support(&call.op)?;
        match convolution::Problem::from_call(call) {
            Some((problem, _)) => self.list_solutions(call, &problem),
            None => Ok(vec![0]),
        }
        .map_err(|error| add_error_advice(&self.gpu, error))
    }

    fn prepare(&mut self, call: &Call, algorithm: u64, reference: &dyn Reference) -> Result<usize> {
        let bytes = if let Some((problem, _)) = convolution::Problem::from_call(call) {
            self.reject_if_transposing_is_faster(call, algorithm, reference)?;
            self.compile(&problem, algorithm)
                .and_then(|()| self.convolution_workspace(&problem, algorithm))
        } else {
            Ok(0)
        };
        bytes.map_err(|error| add_error_advice(&self.gpu, error))
    }

    unsafe fn enqueue(&mut self, call: &Call, algorithm: u64, workspace: Region) -> Result<()> {
        // SAFETY: the caller guarantees the validity of the operands and the workspace.
        let outcome = unsafe {
            if let Some((problem, operands)) = convolution::Problem::from_call(call) {
                self.convolve(&problem, algorithm, operands, workspace)
            } else {
                self.batch_norm(&call.op)
            }
        };
        outcome.map_err(|error| add_error_advice(&self.gpu, error))
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn backend::Buffer>> {
        Ok(Box::new(Buffer::allocate(&self.gpu, bytes, Memory::Device)?))
    }

    unsafe fn fill(&self, region: Region, byte: u8) -> Result<()> {
        let hip = self.gpu.hip();
        let destination = pointer(region.address);
        // SAFETY: the caller guarantees the validity of the region.
        unsafe { call!(hip, hipMemsetD8Async(destination, byte, region.len, self.stream.0)) }
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream outlives this handle.
        unsafe { call!(self.gpu.hip(), hipStreamSynchronize(self.stream.0)) }
    }

    unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let hip = self.gpu.hip();
        let destination = bytes.as_mut_ptr().cast();
        let stream = self.stream.0;
        let kind = hipMemcpyKind::hipMemcpyDeviceToHost;
        // SAFETY: the caller guarantees the validity of the source, and a copy to pageable memory
        // is complete when the call returns.
        unsafe {
            call!(hip, hipMemcpyAsync(destination, pointer(address), bytes.len(), kind, stream))
        }?;
        self.synchronize()
    }
}

// SAFETY: each call enqueues MIOpen's routine on this handle's stream, over packed descriptors of
// the call's own operands and workspace.
unsafe impl backend::Dnn for Dnn {
    fn library(&self) -> &'static str {
        "MIOpen"
    }

    unsafe fn plan(&mut self, call: &Call, reference: &dyn Reference) -> Result<Plan> {
        self.bind()?;
        dnn::search_plan(self, call, reference)
    }

    unsafe fn prepare(&mut self, call: &Call) -> Result<()> {
        let Some((problem, _)) = convolution::Problem::from_call(call) else { return Ok(()) };
        self.bind()?;
        self.compile(&problem, call.plan.algorithm)
            .map_err(|error| add_error_advice(&self.gpu, error))
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, _: &Origin<'_>) -> Result<()> {
        self.bind()?;
        // SAFETY: the caller guarantees the validity of the operands and the workspace.
        unsafe { dnn::run(self, call, workspace) }
    }

    fn raw(&mut self) -> Result<RawHandle> {
        self.bind()?;
        self.shared = true;
        Ok(self.raw.0.cast())
    }
}

impl Drop for Dnn {
    fn drop(&mut self) {
        if self.owned && self.gpu.can_destroy_handles() {
            // SAFETY: the handle is live and idle, and is not used again.
            unsafe { self.api.miopenDestroy(self.raw.0) };
        }
    }
}

/// MIOpen returns the same status whether its databases or its compiler failed, so this adds advice
/// for both. See <https://github.com/ROCm/MIOpen/issues/1878>.
fn add_error_advice(gpu: &Gpu, error: Error) -> Error {
    if error.kind() != ErrorKind::Driver || error.vendor().is_none_or(|v| v.call.starts_with("hip"))
    {
        return error;
    }
    let error = gpu.hip().check_device_lost(error);
    if error.kind() == ErrorKind::DeviceLost {
        return error;
    }
    let environment = &gpu.libraries.environment;
    let home = ["HOME", "USERPROFILE"].into_iter().find_map(|name| environment.path(name));
    let home = home.unwrap_or_else(|| "~".into());
    let [database, cache] = crate::install::SYSTEM.get_message_text().miopen_directories;
    let directory = |variable, default| {
        let path = environment.path(variable).unwrap_or_else(|| home.join(default));
        format!("{} ({variable})", path.display())
    };
    error.context(format_args!(
        "MIOpen failed, as it does when {} or {} is not writable, is damaged or is shared between \
         machines; those variables move them. It also fails so when it cannot compile a kernel, and \
         then says why on standard error",
        directory("MIOPEN_USER_DB_PATH", database),
        directory("MIOPEN_CUSTOM_CACHE_DIR", cache),
    ))
}
