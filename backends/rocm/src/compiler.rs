//! hipRTC, which compiles with no device.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Write;
use std::ptr;

use corral_core::backend::{self, Compiled, Program};
use corral_core::{ErrorKind, Result, Signature};
use corral_dialect::{Marks, Platform, headers};

use crate::code_object::{CodeObject, Target};
use crate::install::Release;
use crate::stack;
use crate::vendor::{Libraries, comgr, field_text, hiprtc};

/// ROCm 6 defaults to C++14.
const STANDARD: &str = "-std=c++17";

/// Generic targets need this version of the code object format, which is not always the default.
const GENERIC_FORMAT: &str = "-mcode-object-version=6";

/// hipRTC has the contents of these headers built in, but only some installations let it find the
/// files.
const BUILT_IN_HEADERS: [&str; 2] = ["hip/hip_runtime.h", "hip/hip_fp16.h"];

/// Leaves out hipRTC's built-in header, and keeps the other options that come with it.
const NO_BUILT_IN_HEADER: [&str; 3] =
    ["--hiprtc-no-builtin-header", "-nogpuinc", "-D__HIPCC_RTC__"];

/// The first release with that option. Before, an empty header of the same name replaces the built-in
/// one. From ROCm 10.2 on, comgr refuses two headers of one name.
const HAS_NO_BUILT_IN_HEADER_OPTION: Release = (6, 3);
const BUILT_IN_HEADER_NAME: &str = "hiprtc_runtime.h";

/// nvcc only warns of narrowing. The dialect needs every error in host code, and no warning. Clang 17's
/// symbols leave out a template's constraints, which `cpp_demangle` does not read.
const DIALECT_OPTIONS: [&str; 5] =
    ["-fclang-abi-compat=17", "-w", "-ferror-limit=0", "-Wno-c++11-narrowing", "-Wno-register"];

/// Options that would get an unchecked architecture past [`check_target`].
const TARGET_OPTIONS: &[&str] =
    &["--offload-arch", "--cuda-gpu-arch", "--gpu-architecture", "-mcpu"];

/// Options that are refused because they bypass Clang's driver (the tools behind it exit the
/// process on an unknown option), read more options from a file, or load code into the process.
const RAW_OPTIONS: &[&str] = &[
    "-mllvm",
    "-X",
    "-Wa,",
    "-Wl,",
    "-Wp,",
    "--for-linker",
    "@",
    "--config",
    "-fplugin",
    "-fpass-plugin",
];

/// The environment variables that affect hipRTC's output.
const VARIABLES: [&str; 3] =
    ["HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND", "GPU_ENABLE_WGP_MODE"];

/// Clang recurses on the caller's stack, and expects far more of it than a Rust thread has.
const STACK_BYTES: usize = 64 << 20;

pub(crate) struct Compiler {
    hiprtc: &'static dyn hiprtc::Api,
    release: Release,
    target: Target,
    identity: String,
}

impl Compiler {
    pub(crate) fn new(libraries: &'static Libraries, target: Target) -> Result<Self> {
        let hiprtc = libraries.hiprtc()?;
        let comgr = libraries.comgr()?;
        check_target(&*comgr.api, &target)?;
        // Builds on different releases of LLVM report the same versions.
        let build = comgr.path.metadata().map_or(0, |file| file.len());
        let mut identity = format!(
            "hipRTC {} comgr {} ({build} bytes) {target} {STANDARD} {BUILT_IN_HEADERS:?}",
            libraries.hip_version()?,
            libraries.comgr_version()?,
        );
        for name in VARIABLES {
            if let Some(value) = libraries.environment.variable(name) {
                _ = write!(identity, " {name}={value:?}");
            }
        }
        Ok(Self { hiprtc: &*hiprtc.api, release: libraries.hip_release()?, target, identity })
    }

