//! Run-time compilation.
//!
//! PTX is for NVIDIA's GPUs alone, so a [`Ptx`] from here holds the source. It is compiled once for the
//! first device, to report its errors, and again for any other kind of device that loads it.

use std::ffi::CString;
use std::fmt::{self, Write};
use std::path::PathBuf;

use corral_gpu::{Error, Source};

use crate::error::make_invalid_error;

/// How source starts, and how its first line ends if it is candle's. `cudaforge` writes these too.
const SOURCE: &str = "// CUDA source for Corral";
const INDEPENDENT: &str = ", whose kernels share no variables";
/// The lines after the first may each give the compiler an option.
const OPTION: &str = "// option ";

/// Something to load: source from this crate or from `cudaforge`, real PTX, or a cubin.
#[derive(Clone, Debug)]
pub struct Ptx(PtxContents);

#[derive(Clone, Debug)]
enum PtxContents {
    Bytes(Vec<u8>),
    File(PathBuf),
}

pub(crate) enum Code {
    Source(Source),
    Independent(Source),
    Image(Vec<u8>),
}

impl Ptx {
    /// A file, which is read when it is loaded.
    pub fn from_file<P: Into<PathBuf>>(path: P) -> Self {
        Self(PtxContents::File(path.into()))
    }

    /// Text.
    pub fn from_src<S: Into<String>>(src: S) -> Self {
        Self::from_binary(src.into().into_bytes())
    }

    /// A cubin.
    pub fn from_binary(data: Vec<u8>) -> Self {
        Self(PtxContents::Bytes(data))
    }

    /// Text that [`from_src`](Self::from_src) takes. Panics if its file can't be read, as cudarc's does.
    pub fn to_src(&self) -> String {
        String::from_utf8_lossy(&self.clone().into_bytes().expect("reading a Ptx")).into_owned()
    }

    fn into_bytes(self) -> Result<Vec<u8>, Error> {
        match self.0 {
            PtxContents::Bytes(bytes) => Ok(bytes),
            PtxContents::File(path) => std::fs::read(&path).map_err(|cause| {
                make_invalid_error(format!("cannot read {}: {cause}", path.display()))
            }),
        }
    }

    pub(crate) fn into_code(self) -> Result<Code, Error> {
        let bytes = self.into_bytes()?;
        let Some(rest) = bytes.strip_prefix(SOURCE.as_bytes()) else {
            return Ok(Code::Image(bytes));
        };
        let text = String::from_utf8_lossy(&bytes);
        let options = text.lines().skip(1).map_while(|line| line.strip_prefix(OPTION));
        let source = options.fold(Source::new(&*text).with_name("kernel.cu"), Source::with_option);
        Ok(if rest.starts_with(INDEPENDENT.as_bytes()) {
            Code::Independent(source)
        } else {
            Code::Source(source)
        })
    }
}

impl<S: Into<String>> From<S> for Ptx {
    fn from(text: S) -> Self {
        Self::from_src(text)
    }
}

/// How to compile. What only tunes NVIDIA's code is used on NVIDIA's GPUs, and left out elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    /// Flush subnormal floats to zero.
    pub ftz: Option<bool>,
    /// Round square roots correctly.
    pub prec_sqrt: Option<bool>,
    /// Round quotients correctly.
    pub prec_div: Option<bool>,
    /// Fuse multiplications with additions.
    pub fmad: Option<bool>,
    /// NVRTC's options. `-D`, `-U` and `-I` are used everywhere.
    pub options: Vec<String>,
    /// Use the fast forms of maths functions.
    pub use_fast_math: Option<bool>,
    /// The most registers that a thread may have.
    pub maxrregcount: Option<usize>,
    /// Directories to search for headers.
    pub include_paths: Vec<String>,
    /// Ignored: the architecture is the device's.
    pub arch: Option<&'static str>,
    /// The file name that diagnostics show.
    pub name: Option<String>,
}

impl CompileOptions {
    fn list(&self, is_nvidia: bool) -> Vec<String> {
        let switches = [
            ("ftz", self.ftz),
            ("prec-sqrt", self.prec_sqrt),
            ("prec-div", self.prec_div),
            ("fmad", self.fmad),
        ];
        let switches =
            switches.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let all = switches
            .chain(self.use_fast_math.filter(|&on| on).map(|_| "--use_fast_math".into()))
            .chain(self.maxrregcount.map(|count| format!("--maxrregcount={count}")))
            .chain(self.include_paths.iter().map(|path| format!("-I{path}")))
            .chain(self.options.iter().cloned());
        let is_portable = |option: &str| {
            ["-D", "-U", "-I", "--define-macro", "--include-path", "--std", "-std"]
                .iter()
                .any(|start| option.starts_with(start))
        };
        all.filter(|option| is_nvidia || is_portable(option)).collect()
    }
}

/// Why source did not compile.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompileError {
    /// The compiler, or the search for a device to compile for, failed.
    #[non_exhaustive]
    CompileError {
        /// The options that it was given.
        options: Vec<String>,
        /// What it said.
        log: CString,
    },
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::CompileError { log, .. } = self;
        f.write_str(&log.to_string_lossy())
    }
}

impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CompileError {}

/// Compiles CUDA source.
pub fn compile_ptx<S: AsRef<str>>(src: S) -> Result<Ptx, CompileError> {
    compile_ptx_with_opts(src, CompileOptions::default())
}

/// The same, with options.
pub fn compile_ptx_with_opts<S: AsRef<str>>(
    src: S,
    opts: CompileOptions,
) -> Result<Ptx, CompileError> {
    let compile = || {
        let device = crate::gpu::open(0)?;
        let mut text = format!("{SOURCE}\n");
        for option in opts.list(device.info().backend == "cuda") {
            if option.contains(['\n', '\r']) {
                return Err(make_invalid_error(format!(
                    "the option {option:?} must be one line of text"
                )));
            }
            _ = writeln!(text, "{OPTION}{option}");
        }
        let name =
            opts.name.as_deref().unwrap_or("kernel.cu").replace(['"', '\\', '\n', '\r'], "_");
        let ptx = Ptx::from_src(format!("{text}#line 1 \"{name}\"\n{}", src.as_ref()));
        if let Code::Source(source) = ptx.clone().into_code()? {
            device.compiler()?.compile(source)?;
        }
        Ok(ptx)
    };
    compile().map_err(|error: Error| {
        let log = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
        CompileError::CompileError { options: opts.list(true), log }
    })
}
