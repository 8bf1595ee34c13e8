//! The architecture that NVRTC compiles for.

use std::fmt;

use corral_core::{Error, Result};

use crate::error::call;
use crate::sys::nvrtc::Nvrtc;

/// `sm_90` or `sm_90a` for a cubin, `compute_90` for PTX.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub ptx: bool,
    pub number: i32,
    suffix: String,
}

impl Target {
    pub fn parse(name: &str) -> Result<Self> {
        let read = || {
            let (family, rest) = name.split_once('_')?;
            let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
            let known = matches!(family, "sm" | "compute")
                && digits.bytes().all(|digit| digit.is_ascii_digit());
            let number = digits.parse().ok()?;
            let suffix = rest[digits.len()..].to_owned();
            known.then_some(Self { ptx: family == "compute", number, suffix })
        };
        read().ok_or_else(|| Error::unsupported(format_args!("compiling for {name:?} with NVRTC")))
    }

    /// This target or, for a GPU newer than NVRTC knows, the newest PTX target, which the driver
    /// compiles when it loads it.
    pub fn or_older_ptx(self, nvrtc: &(dyn Nvrtc + 'static)) -> Result<Self> {
        let older = list_supported_architectures(nvrtc)?
            .into_iter()
            .filter(|&number| number <= self.number)
            .max();
        Ok(match older {
            Some(number) if number < self.number => Self { ptx: true, number, ..self },
            _ => self,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}{}", if self.ptx { "compute" } else { "sm" }, self.number, self.suffix)
    }
}

pub fn list_supported_architectures(nvrtc: &(dyn Nvrtc + 'static)) -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the first says how many integers the second writes.
    unsafe {
        call!(nvrtc, nvrtcGetNumSupportedArchs(&mut count))?;
        let mut numbers = vec![0; count as usize];
        call!(nvrtc, nvrtcGetSupportedArchs(numbers.as_mut_ptr()))?;
        Ok(numbers)
    }
}