    fn build_options(&self, program: &Program) -> Result<CStringArray> {
        let mut options = CStringArray::default();
        let member = self.target.get_first_family_member();
        options.push(format!("--offload-arch={}", member.as_ref().unwrap_or(&self.target)))?;
        options.push(STANDARD)?;
        if member.is_some() {
            // comgr misnames its device libraries for generic targets, so Clang cannot find them.
            // They equal those of the family's first member, so only the code generator is told.
            let processor = self.target.processor();
            for option in [GENERIC_FORMAT, "-Xclang", "-target-cpu", "-Xclang", processor] {
                options.push(option)?;
            }
        }
        for (name, value) in &program.defines {
            options.push(format!("-D{name}={value}"))?;
        }
        for directory in &program.include_dirs {
            options.push([b"-I", directory.as_os_str().as_encoded_bytes()].concat())?;
        }
        for option in &program.options {
            ensure!(
                !TARGET_OPTIONS.iter().any(|start| option.starts_with(start)),
                InvalidArgument,
                "the option {option:?} chooses an architecture, but this compiles for {}",
                self.target
            );
            ensure!(
                !RAW_OPTIONS.iter().any(|start| option.starts_with(start)),
                InvalidArgument,
                "the option {option:?} is passed to LLVM unchecked, where an invalid one exits the process; \
                 put it in HIPRTC_COMPILE_OPTIONS_APPEND if it is needed"
            );
            options.push(option.as_str())?;
        }
        Ok(options)
    }

    fn run(
        &self,
        program: &Program,
        headers: &[(&str, &str)],
        extra_options: &[&str],
    ) -> Result<Vec<u8>> {
        let hiprtc = self.hiprtc;
        let mut options = self.build_options(program)?;
        extra_options.iter().try_for_each(|option| options.push(*option))?;
        let rtc_program = RtcProgram::new(hiprtc, program, headers)?;
        // SAFETY: the program is live, and the list holds that many C strings.
        let outcome = unsafe {
            call!(hiprtc, hiprtcCompileProgram(rtc_program.raw, options.count(), options.as_ptr()))
        };
        if let Err(error) = outcome {
            let log = rtc_program.get_log().unwrap_or_default();
            return Err(error.context(format_args!(
                "{} did not compile for {}:\n{}\nhipRTC",
                program.name,
                self.target,
                log.trim_end()
            )));
        }
        let code = rtc_program.get_code()?;
        // Some options, such as -fgpu-rdc, make it succeed with nothing that can be loaded.
        CodeObject::select(&code, &self.target)
            .map_err(|error| error!(Compile, "{} cannot be loaded: {error}", program.name))?;
        Ok(code)
    }
}

impl backend::Compiler for Compiler {
    fn identity(&self) -> String {
        self.identity.clone()
    }

    fn platform(&self) -> Option<Platform> {
        Some(Platform::Amd(self.target.processor().into()))
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        if !program.is_translated {
            let headers = BUILT_IN_HEADERS.map(|name| (name, ""));
            return stack::run_with_stack_size(STACK_BYTES, || self.run(program, &headers, &[]))
                .map(Compiled::from);
        }
        let mut headers = headers::FILES.to_vec();
        let mut options = DIALECT_OPTIONS.to_vec();
        if self.release >= HAS_NO_BUILT_IN_HEADER_OPTION {
            options.extend(NO_BUILT_IN_HEADER);
        } else {
            headers.push((BUILT_IN_HEADER_NAME, ""));
        }
        let image =
            stack::run_with_stack_size(STACK_BYTES, || self.run(program, &headers, &options))?;
        Ok(Compiled { marks: Marks::in_code_object(&image), image })
    }

    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        let kernels = CodeObject::select(image, &self.target)?.kernels;
        Ok(kernels.into_iter().map(|kernel| kernel.info.signature).collect())
    }
}

