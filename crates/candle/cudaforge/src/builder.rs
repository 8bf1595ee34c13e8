//! Chooses kernel files, and writes them out for the crate that is being built.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use glob::Pattern;

use crate::flatten::flatten;
use crate::{Error, Result};

/// The first line of what stands for PTX. `cudarc` looks for these.
const SOURCE: &str = "// CUDA source for Corral";
const INDEPENDENT: &str = ", whose kernels share no variables";

/// The Rust file that [`PtxOutput::write`] made last.
static BINDINGS: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Chooses the kernel files of a crate.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KernelBuilder {
    directories: Vec<PathBuf>,
    files: Vec<PathBuf>,
    excluded: Vec<String>,
    include_dirs: Vec<PathBuf>,
    /// `#define` lines.
    macros: String,
}

impl KernelBuilder {
    /// A builder with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds every `.cu` file in and below a directory.
    pub fn source_dir<P: AsRef<Path>>(mut self, dir: P) -> Self {
        self.directories.push(dir.as_ref().into());
        self
    }

    /// Adds files.
    pub fn source_files<I: IntoIterator<Item = P>, P: AsRef<Path>>(mut self, files: I) -> Self {
        self.files.extend(files.into_iter().map(|file| file.as_ref().into()));
        self
    }

    /// Leaves out the files whose names match a glob.
    pub fn exclude(mut self, patterns: &[&str]) -> Self {
        self.excluded.extend(patterns.iter().copied().map(String::from));
        self
    }

    /// Adds a directory to search for headers.
    pub fn include_path<P: Into<PathBuf>>(mut self, path: P) -> Self {
        self.include_dirs.push(path.into());
        self
    }

    /// Takes an option for nvcc. `-D` and `-I` are kept; the rest only tune what nvcc makes.
    pub fn arg(mut self, arg: &str) -> Self {
        if let Some(definition) = arg.strip_prefix("-D") {
            let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
            _ = writeln!(self.macros, "#define {name} {value}");
        }
        self.include_dirs.extend(arg.strip_prefix("-I").map(PathBuf::from));
        self
    }

    /// Takes several options.
    pub fn args<I: IntoIterator<Item = S>, S: AsRef<str>>(self, args: I) -> Self {
        args.into_iter().fold(self, |builder, arg| builder.arg(arg.as_ref()))
    }

    /// Writes each file, with its headers, to `NAME.ptx` in `OUT_DIR`.
    pub fn build_ptx(&self) -> Result<PtxOutput> {
        self.pack_files("ptx").map(PtxOutput)
    }

    /// Stands for the library of host code that candle-kernels links.
    ///
    /// Corral's `cudarc` has that library's functions in Rust, and needs the kernels beside them. So
    /// this makes empty libraries for the linker, and has the bindings that were written last hand
    /// `cudarc` the source when the program starts.
    pub fn build_lib<P: Into<PathBuf>>(&self, out_file: P) -> Result<()> {
        let bindings = BINDINGS.lock().ok().and_then(|path| path.clone()).filter(|_| is_candle());
        let bindings = bindings.ok_or_else(|| {
            Error("Corral's cudaforge compiles no host code, and stands in only for candle-kernels' library".into())
        })?;
        let library = out_file.into();
        let others = list_stub_libraries(&env::var("TARGET").unwrap_or_default());
        for path in others.iter().map(|name| library.with_file_name(name)).chain([library.clone()])
        {
            write(&path, "!<arch>\n")?;
        }
        let files = self
            .pack_files("cu")?
            .into_iter()
            .map(|stem| format!("({stem:?}, {}),", format_include(&stem, "cu")));
        let registration =
            include_str!("registration.in").replace("FILES", &files.collect::<String>());
        let written = fs::read_to_string(&bindings)
            .map_err(|cause| Error(format!("cannot read {}: {cause}", bindings.display())))?;
        write(&bindings, &(written + &registration))
    }

    /// Returns the files' stems.
    fn pack_files(&self, extension: &str) -> Result<Vec<String>> {
        let out = PathBuf::from(
            env::var_os("OUT_DIR")
                .ok_or_else(|| Error("OUT_DIR is not set; this is for build scripts".into()))?,
        );
        let heading =
            format!("{SOURCE}{}\n{}", if is_candle() { INDEPENDENT } else { "" }, self.macros);
        let pack = |file: PathBuf| {
            println!(
                "cargo::rerun-if-changed={}",
                file.parent().filter(|directory| directory.is_dir()).unwrap_or(&file).display()
            );
            let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            write(
                &out.join(format!("{stem}.{extension}")),
                &(heading.clone() + &flatten(&file, &self.include_dirs)?),
            )?;
            Ok(stem)
        };
        self.list_files()?.into_iter().map(pack).collect()
    }

    fn list_files(&self) -> Result<Vec<PathBuf>> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error(format!("cannot list the kernel files: {cause}"));
        let excluded = self
            .excluded
            .iter()
            .map(|pattern| Pattern::new(pattern).map_err(|cause| invalid(&cause)));
        let excluded = excluded.collect::<Result<Vec<_>>>()?;
        let mut files = self.files.clone();
        for directory in &self.directories {
            let pattern = format!("{}/**/*.cu", Pattern::escape(&directory.to_string_lossy()));
            for file in glob::glob(&pattern).map_err(|cause| invalid(&cause))? {
                files.push(file.map_err(|cause| invalid(&cause))?);
            }
        }
        files.retain(|file| {
            !excluded.iter().any(|pattern| {
                pattern.matches(&file.file_name().unwrap_or_default().to_string_lossy())
            })
        });
        Ok(files)
    }
}

/// The files that [`KernelBuilder::build_ptx`] packed.
#[derive(Debug)]
pub struct PtxOutput(Vec<String>);

impl PtxOutput {
    /// Writes Rust source with a `&str` constant for each file, named after it in capitals.
    pub fn write<P: AsRef<Path>>(&self, out: P) -> Result<()> {
        let constant = |stem: &String| {
            let name = stem.to_uppercase().replace(['.', '-'], "_");
            format!("pub const {name}: &str = {};\n", format_include(stem, "ptx"))
        };
        if let Ok(mut bindings) = BINDINGS.lock() {
            *bindings = Some(out.as_ref().into());
        }
        write(out.as_ref(), &self.0.iter().map(constant).collect::<String>())
    }
}

/// The files that a target's linker looks for when candle-kernels names its libraries.
fn list_stub_libraries(target: &str) -> &'static [&'static str] {
    if target.contains("msvc") {
        &["cudart.lib", "moe.lib"]
    } else if target.contains("apple") {
        // Apple ships no libstdc++. Elsewhere an empty one would hide the real one from other crates.
        &["libcudart.a", "libstdc++.a"]
    } else {
        &["libcudart.a"]
    }
}

fn is_candle() -> bool {
    env::var("CARGO_PKG_NAME").is_ok_and(|name| name == "candle-kernels")
}

/// A Rust expression for the text of a packed file.
fn format_include(stem: &str, extension: &str) -> String {
    format!("include_str!(concat!(env!(\"OUT_DIR\"), {:?}))", format!("/{stem}.{extension}"))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)
        .map_err(|cause| Error(format!("cannot write {}: {cause}", path.display())))
}
