//! Modules and their kernels.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use corral_gpu::{Device, Error, Grid, Kernel, Module, Source};
use parking_lot::RwLock;

use super::sys::CUfunction_attribute_enum;
use super::{CudaContext, CudaStream, CudaView, CudaViewMut, DriverError};
use crate::addresses::Allocation;
use crate::error::{convert_size, make_invalid_error, make_unsupported_error};
use crate::nvrtc::{Code, Ptx};

/// A device's kernels that were compiled one at a time, by file and name.
#[derive(Default)]
struct Kernels(RwLock<HashMap<(&'static str, String), Kernel>>);

/// One kernel of one of candle's files, which is compiled alone when it is first needed.
pub(crate) fn get_or_compile_kernel(
    device: &Device,
    file: &'static str,
    name: &str,
    source: impl FnOnce() -> Result<Source, Error>,
) -> Result<Kernel, Error> {
    let kernels = device.state(|| Ok(Kernels::default()))?;
    let key = (file, name.to_owned());
    if let Some(known) = kernels.0.read().get(&key) {
        return Ok(known.clone());
    }
    let kernel = compile_single_kernel(device, source()?, name)?;
    Ok(kernels.0.write().entry(key).or_insert(kernel).clone())
}

fn compile_single_kernel(device: &Device, source: Source, name: &str) -> Result<Kernel, Error> {
    let module = device.compile(source.with_kernel(name))?;
    // The symbol may format the template arguments differently, but the module has only one kernel.
    match module.kernel_names() {
        [only] => module.kernel(only),
        _ => module.kernel(name),
    }
}

#[derive(Debug)]
enum Contents {
    Loaded(Module),
    /// Source whose kernels are compiled one at a time, since a program needs few of candle's 755.
    Independent(Source),
}

/// Kernels on a device.
#[derive(Debug)]
pub struct CudaModule {
    context: Arc<CudaContext>,
    contents: Contents,
    kernels: RwLock<HashMap<String, Kernel>>,
    /// Its variables that have been asked for, which views borrow from.
    variables: Variables,
}

/// A list that only grows, so that its items can be lent out.
#[derive(Debug, Default)]
struct Variables(OnceLock<Box<(Allocation, Variables)>>);

/// A kernel. It keeps its module loaded.
#[derive(Clone, Debug)]
pub struct CudaFunction(pub(super) Kernel);

impl CudaContext {
    /// Compiles and loads source, or loads real PTX or a cubin on an NVIDIA GPU.
    pub fn load_module(self: &Arc<Self>, ptx: Ptx) -> Result<Arc<CudaModule>, DriverError> {
        let contents = match ptx.into_code()? {
            Code::Independent(source) => Contents::Independent(source),
            Code::Source(source) => Contents::Loaded(self.device.compile(source)?),
            Code::Image(image) if self.device.info().backend == "cuda" => {
                // SAFETY: cudarc's `load_module` is safe too, and trusts the image as this does. Corral
                // checks its structure first.
                Contents::Loaded(unsafe { self.device.load(&image) }?)
            }
            Code::Image(_) => {
                let message = format!(
                    "{} can't run PTX or a cubin; give nvrtc::compile_ptx the kernel's source",
                    self.device
                );
                return Err(make_unsupported_error(message).into());
            }
        };
        let (kernels, variables) = Default::default();
        Ok(Arc::new(CudaModule { context: self.clone(), contents, kernels, variables }))
    }
}

impl CudaModule {
    /// The kernel of that name.
    pub fn load_function(self: &Arc<Self>, fn_name: &str) -> Result<CudaFunction, DriverError> {
        if let Some(known) = self.kernels.read().get(fn_name) {
            return Ok(CudaFunction(known.clone()));
        }
        let kernel = match &self.contents {
            Contents::Loaded(module) => module.kernel(fn_name)?,
            Contents::Independent(source) => {
                compile_single_kernel(&self.context.device, source.clone(), fn_name)?
            }
        };
        Ok(CudaFunction(self.kernels.write().entry(fn_name.into()).or_insert(kernel).clone()))
    }

    /// The bytes of a `__device__` or `__constant__` variable.
    pub fn get_global<'a>(
        self: &'a Arc<Self>,
        name: &str,
        stream: &'a Arc<CudaStream>,
    ) -> Result<CudaViewMut<'a, u8>, DriverError> {
        let Contents::Loaded(module) = &self.contents else {
            return Err(make_unsupported_error(format!(
                "candle's modules have no variables, so none is named {name:?}"
            ))
            .into());
        };
        let buffer = module.variable::<u8>(name)?;
        let mut list = &self.variables;
        loop {
            let (allocation, rest) = &**list
                .0
                .get_or_init(|| Box::new((Allocation::new(buffer.clone()), Variables::default())));
            if allocation.buffer.address() == buffer.address() {
                return Ok(CudaView::from_allocation(allocation, stream, buffer.len()).into_mut());
            }
            list = rest;
        }
    }
}

impl CudaFunction {
    /// The most threads that a block of it can have.
    pub fn max_threads_per_block(&self) -> Result<i32, DriverError> {
        Ok(self.0.max_threads() as i32)
    }

    /// How many blocks of this shape one multiprocessor runs at once.
    pub fn occupancy_max_active_blocks_per_multiprocessor(
        &self,
        block_size: u32,
        dynamic_smem_size: usize,
        _flags: Option<std::convert::Infallible>,
    ) -> Result<u32, DriverError> {
        Ok(self.0.occupancy(Grid::linear(1, block_size).with_shared_bytes(dynamic_smem_size))?)
    }

    /// Checks that the device allows so much dynamic shared memory. Corral has opted in to it all.
    pub fn set_attribute(
        &self,
        _attribute: CUfunction_attribute_enum,
        value: i32,
    ) -> Result<(), DriverError> {
        let most = self.0.max_shared_bytes();
        if convert_size::<usize>("the shared memory", value)? > most {
            return Err(make_invalid_error(format!(
                "{value} bytes of shared memory are too many: the limit is {most}"
            ))
            .into());
        }
        Ok(())
    }
}
