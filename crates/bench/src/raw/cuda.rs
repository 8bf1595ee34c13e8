//! The CUDA driver and cuBLAS, through cudarc's raw layer.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::cublas::sys as blas;
use cudarc::driver::sys::*;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use super::{Handle, Launch, RawDriver, WrapperTimer};
use crate::measure::time;

pub struct Cuda(Arc<CudaContext>);

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: Corral has loaded the same library already.
        ensure!(unsafe { is_culib_present() }, "cudarc cannot find the CUDA driver");
        Ok(Self(CudaContext::new(ordinal)?))
    }
}

/// The handle that `create` writes.
fn create_handle<T>(create: impl FnOnce(*mut *mut T) -> CUresult) -> Result<Handle> {
    let mut handle = ptr::null_mut();
    create(&mut handle).result()?;
    Ok(Handle(handle.cast()))
}

impl RawDriver for Cuda {
    fn enter(&self) -> Result<()> {
        Ok(self.0.bind_to_thread()?)
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        Ok(unsafe { cuStreamSynchronize(stream.0.cast()) }.result()?)
    }

    fn event(&self) -> Result<Handle> {
        // SAFETY: it writes one handle.
        create_handle(|event| unsafe {
            cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)
        })
    }

    fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        Ok(unsafe { cuEventRecord(event.0.cast(), stream.0.cast()) }.result()?)
    }

    fn wait(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        Ok(unsafe { cuStreamWaitEvent(stream.0.cast(), event.0.cast(), 0) }.result()?)
    }

    fn disable_pool_release(&self) -> Result<()> {
        let mut pool = ptr::null_mut();
        let mut threshold_bytes = u64::MAX;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the first writes one handle, and the second reads one integer.
        unsafe {
            cuDeviceGetDefaultMemPool(&mut pool, self.0.cu_device()).result()?;
            Ok(cuMemPoolSetAttribute(pool, threshold, (&raw mut threshold_bytes).cast())
                .result()?)
        }
    }

    fn allocate_and_free(&self, bytes: usize, stream: Handle) -> Result<()> {
        let mut address = 0;
        // SAFETY: nothing uses the memory.
        unsafe {
            cuMemAllocAsync(&mut address, bytes, stream.0.cast()).result()?;
            Ok(cuMemFreeAsync(address, stream.0.cast()).result()?)
        }
    }

    fn kernel(&self, image: &[u8], name: &str) -> Result<Handle> {
        let image = [image, &[0]].concat();
        let name = CString::new(name)?;
        // SAFETY: the compiler made the image, and the NUL ends it if it is PTX.
        unsafe {
            let module = create_handle(|module| cuModuleLoadData(module, image.as_ptr().cast()))?;
            create_handle(|function| cuModuleGetFunction(function, module.0.cast(), name.as_ptr()))
        }
    }

    unsafe fn launch(&self, launch: &Launch, stream: Handle) -> Result<()> {
        let Launch { kernel, blocks, threads, .. } = *launch;
        let mut args = launch.get_argument_pointers();
        let kernel = kernel.0.cast();
        let stream = stream.0.cast();
        let args = args.as_mut_ptr();
        // SAFETY: the caller guarantees that the addresses are valid.
        let status = unsafe {
            cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, args, ptr::null_mut())
        };
        Ok(status.result()?)
    }

    unsafe fn upload(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller guarantees that the addresses are valid.
        Ok(unsafe { cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream.0.cast()) }.result()?)
    }

    unsafe fn download(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller guarantees that the addresses are valid.
        Ok(unsafe { cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream.0.cast()) }.result()?)
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller guarantees that the addresses are valid.
        Ok(unsafe { cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0.cast()) }.result()?)
    }

    fn capture(&self, stream: Handle, record: &mut dyn FnMut() -> Result<()>) -> Result<Handle> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: handles are never destroyed, and nothing runs.
        unsafe {
            cuStreamBeginCapture_v2(stream.0.cast(), mode).result()?;
            record()?;
            let graph = create_handle(|graph| cuStreamEndCapture(stream.0.cast(), graph))?;
            create_handle(|executable| cuGraphInstantiateWithFlags(executable, graph.0.cast(), 0))
        }
    }

    unsafe fn replay(&self, graph: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the caller guarantees that the graph's addresses are valid.
        Ok(unsafe { cuGraphLaunch(graph.0.cast(), stream.0.cast()) }.result()?)
    }

    fn blas(&self, stream: Handle) -> Result<Handle> {
        let mut handle = ptr::null_mut();
        // SAFETY: the library is looked for first, and handles are never destroyed.
        unsafe {
            ensure!(blas::is_culib_present(), "cudarc cannot find cuBLAS");
            blas::cublasCreate_v2(&mut handle).result()?;
            blas::cublasSetStream_v2(handle, stream.0.cast()).result()?;
        }
        Ok(Handle(handle.cast()))
    }

    unsafe fn gemm(&self, handle: Handle, n: usize, [a, b, c]: [u64; 3]) -> Result<()> {
        let n = n as i32;
        let no_transpose = blas::cublasOperation_t::CUBLAS_OP_N;
        let bf16 = blas::cudaDataType::CUDA_R_16BF;
        let [one, zero] = [&1f32, &0f32].map(|factor| ptr::from_ref(factor).cast());
        let compute = blas::cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let algorithm = blas::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
        let handle = handle.0.cast();
        let a = a as _;
        let b = b as _;
        let c = c as _;
        // SAFETY: the caller guarantees that the addresses are valid.
        let status = unsafe {
            blas::cublasGemmEx(
                handle,
                no_transpose,
                no_transpose,
                n,
                n,
                n,
                one,
                a,
                bf16,
                n,
                b,
                bf16,
                n,
                zero,
                c,
                bf16,
                n,
                compute,
                algorithm,
            )
        };
        Ok(status.result()?)
    }

    fn wrapper_timer(&self, image: &[u8]) -> Result<Option<(&'static str, WrapperTimer)>> {
        let add = self.0.load_module(Ptx::from_binary(image.to_vec()))?.load_function("add")?;
        let stream = self.0.new_stream()?;
        let zeros = || stream.alloc_zeros::<f32>(64);
        let mut c = zeros()?;
        let a = zeros()?;
        let b = zeros()?;
        let shape =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
        let wrapper_timer = move |calls| {
            // SAFETY: `add` touches 64 elements of each.
            let launch = || unsafe {
                stream.launch_builder(&add).arg(&mut c).arg(&a).arg(&b).arg(&64u64).launch(shape)
            };
            let launch_ns = time(calls, launch)?;
            stream.synchronize()?;
            Ok(launch_ns)
        };
        Ok(Some(("cudarc", Box::new(wrapper_timer))))
    }
}