/// hipRTC 6 crashes on a target that comgr refuses, so comgr is asked first.
fn check_target(comgr: &(dyn comgr::Api + 'static), target: &Target) -> Result<()> {
    let isa = c_string(target.isa())?;
    let mut node = comgr::amd_comgr_metadata_node_t::default();
    // SAFETY: it reads a C string and writes a node, which is destroyed only if it was made.
    let outcome = unsafe {
        call!(comgr, amd_comgr_get_isa_metadata(isa.as_ptr(), &mut node))
            .and_then(|()| call!(comgr, amd_comgr_destroy_metadata(node)))
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::InvalidArgument => {
            let known = list_processors(comgr)?;
            if known.iter().any(|name| name == target.processor()) {
                return Err(error!(InvalidArgument, "{target} names a feature that it lacks"));
            }
            let known = known.join(", ");
            Err(error!(InvalidArgument, "this ROCm cannot compile for {target}; it knows {known}"))
        }
        other => other,
    }
}

fn list_processors(comgr: &(dyn comgr::Api + 'static)) -> Result<Vec<String>> {
    let mut count = 0;
    // SAFETY: it writes one integer.
    unsafe { call!(comgr, amd_comgr_get_isa_count(&mut count)) }?;
    let names = (0..count).map(|index| {
        let mut name = ptr::null();
        // SAFETY: on success it sets `name` to a static C string.
        let name = unsafe {
            call!(comgr, amd_comgr_get_isa_name(index, &mut name))?;
            CStr::from_ptr(name)
        };
        Ok(Target::from_isa(&name.to_string_lossy()).map(|target| target.to_string()))
    });
    names.filter_map(Result::transpose).collect()
}

/// A `hiprtcProgram`.
struct RtcProgram {
    hiprtc: &'static dyn hiprtc::Api,
    raw: hiprtc::hiprtcProgram,
}

impl RtcProgram {
    /// The program's own headers come before `headers`.
    fn new(
        hiprtc: &'static dyn hiprtc::Api,
        program: &Program,
        headers: &[(&str, &str)],
    ) -> Result<Self> {
        let own = program.headers.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        let is_own = |name: &str| program.headers.iter().any(|(own, _)| own == name);
        let others = headers.iter().copied().filter(|(name, _)| !is_own(name));
        let mut names = CStringArray::default();
        let mut texts = CStringArray::default();
        for (name, text) in own.chain(others) {
            names.push(name)?;
            texts.push(add_line_directive(name, text))?;
        }
        let source = c_string(add_line_directive(&program.name, &program.text))?;
        let mut raw = ptr::null_mut();
        // SAFETY: all are C strings that it copies, and the two lists have the same length.
        unsafe {
            call!(
                hiprtc,
                hiprtcCreateProgram(
                    &mut raw,
                    source.as_ptr(),
                    // This becomes a real file's name, so it cannot be the user's text.
                    c"corral-source.hip".as_ptr(),
                    names.count(),
                    texts.as_ptr(),
                    names.as_ptr(),
                )
            )
        }?;
        Ok(Self { hiprtc, raw })
    }

    fn get_log(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that it reports, and a NUL.
        unsafe {
            call!(self.hiprtc, hiprtcGetProgramLogSize(self.raw, &mut size))?;
            let mut log = vec![0; size + 1];
            call!(self.hiprtc, hiprtcGetProgramLog(self.raw, log.as_mut_ptr()))?;
            Ok(field_text(&log))
        }
    }

    fn get_code(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the buffer has the size that it reports.
        unsafe {
            call!(self.hiprtc, hiprtcGetCodeSize(self.raw, &mut size))?;
            let mut code = vec![0u8; size];
            call!(self.hiprtc, hiprtcGetCode(self.raw, code.as_mut_ptr().cast()))?;
            Ok(code)
        }
    }
}

impl Drop for RtcProgram {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { self.hiprtc.hiprtcDestroyProgram(&mut self.raw) };
    }
}

/// Makes diagnostics show `name`, not a temporary file. The result is never empty, which hipRTC
/// would refuse.
fn add_line_directive(name: &str, text: &str) -> String {
    let mut source = "#line 1 \"".to_owned();
    for c in name.chars() {
        _ = match c {
            '"' | '\\' => write!(source, "\\{c}"),
            _ if c.is_ascii_control() => write!(source, "\\{:03o}", c as u8),
            _ => write!(source, "{c}"),
        };
    }
    source + "\"\n" + text
}

/// An array of C strings.
#[derive(Default)]
struct CStringArray {
    owners: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CStringArray {
    fn push(&mut self, text: impl Into<Vec<u8>>) -> Result<()> {
        self.owners.push(c_string(text)?);
        self.pointers.extend(self.owners.last().map(|text| text.as_ptr()));
        Ok(())
    }

    fn count(&self) -> c_int {
        self.pointers.len().try_into().unwrap_or(c_int::MAX)
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|error| {
        error!(InvalidArgument, "the text has a NUL at byte {}", error.nul_position())
    })
}
