//! Checks an image and reads its kernels, with no driver.
//!
//! The driver takes an image without its length and trusts the offsets in it, so nothing reaches
//! the driver that has not been through here. The machine code itself is not checked.

mod cubin;
pub mod kinds;
mod ptx;

use corral_core::{Result, Signature};

use crate::error::error;

/// The most bytes of parameters that any kernel may take.
const MAX_PARAM_BYTES: usize = 32764;

const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

#[derive(Debug)]
pub struct Image<'a> {
    /// The bytes that are passed to the driver.
    pub code: &'a [u8],
    /// The target architecture, such as `sm_90`.
    pub architecture: String,
    pub kernels: Vec<Signature>,
    /// The symbols in global memory, unless they are unknown.
    pub writable_variables: Option<Vec<String>>,
}

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (format, image) = if bytes.starts_with(b"\x7fELF") {
            ("a valid cubin", cubin::parse(bytes))
        } else if bytes.starts_with(&FATBIN_MAGIC) {
            ("a cubin or PTX", Err("it is a fat binary; build with --cubin or --ptx".into()))
        } else {
            ("a cubin or valid PTX", ptx::parse(bytes))
        };
        image.and_then(Self::validate).map_err(|problem| {
            error!(InvalidArgument, "the image of {} bytes is not {format}: {problem}", bytes.len())
        })
    }

    fn validate(mut self) -> Result<Self, String> {
        self.kernels.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = self.kernels.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(format!("it has two kernels named {:?}", pair[0].name));
        }
        for kernel in &self.kernels {
            let mut end = 0;
            for (index, param) in kernel.params.iter().enumerate() {
                let overlaps = param.offset < end;
                end = param.offset.saturating_add(param.size);
                if overlaps || end > MAX_PARAM_BYTES {
                    let name = &kernel.name;
                    let start = param.offset;
                    return Err(format!("parameter {index} of {name:?} lies at {start}..{end}"));
                }
            }
        }
        Ok(self)
    }
}
