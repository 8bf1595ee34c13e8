//! AMDGPU code objects: their kernels' signatures, and validation before HIP loads them.
//!
//! `hipModuleLoadData` takes no length and trusts every offset, so they are checked here. This reads
//! code object versions 4 and later, alone or in a Clang offload bundle.

mod bundle;
mod elf;
mod metadata;
mod target;

use std::fmt::Display;

use corral_core::{Error, Result};

pub(crate) use metadata::{Kernel, RegisterUse};
pub(crate) use target::Target;

/// One ELF file that passed the checks.
#[derive(Debug)]
pub(crate) struct CodeObject<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) kernels: Vec<Kernel>,
}

impl<'a> CodeObject<'a> {
    /// The code in `image` that runs on `device`.
    pub(crate) fn select(image: &'a [u8], device: &Target) -> Result<Self> {
        let bytes = bundle::select(image, device)?;
        let file = elf::File::parse(bytes)?;
        let mut kernels = Vec::new();
        for note in &file.metadata {
            let metadata = metadata::parse(note)?;
            if metadata.target.rank_compatibility(device).is_none() {
                return Err(make_target_error(device, metadata.target));
            }
            for kernel in metadata.kernels {
                file.check_descriptor(&kernel.descriptor)?;
                kernels.push(kernel);
            }
        }
        Ok(Self { bytes, kernels })
    }
}

fn make_malformed_error(reason: impl Display) -> Error {
    error!(InvalidArgument, "the image is not a valid AMDGPU code object: {reason}")
}

fn make_target_error(device: &Target, built_for: impl Display) -> Error {
    error!(InvalidArgument, "the image holds code for {built_for}, but none for {device}")
}
