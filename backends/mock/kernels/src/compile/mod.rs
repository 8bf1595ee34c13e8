//! From the dialect's translation of a file to an image.
//!
//! 1. The host's compiler makes an object file, from which [`kernels`] reads each kernel's description.
//!    A prologue of [`headers`] that recurs is [`precompiled`].
//! 2. The linker keeps only what kernels reach, and [`library`] checks that it is inert to load.

mod headers;
mod kernels;
mod library;
mod precompiled;
mod toolchain;

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io};

use corral_core::backend::{Compiled, Compiler, Program};
use corral_core::{Error, ErrorKind, Result, Signature, compile_through_dialect};
use corral_dialect::{Marks, PROLOGUE_END, Platform, amd};

use crate::image::{Image, Target, VERSION};
pub(crate) use library::{RUNTIME_SYMBOL, variables};
use toolchain::Toolchain;
pub(crate) use toolchain::processor;

const PROLOGUE_FILE: &str = "prologue.h";
const BODY_FILE: &str = "corral-source.cpp";
const DEFAULT_STANDARD: &str = "17";

/// Compiles kernel source for the CPU, with the C++ compiler that `CORRAL_CXX` names, or else the
/// first of `c++`, `g++` and `clang++` that is installed.
#[derive(Clone, Debug)]
pub struct HostCompiler {
    target: Target,
    architecture: String,
}

impl HostCompiler {
    /// A compiler with checks on, for the macros and wave width of an architecture such as `gfx942` or
    /// `sm_90`.
    pub fn new(architecture: &str) -> Self {
        let wave_width = amd::find_gpu(architecture).map_or(32, |gpu| gpu.wave_width);
        let target = Target { processor: processor().into(), wave_width, checks: true };
        Self { target, architecture: architecture.into() }
    }

    /// Turns the checking of every load, store and barrier on or off.
    #[must_use]
    pub fn with_checks(mut self, checks: bool) -> Self {
        self.target.checks = checks;
        self
    }

    fn compile_translation(&self, program: &Program) -> Result<Compiled> {
        let standard = parse_standard(&program.options)?;
        let toolchain = Toolchain::find()?;
        let directory =
            tempfile::Builder::new().prefix("corral-").tempdir().map_err(scratch_error)?;
        let build =
            Build { toolchain, target: &self.target, standard, directory: directory.path() };
        // A translation includes none of its headers: they are the files that it was made from.
        let sources = program.headers.iter().filter(|_| self.target.checks);
        let sources =
            sources.map(|(name, text)| (name.clone(), add_line_directive(name, text))).collect();
        build.compile_object(&program.text).and_then(|()| build.link_image(sources)).map_err(
            |error| match error.kind() {
                ErrorKind::Compile => compile_error(hide_wrappers(&error.to_string()))
                    .context(format_args!("compiling {}", program.name)),
                _ => error,
            },
        )
    }
}

/// Compiling is a safe call, so no option reaches the compiler as written. The dialect has already
/// taken those for the preprocessor and for tuning.
fn parse_standard(options: &[String]) -> Result<&'static str> {
    options.iter().try_fold(DEFAULT_STANDARD, |_, option| match option.as_str() {
        "-std=c++20" => Ok("20"),
        "-std=c++23" => Ok("2b"),
        _ => Err(Error::new(
            ErrorKind::InvalidArgument,
            format!(
                "the mock does not accept the compiler option {option:?}; it takes nvcc's and hipcc's \
                 options for the preprocessor, the standard, warnings and tuning"
            ),
        )),
    })
}

