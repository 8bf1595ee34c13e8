//! Compiling with NVRTC, which needs neither a device nor a driver.

mod program;
mod target;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use corral_core::backend::{Compiled, Compiler, Program};
use corral_core::{Result, Signature};
use corral_dialect::{Marks, Platform, headers};
use program::NvrtcProgram;
pub use target::Target;

use crate::error::error;
use crate::image::{Image, kinds};
use crate::load::{Loaded, System};
use crate::sys::nvrtc::Nvrtc;

const PROBE: &str = include_str!("probe.h");
const STANDARD: &str = include_str!("standard.h");

/// The include names that resolve to [`STANDARD`].
const STANDARD_NAMES: &str = "hip/hip_runtime.h cuda_runtime.h assert.h cassert float.h cfloat \
    limits.h climits math.h cmath stddef.h cstddef stdint.h cstdint stdio.h cstdio";

/// The dialect has its own `<utility>`, and needs no warnings in a log.
const DIALECT_OPTIONS: [&str; 3] =
    ["--builtin-move-forward=false", "--builtin-initializer-list=false", "--disable-warnings"];

pub struct CudaCompiler {
    nvrtc: Arc<dyn Nvrtc>,
    target: Target,
    /// Corral's own options, which come before the program's.
    options: Vec<String>,
    /// The toolkit's headers, which are searched after the program's.
    toolkit: Vec<PathBuf>,
    release: String,
}

impl CudaCompiler {
    pub fn new(library: &Loaded<dyn Nvrtc>, target: Target) -> Result<Self> {
        let version = library.version_text();
        let known = target::list_supported_architectures(&*library.functions)?;
        if !known.contains(&target.number) {
            let known: Vec<_> = known.iter().map(|number| format!("sm_{number}")).collect();
            return Err(error!(
                InvalidArgument,
                "NVRTC {version} cannot compile for {target}; it knows {}",
                known.join(", ")
            ));
        }
        // The program's name is the user's text, and must not add a directory to the search.
        let mut options =
            ["--std=c++17", "--no-source-include", "--device-as-default-execution-space"]
                .map(String::from)
                .to_vec();
        if library.version[0] >= 13 {
            // The core has a cache, and NVRTC's own would start the driver.
            options.push("--no-cache".into());
        }
        // Patch releases report the same version, so the file's size tells them apart.
        let bytes = library.path.metadata().map_or(0, |file| file.len());
        let release = format!("NVRTC {version} ({}, {bytes} bytes)", library.path.display());
        let toolkit = toolkit_headers(&library.path);
        Ok(Self { nvrtc: library.functions.clone(), target, options, toolkit, release })
    }

    fn build_options(&self, program: &Program) -> Result<Vec<String>> {
        let mut options = vec![format!("--gpu-architecture={}", self.target)];
        // NVRTC warns of a second standard.
        let has_standard = program.options.iter().any(|option| option.starts_with("-std="));
        let defaults =
            self.options.iter().filter(|option| !(has_standard && option.starts_with("--std=")));
        options.extend(defaults.cloned());
        for directory in program.include_dirs.iter().chain(&self.toolkit) {
            let text = directory.to_str().ok_or_else(|| {
                error!(InvalidArgument, "NVRTC cannot search {directory:?}, which is not UTF-8")
            })?;
            options.push(format!("--include-path={text}"));
        }
        let define = |(name, value): &(String, String)| format!("--define-macro={name}={value}");
        options.extend(program.defines.iter().map(define));
        options.extend(program.options.iter().cloned());
        Ok(options)
    }

