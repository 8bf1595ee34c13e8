//! HIP and rocBLAS, from the same files that Corral has loaded.

use std::ffi::{CString, c_int, c_void};
use std::ptr;

use anyhow::{Context, Result, ensure};
use corral_gpu::LibraryInfo;
use corral_rocm_sys::hip::{self, hipError_t, hipMemcpyKind, hipStreamCaptureMode};
use corral_vendor::loader::Library;
use rocblas_sys::{rocblas_datatype, rocblas_gemm_algo, rocblas_operation};

use super::{Handle, Launch, RawDriver};

/// Calls a function of a table, and fails unless its status is zero.
macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let name = stringify!($name);
        let status = $table.$name.with_context(|| format!("there is no {name}"))?($($argument),*).0;
        ensure!(status == 0, "{name} failed with status {status}");
    }};
}

/// HIP's own memory pool. Corral never uses it, so its bindings leave these out.
#[allow(non_snake_case, reason = "these are AMD's functions")]
struct Pool {
    hipDeviceGetDefaultMemPool: Option<unsafe extern "C" fn(*mut Opaque, c_int) -> hipError_t>,
    hipMemPoolSetAttribute: Option<unsafe extern "C" fn(Opaque, c_int, *mut u64) -> hipError_t>,
    hipMallocAsync: Option<unsafe extern "C" fn(*mut Opaque, usize, Opaque) -> hipError_t>,
    hipFreeAsync: Option<unsafe extern "C" fn(Opaque, Opaque) -> hipError_t>,
}

type Opaque = *mut c_void;

/// `hipMemPoolAttrReleaseThreshold`
const RELEASE_THRESHOLD: c_int = 4;

pub struct Hip {
    ordinal: c_int,
    hip: hip::Functions,
    pool: Pool,
    rocblas: Option<rocblas_sys::Functions>,
}

fn reopen(loaded: &[LibraryInfo], name: &str) -> Result<Library> {
    let library = loaded.iter().find(|library| library.name == name);
    let path = &library.with_context(|| format!("Corral has not found {name}"))?.path;
    Library::open(path).map_err(anyhow::Error::msg)
}

/// # Safety
///
/// `F` is the function pointer type of the symbol.
unsafe fn load_function<F>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: an optional function pointer is represented as its address, with null for `None`.
    unsafe { std::mem::transmute_copy(&library.symbol(name)) }
}

impl Hip {
    pub fn open(ordinal: usize) -> Result<Self> {
        let loaded = corral_gpu::rocm::backend().probe().libraries;
        let hip = reopen(&loaded, "HIP")?;
        let rocblas = reopen(&loaded, "rocBLAS");
        // SAFETY: these are the libraries that the tables and `Pool` describe.
        Ok(unsafe {
            Self {
                ordinal: ordinal.try_into()?,
                hip: hip::Functions::load(|name| hip.symbol(name)),
                pool: Pool {
                    hipDeviceGetDefaultMemPool: load_function(&hip, "hipDeviceGetDefaultMemPool"),
                    hipMemPoolSetAttribute: load_function(&hip, "hipMemPoolSetAttribute"),
                    hipMallocAsync: load_function(&hip, "hipMallocAsync"),
                    hipFreeAsync: load_function(&hip, "hipFreeAsync"),
                },
                rocblas: rocblas
                    .ok()
                    .map(|library| rocblas_sys::Functions::load(|name| library.symbol(name))),
            }
        })
    }

    fn event_with(&self, flags: u32) -> Result<Handle> {
        let mut event = ptr::null_mut();
        let flags = flags | hip::hipEventDisableTiming;
        // SAFETY: it writes one handle.
        unsafe { call!(self.hip, hipEventCreateWithFlags(&mut event, flags)) };
        Ok(Handle(event.cast()))
    }

    fn rocblas(&self) -> Result<&rocblas_sys::Functions> {
        self.rocblas.as_ref().context("rocBLAS is not installed")
    }

    /// # Safety
    ///
    /// As for the copies of [`RawDriver`].
    unsafe fn memcpy(
        &self,
        addresses: [u64; 2],
        bytes: usize,
        kind: hipMemcpyKind,
        stream: Handle,
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the addresses are valid.
        unsafe {
            call!(
                self.hip,
                hipMemcpyAsync(addresses[1] as _, addresses[0] as _, bytes, kind, stream.0.cast())
            )
        };
        Ok(())
    }
}

impl RawDriver for Hip {
    fn enter(&self) -> Result<()> {
        // SAFETY: it takes any number.
        unsafe { call!(self.hip, hipSetDevice(self.ordinal)) };
        Ok(())
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        unsafe { call!(self.hip, hipStreamSynchronize(stream.0.cast())) };
        Ok(())
    }

    fn event(&self) -> Result<Handle> {
        self.event_with(0)
    }

    fn unfenced_event(&self) -> Result<Option<Handle>> {
        self.event_with(hip::hipEventDisableSystemFence).map(Some)
    }

    fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        unsafe { call!(self.hip, hipEventRecord(event.0.cast(), stream.0.cast())) };
        Ok(())
    }

    fn wait(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: handles are never destroyed.
        unsafe { call!(self.hip, hipStreamWaitEvent(stream.0.cast(), event.0.cast(), 0)) };
        Ok(())
    }

    fn disable_pool_release(&self) -> Result<()> {
        let mut pool = ptr::null_mut();
        let mut threshold_bytes = u64::MAX;
        // SAFETY: the first writes one handle, and the second reads one integer.
        unsafe {
            call!(self.pool, hipDeviceGetDefaultMemPool(&mut pool, self.ordinal));
            call!(self.pool, hipMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &mut threshold_bytes));
        }
        Ok(())
    }

    fn allocate_and_free(&self, bytes: usize, stream: Handle) -> Result<()> {
        let mut address = ptr::null_mut();
        // SAFETY: nothing uses the memory.
        unsafe {
            call!(self.pool, hipMallocAsync(&mut address, bytes, stream.0));
            call!(self.pool, hipFreeAsync(address, stream.0));
        }
        Ok(())
    }

    fn kernel(&self, image: &[u8], name: &str) -> Result<Handle> {
        // HIP reads the image for as long as the module lives.
        let image = image.to_vec().leak();
        let name = CString::new(name)?;
        let mut module = ptr::null_mut();
        let mut kernel = ptr::null_mut();
        // SAFETY: the compiler made the image, and each call writes one handle.
        unsafe {
            call!(self.hip, hipModuleLoadData(&mut module, image.as_ptr().cast()));
            call!(self.hip, hipModuleGetFunction(&mut kernel, module, name.as_ptr()));
        }
        Ok(Handle(kernel.cast()))
    }

    unsafe fn launch(&self, launch: &Launch, stream: Handle) -> Result<()> {
        let Launch { kernel, blocks, threads, .. } = *launch;
        let mut args = launch.get_argument_pointers();
        let kernel = kernel.0.cast();
        let raw_stream = stream.0.cast();
        let args = args.as_mut_ptr();
        // SAFETY: the caller guarantees that the addresses are valid.
        unsafe {
            call!(
                self.hip,
                hipModuleLaunchKernel(
                    kernel,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    raw_stream,
                    args,
                    ptr::null_mut()
                )
            );
        }
        Ok(())
    }

    unsafe fn upload(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.memcpy([from, to], bytes, hipMemcpyKind::hipMemcpyHostToDevice, stream) }
    }

    unsafe fn download(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.memcpy([from, to], bytes, hipMemcpyKind::hipMemcpyDeviceToHost, stream) }
    }

    unsafe fn copy(&self, from: u64, to: u64, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.memcpy([from, to], bytes, hipMemcpyKind::hipMemcpyDeviceToDevice, stream) }
    }

    fn capture(&self, stream: Handle, record: &mut dyn FnMut() -> Result<()>) -> Result<Handle> {
        let mode = hipStreamCaptureMode::hipStreamCaptureModeRelaxed;
        let mut graph = ptr::null_mut();
        let mut executable = ptr::null_mut();
        // SAFETY: handles are never destroyed, and nothing runs.
        unsafe {
            call!(self.hip, hipGraphCreate(&mut graph, 0));
            let stream = stream.0.cast();
            let no_nodes = ptr::null();
            let no_edges = ptr::null();
            call!(
                self.hip,
                hipStreamBeginCaptureToGraph(stream, graph, no_nodes, no_edges, 0, mode)
            );
            record()?;
            call!(self.hip, hipStreamEndCapture(stream, &mut graph));
            call!(self.hip, hipGraphInstantiateWithFlags(&mut executable, graph, 0));
        }
        Ok(Handle(executable.cast()))
    }

    unsafe fn replay(&self, graph: Handle, stream: Handle) -> Result<()> {
        // SAFETY: the caller guarantees that the graph's addresses are valid.
        unsafe { call!(self.hip, hipGraphLaunch(graph.0.cast(), stream.0.cast())) };
        Ok(())
    }

    fn blas(&self, stream: Handle) -> Result<Handle> {
        let rocblas = self.rocblas()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the first writes one handle, and handles are never destroyed.
        unsafe {
            call!(rocblas, rocblas_create_handle(&mut handle));
            call!(rocblas, rocblas_set_stream(handle, stream.0.cast()));
        }
        Ok(Handle(handle.cast()))
    }

    unsafe fn gemm(&self, blas: Handle, n: usize, abc: [u64; 3]) -> Result<()> {
        let n = n as i32;
        let no_transpose = rocblas_operation::rocblas_operation_none;
        let bf16 = rocblas_datatype::rocblas_datatype_bf16_r;
        let compute_type = rocblas_datatype::rocblas_datatype_f32_r;
        let algorithm = rocblas_gemm_algo::rocblas_gemm_algo_standard;
        let [one, zero] = [&1f32, &0f32].map(|factor| ptr::from_ref(factor).cast());
        let [a, b, c] = abc.map(|address| address as Opaque);
        // SAFETY: the caller guarantees that the addresses are valid.
        unsafe {
            call! { self.rocblas()?, rocblas_gemm_ex(
                blas.0.cast(), no_transpose, no_transpose, n, n, n, one, a, bf16, n, b, bf16, n, zero, c, bf16, n,
                c, bf16, n, compute_type, algorithm, 0, 0,
            ) }
        }
        Ok(())
    }
}
