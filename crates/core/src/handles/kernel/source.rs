use std::path::{Component, Path, PathBuf};

use corral_dialect::{Language, MAX_SOURCE_BYTES, headers, read_source};

use super::progress::{Observer, Progress};
use crate::backend::Program;
use crate::basics::{Result, ensure, error};

/// Kernel source, in CUDA or HIP, with its headers, macros and options.
///
/// A plain string converts to this. `#include <corral.h>` always works.
///
/// ```
/// # use corral_gpu::{Device, Source};
/// let source = Source::new(
///     r#"#include "scale.h"
///     extern "C" __global__ void triple(T* x) { x[threadIdx.x] *= SCALE; }"#,
/// )
/// .with_name("triple.hip")
/// .with_header("scale.h", "#define SCALE 3")
/// .with_define("T", "float");
/// assert_eq!(Device::open("mock")?.compile(source)?.kernel_names(), ["triple"]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    program: Program,
    /// The kernels to compile, or none for all.
    pub(super) kernels: Vec<String>,
    pub(super) observer: Observer,
}

fn strip_bom(mut text: String) -> String {
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    text
}

impl Source {
    /// Source that diagnostics call `kernel.hip`. With its headers, it may take up to 16 MiB.
    pub fn new(text: impl Into<String>) -> Self {
        let text = strip_bom(text.into());
        let program = Program { name: "kernel.hip".into(), text, ..Program::default() };
        Self { program, kernels: Vec::new(), observer: Observer::default() }
    }

