//! Loaded code objects and their kernels.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use corral_core::Result;
use corral_core::backend::{self, FunctionInfo, Region};

use super::Gpu;
use super::occupancy::{Block, count_resident_blocks};
use crate::code_object::{CodeObject, Kernel, RegisterUse};
use crate::compiler::c_string;
use crate::vendor::Handle;
use crate::vendor::hip::{ihipModule_t, ihipModuleSymbol_t};

pub(super) struct Module {
    gpu: Arc<Gpu>,
    raw: Handle<ihipModule_t>,
    kernels: Vec<Kernel>,
    writable_variables: Option<Vec<String>>,
    /// HIP keeps pointers into the image, and needs its ELF headers to be aligned.
    _image: Vec<u64>,
}

impl Module {
    pub(super) fn load(gpu: &Arc<Gpu>, image: &[u8]) -> Result<Self> {
        let CodeObject { bytes, kernels } = CodeObject::select(image, &gpu.target)?;
        let mut image = vec![0u64; bytes.len().div_ceil(size_of::<u64>())];
        object::bytes_of_slice_mut(&mut image)[..bytes.len()].copy_from_slice(bytes);
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: every offset in the image lies inside it, and it lives as long as the module.
        unsafe { call!(hip, hipModuleLoadData(&mut raw, image.as_ptr().cast())) }?;
        let writable_variables = corral_dialect::symbols::list_writable(bytes);
        Ok(Self { gpu: gpu.clone(), raw: Handle(raw), kernels, writable_variables, _image: image })
    }
}

// SAFETY: the kernels are those of the metadata that HIP itself reads.
unsafe impl backend::Module for Module {
    fn kernel_names(&self) -> Vec<String> {
        self.kernels.iter().map(|kernel| kernel.info.signature.name.clone()).collect()
    }

    // AMD GPUs give a block all of their shared memory, so there is nothing to opt in to.
    unsafe fn function(&self, name: &str) -> Result<Box<dyn backend::Function>> {
        let kernel = self.kernels.iter().find(|kernel| kernel.info.signature.name == name);
        let kernel = kernel.ok_or_else(|| error!(NotFound, "the module has no kernel {name:?}"))?;
        let hip = self.gpu.bind()?;
        let name = c_string(name)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the module is live and its device is current, without which this call aborts.
        unsafe { call!(hip, hipModuleGetFunction(&mut raw, self.raw.0, name.as_ptr())) }?;
        Ok(Box::new(Function {
            gpu: self.gpu.clone(),
            raw: Handle(raw),
            info: kernel.info.clone(),
            registers: kernel.registers,
        }))
    }

    fn list_writable_variables(&self) -> Option<Vec<String>> {
        self.writable_variables.clone()
    }

    fn variable(&self, symbol: &str) -> Result<Region> {
        let hip = self.gpu.bind()?;
        let symbol = c_string(symbol)?;
        let mut address = ptr::null_mut();
        let mut bytes = 0;
        // SAFETY: the module is live and its device is current, and it writes two values.
        unsafe {
            call!(hip, hipModuleGetGlobal(&mut address, &mut bytes, self.raw.0, symbol.as_ptr()))
        }?;
        Ok(Region::new(address as u64, bytes))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is live, and no launch, graph or function of it is left.
        self.gpu.destroy(|hip| unsafe { call!(hip, hipModuleUnload(self.raw.0)) });
    }
}

pub(super) struct Function {
    gpu: Arc<Gpu>,
    pub(super) raw: Handle<ihipModuleSymbol_t>,
    pub(super) info: FunctionInfo,
    registers: Option<RegisterUse>,
}

impl Function {
    /// With no figures for the GPU or the kernel, only one block is known to be resident.
    fn count_resident_blocks(&self, thread_count: usize, dynamic_shared_bytes: usize) -> usize {
        let Some((properties, registers)) = self.gpu.target.properties().zip(self.registers) else {
            return 1;
        };
        // With this setting, HIP counts single compute units where it otherwise counts pairs.
        let mode = self.gpu.libraries.environment.variable("GPU_ENABLE_WGP_MODE");
        let block = Block {
            thread_count,
            shared_bytes: self.info.static_shared_bytes.saturating_add(dynamic_shared_bytes),
            uses_unit_pairs: registers.uses_unit_pairs && mode.is_none_or(|mode| mode != "0"),
        };
        count_resident_blocks(properties, &registers, &block)
    }
}

// SAFETY: the signature comes from the metadata by which HIP reads the arguments.
unsafe impl backend::Function for Function {
    fn info(&self) -> FunctionInfo {
        self.info.clone()
    }

    fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        let hip = self.gpu.bind()?;
        let mut blocks = 0;
        let limit = self.count_resident_blocks(threads as usize, shared_bytes);
        let threads = c_int::try_from(threads).unwrap_or(c_int::MAX);
        // SAFETY: the module outlives its function, and it writes one integer.
        unsafe {
            call!(
                hip,
                hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    self.raw.0,
                    threads,
                    shared_bytes
                )
            )
        }?;
        Ok(u32::try_from(blocks).unwrap_or(0).min(limit as u32))
    }
}
