//! An `nvrtcProgram`: one compilation.

use std::ffi::{CString, c_char};
use std::ptr;

use corral_core::{ErrorKind, Result};

use crate::error::{call, error, vendor_error};
use crate::sys::nvrtc::*;
use crate::sys::{string, text_until_nul};

impl dyn Nvrtc {
    pub fn check(&self, call: &'static str, code: nvrtcResult) -> Result<()> {
        let kind = match code {
            NVRTC_SUCCESS => return Ok(()),
            NVRTC_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            _ => ErrorKind::Compile,
        };
        // SAFETY: it returns a static string for any code.
        Err(vendor_error(kind, call, code.0, unsafe { string(self.nvrtcGetErrorString(code)) }))
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidArgument, "the compiler's input holds a NUL"))
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    texts.map(c_string).collect()
}

fn to_pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|text| text.as_ptr()).collect()
}

pub struct NvrtcProgram<'a> {
    nvrtc: &'a (dyn Nvrtc + 'static),
    raw: nvrtcProgram,
}

impl<'a> NvrtcProgram<'a> {
    /// `headers` holds names and texts.
    pub fn new(
        nvrtc: &'a (dyn Nvrtc + 'static),
        name: &str,
        text: &str,
        headers: &[(&str, &str)],
    ) -> Result<Self> {
        let name = c_string(name)?;
        let text = c_string(text)?;
        let names = c_strings(headers.iter().map(|header| header.0))?;
        let texts = c_strings(headers.iter().map(|header| header.1))?;
        let count = headers.len() as i32;
        let mut raw = ptr::null_mut();
        // SAFETY: both lists hold `count` C strings, and NVRTC copies them all.
        unsafe {
            call!(
                nvrtc,
                nvrtcCreateProgram(
                    &mut raw,
                    text.as_ptr(),
                    name.as_ptr(),
                    count,
                    to_pointers(&texts).as_ptr(),
                    to_pointers(&names).as_ptr()
                )
            )
        }?;
        Ok(Self { nvrtc, raw })
    }

    /// Asks for the mangled name of `expression`, to be read after compiling.
    pub fn request_name(&self, expression: &str) -> Result<()> {
        let expression = c_string(expression)?;
        // SAFETY: the program is live, and NVRTC copies the string.
        unsafe { call!(self.nvrtc, nvrtcAddNameExpression(self.raw, expression.as_ptr())) }
    }

    pub fn mangled_name(&self, expression: &str) -> Result<String> {
        let expression = c_string(expression)?;
        let mut name = ptr::null();
        // SAFETY: the program is live, and owns the string that it returns.
        unsafe {
            call!(self.nvrtc, nvrtcGetLoweredName(self.raw, expression.as_ptr(), &mut name))?;
            Ok(string(name))
        }
    }

    /// On failure, the error includes the compiler's log.
    pub fn compile(&self, options: &[String]) -> Result<()> {
        let options = c_strings(options.iter().map(String::as_str))?;
        let count = options.len() as i32;
        let options = to_pointers(&options);
        // SAFETY: the program is live, and the list holds `count` C strings.
        let compiled =
            unsafe { call!(self.nvrtc, nvrtcCompileProgram(self.raw, count, options.as_ptr())) };
        compiled.map_err(|error| match self.get_log() {
            Ok(log) if !log.is_empty() => error.context(log.trim_end_matches('.')),
            _ => error,
        })
    }

    fn get_log(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: the first says how many bytes the second writes.
        unsafe {
            call!(self.nvrtc, nvrtcGetProgramLogSize(self.raw, &mut size))?;
            let mut log = vec![0u8; size + 1];
            call!(self.nvrtc, nvrtcGetProgramLog(self.raw, log.as_mut_ptr().cast()))?;
            Ok(text_until_nul(&log))
        }
    }

    /// Empty if the options asked for none.
    pub fn cubin(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the first says how many bytes the second writes.
        unsafe {
            call!(self.nvrtc, nvrtcGetCUBINSize(self.raw, &mut size))?;
            let mut cubin = vec![0u8; size];
            if size > 0 {
                call!(self.nvrtc, nvrtcGetCUBIN(self.raw, cubin.as_mut_ptr().cast()))?;
            }
            Ok(cubin)
        }
    }

    pub fn ptx(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the first says how many bytes the second writes.
        unsafe {
            call!(self.nvrtc, nvrtcGetPTXSize(self.raw, &mut size))?;
            let mut ptx = vec![0u8; size + 1];
            call!(self.nvrtc, nvrtcGetPTX(self.raw, ptx.as_mut_ptr().cast()))?;
            ptx.truncate(size.saturating_sub(1));
            Ok(ptx)
        }
    }
}

impl Drop for NvrtcProgram<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { self.nvrtc.nvrtcDestroyProgram(&mut self.raw) };
    }
}