/// `text` under a directive that gives it the name that the dialect writes for `name`.
fn add_line_directive(name: &str, text: &str) -> String {
    let name = name.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    format!("#line 1 \"{name}\"\n{}", text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Removes the wrapper that each kernel's body is moved into from a compiler's log.
fn hide_wrappers(log: &str) -> String {
    let lines = log.lines().filter(|line| !line.contains(BODY_FILE)).map(|line| {
        match line.split_once("::__corral_kernel::thread(") {
            Some((start, _)) if line.ends_with("':") => {
                start.replace("static member function 'static ", "kernel '") + "':"
            }
            _ => line.to_owned(),
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

impl Compiler for HostCompiler {
    fn identity(&self) -> String {
        let compiler = Toolchain::find().map_or("no compiler", |toolchain| &toolchain.version);
        format!("mock {VERSION} {}; {self:?}; {compiler}", headers::get_fingerprint())
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        if program.is_translated {
            return self.compile_translation(program);
        }
        // A backend that wraps this compiler passes on source as it was written.
        compile_through_dialect(self, Platform::Mock(self.architecture.clone()), program)
            .map(Compiled::from)
    }

    fn platform(&self) -> Option<Platform> {
        Some(Platform::Mock(self.architecture.clone()))
    }

    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        Ok(Image::decode(image)?.kernels.into_iter().map(|kernel| kernel.info.signature).collect())
    }
}

/// One compilation, in its scratch directory.
struct Build<'a> {
    toolchain: &'a Toolchain,
    target: &'a Target,
    /// The end of the name of the C++ standard.
    standard: &'static str,
    directory: &'a Path,
}

impl Build<'_> {
    /// Makes `kernels.o`.
    fn compile_object(&self, translation: &str) -> Result<()> {
        let length = translation.find(PROLOGUE_END).map_or(0, |start| start + PROLOGUE_END.len());
        let (prologue, body) = translation.split_at(length);
        fs::write(self.directory.join(PROLOGUE_FILE), prologue).map_err(scratch_error)?;
        fs::write(self.directory.join(BODY_FILE), body).map_err(scratch_error)?;
        let mut command = self.make_compile_command(BODY_FILE, "kernels.o");
        command.args(["-include", PROLOGUE_FILE]);
        if let Some(header) = self.find_precompiled_header(prologue) {
            match self.toolchain.run(command.stdin(header)) {
                // GCC could not use the precompiled header, and looked for the headers themselves.
                Err(error) if error.to_string().contains("No such file") => {}
                outcome => return outcome.map(drop),
            }
        }
        self.write_headers()?;
        self.toolchain.run(&mut command).map(drop)
    }

    fn write_headers(&self) -> Result<()> {
        headers::write_files(self.directory).map_err(scratch_error)
    }

    /// Links `kernels.o`.
    fn link_image(&self, sources: Vec<(String, String)>) -> Result<Compiled> {
        let mut object = self.read("kernels.o")?;
        let kernels = kernels::read(&object)?;
        let marks = kernels.iter().flat_map(|kernel| {
            kernel.marks.iter().map(|&mark| (kernel.info.signature.name.clone(), mark))
        });
        let marks = Marks(marks.collect());
        library::prepare(&mut object)?;
        fs::write(self.directory.join("kernels.o"), object).map_err(scratch_error)?;
        fs::write(self.directory.join("checks.o"), self.get_handlers_object()?)
            .map_err(scratch_error)?;
        fs::write(self.directory.join("link.ld"), headers::LINKER_SCRIPT).map_err(scratch_error)?;
        self.toolchain.link(self.directory, &["kernels.o", "checks.o"], "kernels.so")?;
        let library = &self.read("kernels.so")?;
        let (layout, kernels) = library::examine(library, kernels)?;
        let target = self.target.clone();
        let image = Image { version: VERSION, target, layout, kernels, library, sources }.encode();
        Ok(Compiled { image, marks })
    }

    /// The object file of `include/mock/checks.cpp`, which depends only on whether checks are on.
    fn get_handlers_object(&self) -> Result<&'static [u8]> {
        static OBJECTS: [OnceLock<Vec<u8>>; 2] = [const { OnceLock::new() }; 2];
        let checks = usize::from(self.target.checks);
        if let Some(object) = OBJECTS[checks].get() {
            return Ok(object);
        }
        self.write_headers()?;
        let build = Build { standard: DEFAULT_STANDARD, ..*self };
        let mut command = build.make_compile_command("mock/checks.cpp", "checks.o");
        self.toolchain.run(&mut command)?;
        let mut object = self.read("checks.o")?;
        library::prepare(&mut object)?;
        Ok(OBJECTS[checks].get_or_init(|| object))
    }

    fn make_compile_command(&self, source: &str, output: &str) -> Command {
        let Self { toolchain, target, standard, directory } = self;
        toolchain.make_compile_command(directory, target, standard, source, output)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        fs::read(self.directory.join(name)).map_err(scratch_error)
    }
}

fn compile_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Compile, message)
}

fn scratch_error(error: io::Error) -> Error {
    let directory = std::env::temp_dir();
    let message = format!("the mock compiles in {} (set by TMPDIR): {error}", directory.display());
    Error::new(ErrorKind::Driver, message)
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    compile_error(format!("the C++ compiler's output is not the ELF file expected: {error}"))
}