    /// Reads a file, and searches its directory for headers. Each may be UTF-8 or, with a byte-order
    /// mark, UTF-16; other bytes, as in a Latin-1 comment, are replaced.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read_source(path)
            .map_err(|cause| error!(InvalidArgument, "cannot read {}: {cause}", path.display()))?;
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
        let mut source = Self::new(text).with_name(path.to_string_lossy());
        source.program.has_directory = true;
        Ok(source.with_include_dir(directory.unwrap_or(Path::new("."))))
    }

    /// Sets the file name that diagnostics show. The extensions `.cu` and `.hip` also name the language.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.program.name = name.into();
        self.program.has_path = true;
        self
    }

    /// Sets the language, which otherwise follows from the file's name and contents. It decides the
    /// predefined macros and `warpSize`.
    ///
    /// ```
    /// # use corral_gpu::{Device, Language, Source};
    /// let source = Source::new("__global__ void k() { static_assert(warpSize == 32); }");
    /// let device = Device::open("mock:gfx942")?;
    /// assert!(device.compile(source.clone().with_language(Language::Cuda)).is_ok());
    /// assert!(device.compile(source.with_language(Language::Hip)).is_err());
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[must_use]
    pub fn with_language(mut self, language: Language) -> Self {
        self.program.language = Some(language);
        self
    }

    /// Adds a header that `#include "name"` finds, or replaces the one of that name.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        self.program.headers.retain(|(existing_name, _)| *existing_name != name);
        self.program.headers.push((name, strip_bom(text.into())));
        self
    }

    /// Adds a directory to search for headers.
    #[must_use]
    pub fn with_include_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.program.include_dirs.push(directory.into());
        self
    }

    /// Defines a macro.
    #[must_use]
    pub fn with_define(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.program.defines.push((name.into(), value.to_string()));
        self
    }

    /// Adds one compiler argument. Those of nvcc and hipcc for the preprocessor, the C++ standard and
    /// the tuning of code work on every backend. Any other goes to the backend's compiler as it is.
    #[must_use]
    pub fn with_option(mut self, option: impl Into<String>) -> Self {
        self.program.options.push(option.into());
        self
    }

    /// Compiles only the kernels that are named in this way, which is far quicker for a large file.
    /// A name with a template's arguments also makes that instance.
    ///
    /// ```
    /// # use corral_gpu::{Device, Source};
    /// let source = Source::new(
    ///     "template <class T> __global__ void clear(T* x) { *x = 0; }
    ///      __global__ void unused() {}",
    /// );
    /// let module = Device::open("mock")?.compile(source.with_kernel("clear<float>"))?;
    /// assert_eq!(module.kernel_names().len(), 1);
    /// assert!(module.kernel("clear<float>").is_ok());
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    ///
    /// The compiler of a backend outside this project gets the whole file as it is.
    #[must_use]
    pub fn with_kernel(mut self, name: impl Into<String>) -> Self {
        self.kernels.push(name.into());
        self
    }

    /// Calls `report` when a compile begins, every second from another thread, and when it ends. It is
    /// not called for an image that is in the cache.
    ///
    /// ```
    /// # use corral_gpu::{Device, Source};
    /// let source = Source::new("__global__ void nothing() {}")
    ///     .with_progress(|progress| eprintln!("{}: {:.0?}", progress.name, progress.elapsed));
    /// Device::open("mock")?.compile(source)?;
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[must_use]
    pub fn with_progress(mut self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Observer::new(Box::new(report));
        self
    }

    /// Checks what backends rely on, and adds our header.
    pub(super) fn into_program(self) -> Result<Program> {
        let mut program = self.program;
        let name = &program.name;
        ensure!(
            !name.is_empty() && is_single_line(name),
            InvalidArgument,
            "the source's name {name:?} must be one line of text"
        );
        let files = || {
            program.headers.iter().map(|(name, text)| (name, text)).chain([(name, &program.text)])
        };
        let bytes: usize = files().map(|(_, text)| text.len()).sum();
        ensure!(
            bytes <= MAX_SOURCE_BYTES,
            LimitExceeded,
            "{name} and its headers take {bytes} bytes, and the limit is {MAX_SOURCE_BYTES}"
        );
        for (name, text) in files() {
            if let Some(offset) = text.find('\0') {
                let line = text[..offset].matches('\n').count() + 1;
                return Err(error!(Compile, "{name}:{line}: error: the source holds a NUL byte"));
            }
        }
        for (header, _) in &program.headers {
            ensure!(
                is_header_name(header),
                InvalidArgument,
                "the header name {header:?} must be a relative path without \"..\""
            );
        }
        for (macro_name, value) in &program.defines {
            let identifier = macro_name.split('(').next().unwrap_or_default();
            ensure!(
                identifier.starts_with(|c: char| !c.is_ascii_digit())
                    && identifier.chars().all(|c| c.is_alphanumeric() || c == '_')
                    && !macro_name.contains('=')
                    && is_single_line(macro_name)
                    && is_single_line(value),
                InvalidArgument,
                "cannot define {macro_name:?} as {value:?}: it takes an identifier and one line"
            );
        }
        if let Some(option) = program.options.iter().find(|option| !is_single_line(option)) {
            return Err(error!(InvalidArgument, "the option {option:?} must be one line of text"));
        }
        let is_name = |name: &str| is_single_line(name) && !name.contains([';', '{', '}', '#']);
        if let Some(kernel) = self.kernels.iter().find(|kernel| !is_name(kernel)) {
            return Err(error!(InvalidArgument, "{kernel:?} is not the name of a kernel"));
        }
        for directory in &mut program.include_dirs {
            // Absolute, so that neither the cache nor a compiler depends on the working directory.
            *directory = std::path::absolute(&*directory)
                .ok()
                .filter(|directory| directory.is_dir())
                .ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "the include directory {} does not exist",
                        directory.display()
                    )
                })?;
        }
        // As an option, a name such as `T` would also change the compiler's built-in header. The
        // macros that configure that header have underscores.
        let is_plain = |name: &str| !name.contains('_') && name != "NDEBUG";
        let plain = program.defines.extract_if(.., |(name, _)| is_plain(name));
        let lines: String =
            plain.map(|(name, value)| format!("#define {name} {value}\n\n")).collect();
        if !lines.is_empty() {
            program.text = format!("{lines}#line 1\n{}", program.text);
        }
        if program.headers.iter().all(|(name, _)| name != "corral.h") {
            program.headers.push(("corral.h".into(), headers::CORRAL_H.into()));
        }
        Ok(program)
    }
}

fn is_single_line(text: &str) -> bool {
    !text.contains(['\0', '\n', '\r'])
}

pub(super) fn is_header_name(name: &str) -> bool {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    is_plain && !name.is_empty() && is_single_line(name)
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Source {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Source {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}
