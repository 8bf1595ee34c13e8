//! Loaded images and their kernels.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use corral_core::backend::{Function, FunctionInfo, Module, Region};
use corral_core::{Param, Result, Signature};

use crate::context::{Context, ContextGuard};
use crate::error::{call, error};
use crate::image::Image;
use crate::sys::driver::*;
use crate::sys::{Handle, text_until_nul};

pub struct CudaModule {
    context: Arc<Context>,
    raw: Handle<CUmod_st>,
    kernels: Vec<Signature>,
    writable_variables: Option<Vec<String>>,
}

impl CudaModule {
    pub fn load(context: &Arc<Context>, bytes: &[u8]) -> Result<Self> {
        let image = Image::parse(bytes)?;
        let words = aligned_and_terminated(image.code);
        let mut log = vec![0u8; 16 << 10];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        let options = options.as_mut_ptr();
        let values = values.as_mut_ptr();
        let driver = context.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the driver is given no length, but every offset in the image lies within it.
        unsafe {
            call!(driver, cuModuleLoadDataEx(&mut raw, words.as_ptr().cast(), 2, options, values))
        }
        .map_err(|error| {
            let built = &image.architecture;
            let device = &context.info.architecture;
            let attempt = format!("loading an image for {built} on {device}");
            match text_until_nul(&log) {
                log if log.is_empty() => error.context(attempt),
                log => error.context(format_args!("{attempt}:\n{log}")),
            }
        })?;
        let Image { kernels, writable_variables, .. } = image;
        Ok(Self { context: context.clone(), raw: Handle(raw), kernels, writable_variables })
    }
}

fn aligned_and_terminated(bytes: &[u8]) -> Vec<u64> {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().copied().chain([last]).map(u64::from_ne_bytes).collect()
}

/// The parameters' offsets and sizes from the driver, with their kinds from `parsed`, which the
/// image gave.
///
/// # Safety
///
/// The function is live.
unsafe fn query_params(
    driver: &ContextGuard<'_>,
    function: CUfunction,
    parsed: &[Param],
) -> Result<Vec<Param>> {
    let param = |(index, parsed): (usize, &Param)| {
        let mut offset = 0;
        let mut size = 0;
        // SAFETY: the function is live, and it writes two sizes.
        unsafe { call!(driver, cuFuncGetParamInfo(function, index, &mut offset, &mut size)) }?;
        Ok(Param::new(offset, size, parsed.kind))
    };
    // The number of parameters comes from the image. Querying until the driver fails would be
    // reported as an error by compute-sanitizer.
    parsed.iter().enumerate().map(param).collect()
}

// SAFETY: loading runs nothing, and functions are looked up in this module's own context.
unsafe impl Module for CudaModule {
    fn kernel_names(&self) -> Vec<String> {
        self.kernels.iter().map(|kernel| kernel.name.clone()).collect()
    }

    unsafe fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == name);
        let (Some(kernel), Ok(symbol)) = (kernel, CString::new(name)) else {
            return Err(error!(NotFound, "the module has no kernel named {name:?}"));
        };
        let driver = self.context.enter()?;
        let mut raw = ptr::null_mut();
        let mut threads = 0;
        let mut shared = 0;
        let limit = self.context.info.limits.shared_bytes_opt_in as i32;
        // SAFETY: the module is live, and each call writes at most one value.
        let params = unsafe {
            call!(driver, cuModuleGetFunction(&mut raw, self.raw.0, symbol.as_ptr()))?;
            let get = |value, name| call!(driver, cuFuncGetAttribute(value, name, raw));
            get(&raw mut threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
            get(&raw mut shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            let opt_in = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(driver, cuFuncSetAttribute(raw, opt_in, limit - shared))?;
            query_params(&driver, raw, &kernel.params)?
        };
        let mut info = FunctionInfo::default();
        info.signature = Signature::new(name, params);
        info.max_threads = threads as u32;
        info.static_shared_bytes = shared as usize;
        Ok(Box::new(CudaFunction { context: self.context.clone(), raw: Handle(raw), info }))
    }

    fn list_writable_variables(&self) -> Option<Vec<String>> {
        self.writable_variables.clone()
    }

    fn variable(&self, symbol: &str) -> Result<Region> {
        let name = CString::new(symbol)
            .map_err(|_| error!(NotFound, "no variable is named {symbol:?}"))?;
        let driver = self.context.enter()?;
        let mut address = 0;
        let mut bytes = 0;
        // SAFETY: the module is live, and it writes two values.
        unsafe {
            call!(driver, cuModuleGetGlobal_v2(&mut address, &mut bytes, self.raw.0, name.as_ptr()))
        }?;
        Ok(Region::new(address, bytes))
    }
}

impl Drop for CudaModule {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use, and none of its kernels is queued.
        self.context.release(|driver| unsafe { driver.cuModuleUnload(self.raw.0) });
    }
}

pub struct CudaFunction {
    context: Arc<Context>,
    raw: Handle<CUfunc_st>,
    info: FunctionInfo,
}

impl CudaFunction {
    pub fn raw(&self) -> CUfunction {
        self.raw.0
    }

    /// A pointer to each argument in a packed block.
    pub fn argument_pointers(&self, block: &[u8]) -> Vec<*mut c_void> {
        let params = self.info.signature.params.iter();
        params.map(|param| block.as_ptr().wrapping_add(param.offset).cast_mut().cast()).collect()
    }
}

// SAFETY: the offsets and sizes are the driver's own.
unsafe impl Function for CudaFunction {
    fn info(&self) -> FunctionInfo {
        self.info.clone()
    }

    fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        let driver = self.context.enter()?;
        let mut blocks = 0;
        let threads = i32::try_from(threads).unwrap_or(i32::MAX);
        // SAFETY: the module outlives this, and it writes one integer.
        unsafe {
            call!(
                driver,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    self.raw.0,
                    threads,
                    shared_bytes
                )
            )
        }?;
        Ok(blocks as u32)
    }
}