    fn create_program(&self, program: &Program, text: &str) -> Result<NvrtcProgram<'_>> {
        let mut headers: Vec<_> =
            program.headers.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        for name in STANDARD_NAMES.split_whitespace() {
            let supplied = headers.iter().any(|header| header.0 == name)
                || program.include_dirs.iter().any(|directory| directory.join(name).exists());
            if !supplied {
                headers.push((name, STANDARD));
            }
        }
        // With line information, NVRTC pastes the name between quotes in its PTX.
        let name = program.name.replace('"', "'").replace('\\', "/").replace(char::is_control, " ");
        NvrtcProgram::new(&*self.nvrtc, &name, text, &headers)
    }

    /// Compiles `program`, and returns the image with its NVRTC program.
    fn build(&self, program: &Program) -> Result<(Vec<u8>, NvrtcProgram<'_>)> {
        let options = self.build_options(program)?;
        let nvrtc_program = self.create_program(program, &program.text)?;
        nvrtc_program.compile(&options)?;
        let mut image = nvrtc_program.cubin()?;
        let is_ptx = image.is_empty();
        if is_ptx {
            image = nvrtc_program.ptx()?;
        }
        let parsed = Image::parse(&image).map_err(|problem| {
            error!(Compile, "the options {:?} make no loadable code: {problem}", program.options)
        })?;
        if !is_ptx {
            // The second pass fails on an older NVRTC, or if a kernel hides in a namespace. Launches
            // are then checked by size alone.
            let kinds =
                self.find_parameter_kinds(program, options, &parsed.kernels).unwrap_or_default();
            let ptx = nvrtc_program.ptx()?;
            let variables = Image::parse(&ptx).ok().and_then(|ptx| ptx.writable_variables);
            let note = kinds::write(&kinds, variables.as_deref());
            image.truncate(parsed.code.len());
            image.extend(note.bytes());
        }
        Ok((image, nvrtc_program))
    }

    /// Finds the parameter types of the `extern "C"` kernels, in a second pass that only parses.
    fn find_parameter_kinds<'a>(
        &self,
        program: &Program,
        mut options: Vec<String>,
        kernels: &'a [Signature],
    ) -> Result<Vec<(&'a str, String)>> {
        let probe = |name| format!("corral_probe::probe<decltype(corral_probe::kinds(::{name}))>");
        let names = kernels.iter().filter(|kernel| !kernel.params.is_empty());
        let names: Vec<_> =
            names.map(|kernel| &*kernel.name).filter(|name| !name.starts_with("_Z")).collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let nvrtc_program = self.create_program(program, &format!("{}\n{PROBE}", program.text))?;
        names.iter().try_for_each(|name| nvrtc_program.request_name(&probe(name)))?;
        options.push("--fdevice-syntax-only".into());
        nvrtc_program.compile(&options)?;
        let kinds = names.iter().map(|name| {
            Ok((*name, decode_kind_letters(&nvrtc_program.mangled_name(&probe(name))?)))
        });
        kinds.collect()
    }
}

/// The integers of a mangled `Letters<...>`, each written `Li112E`.
fn decode_kind_letters(mangled: &str) -> String {
    let codes = mangled.split("Li").filter_map(|part| part.split_once('E')?.0.parse::<u8>().ok());
    codes.map(char::from).collect()
}

/// The directories of `cuda_fp16.h` and related headers, in a toolkit or NVIDIA's Python packages.
fn toolkit_headers(nvrtc: &Path) -> Vec<PathBuf> {
    let Some(root) = System::HOST.find_root(nvrtc) else { return Vec::new() };
    let candidates = [root.join("include"), root.with_file_name("cuda_runtime").join("include")];
    let found = candidates.into_iter().find(|directory| directory.join("cuda_fp16.h").exists());
    let directories = found.into_iter().flat_map(|directory| [directory.join("cccl"), directory]);
    directories.filter(|directory| directory.is_dir() && directory.to_str().is_some()).collect()
}

impl Compiler for CudaCompiler {
    fn identity(&self) -> String {
        let Self { release, target, options, toolkit, .. } = self;
        format!("{release} {target} {options:?} {toolkit:?} {STANDARD_NAMES}\n{STANDARD}{PROBE}")
    }

    fn platform(&self) -> Option<Platform> {
        Some(Platform::Nvidia(self.target.to_string()))
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        if !program.is_translated {
            return Ok(self.build(program)?.0.into());
        }
        let mut program = program.clone();
        program
            .headers
            .extend(headers::FILES.iter().map(|&(name, text)| (name.into(), text.into())));
        program.options.extend(DIALECT_OPTIONS.map(String::from));
        let (image, nvrtc_program) = self.build(&program)?;
        Ok(Compiled {
            image,
            marks: Marks::in_ptx(&String::from_utf8_lossy(&nvrtc_program.ptx()?)),
        })
    }

    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        Ok(Image::parse(image)?.kernels)
    }
}
