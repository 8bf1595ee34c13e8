//! Opens each library once, and remembers a failure as well as a success.

mod search;
mod system;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use corral_core::{Error, LibraryInfo, Result};
use corral_vendor::loader::Library;
pub use search::Search;
pub use system::System;

use crate::error::error;
use crate::sys::cublas::{self, Cublas};
use crate::sys::cublaslt;
use crate::sys::cudnn::{self, Cudnn};
use crate::sys::driver::{self, Driver};
use crate::sys::nvrtc::{self, Nvrtc};

/// The toolkits whose libraries these bindings fit, newest first.
const TOOLKITS: [i32; 2] = [13, 12];

/// cuDNN's sub-libraries, in dependency order. cuDNN opens them by name and aborts the process if
/// it cannot, so they are loaded first.
const CUDNN_SUBLIBRARIES: [&str; 6] =
    ["graph", "ops", "cnn", "engines_precompiled", "engines_runtime_compiled", "heuristic"];

/// A library's functions, with where they came from.
pub struct Loaded<T: ?Sized> {
    pub functions: Arc<T>,
    pub path: PathBuf,
    /// Major first.
    pub version: Vec<i32>,
}

impl<T: ?Sized> Loaded<T> {
    pub fn version_text(&self) -> String {
        self.version.iter().map(i32::to_string).collect::<Vec<_>>().join(".")
    }

    fn get_library_info(&self, name: &str) -> LibraryInfo {
        let mut info = LibraryInfo::default();
        info.name = name.into();
        info.path = self.path.clone();
        info.version = Some(self.version_text());
        info
    }
}

type Slot<T> = OnceLock<Result<Loaded<T>>>;

/// The vendor's libraries, each loaded on first use.
pub struct Libraries {
    search: Search,
    driver: Slot<dyn Driver>,
    nvrtc: Slot<dyn Nvrtc>,
    cublas: Slot<dyn Cublas>,
    cublaslt: Slot<dyn cublaslt::CublasLt>,
    cudnn: Slot<dyn Cudnn>,
    nccl: Slot<corral_nccl::Library>,
}

impl Libraries {
    pub fn new(search: Search) -> Self {
        Self {
            search,
            driver: OnceLock::new(),
            nvrtc: OnceLock::new(),
            cublas: OnceLock::new(),
            cublaslt: OnceLock::new(),
            cudnn: OnceLock::new(),
            nccl: OnceLock::new(),
        }
    }

    /// An installation that holds this driver and nothing else.
    #[cfg(test)]
    pub fn with_driver(functions: Arc<dyn Driver>) -> Self {
        let loaded = Loaded { functions, path: "libcuda.so.580.1.2".into(), version: vec![13, 0] };
        Self { driver: Ok(loaded).into(), ..Self::new(Search::from_directories([])) }
    }

    /// Loads everything, and lists what loaded.
    pub fn list_loaded(&self) -> Vec<LibraryInfo> {
        let driver = self.driver().map(|library| library.get_library_info("CUDA driver"));
        let nvrtc = self.nvrtc().map(|library| library.get_library_info("NVRTC"));
        let cublas = self.cublas().map(|library| library.get_library_info("cuBLAS"));
        let cudnn = self.cudnn().map(|library| library.get_library_info("cuDNN"));
        let nccl = self.nccl().map(|library| library.get_library_info("NCCL"));
        [driver, nvrtc, cublas, cudnn, nccl].into_iter().flatten().collect()
    }

    pub fn driver(&self) -> Result<&Loaded<dyn Driver>> {
        load_once(&self.driver, || {
            System::HOST.require_cuda()?;
            self.search.find(&[System::HOST.driver_file_name()], open_driver).map_err(|report| {
                error!(
                    NoDevice,
                    "no usable NVIDIA driver: {report}. Install NVIDIA's driver, release 550 or \
                     later; in a container, pass the GPU in (docker run --gpus all)"
                )
            })
        })
    }

    pub fn nvrtc(&self) -> Result<&Loaded<dyn Nvrtc>> {
        load_once(&self.nvrtc, || {
            System::HOST.require_cuda()?;
            let found = self.search.find(&self.list_file_names("nvrtc"), open_nvrtc);
            found.map_err(|report| make_missing_error("NVRTC", "nvidia-cuda-nvrtc", &report))
        })
    }

    pub fn cublas(&self) -> Result<&Loaded<dyn Cublas>> {
        load_once(&self.cublas, || {
            let found = self.search.find(&self.list_file_names("cublas"), open_cublas);
            found.map_err(|report| make_missing_error("cuBLAS", "nvidia-cublas", &report))
        })
    }

    /// The cuBLASLt that cuBLAS has loaded, since the two share handles.
    pub fn cublaslt(&self) -> Result<&Loaded<dyn cublaslt::CublasLt>> {
        load_once(&self.cublaslt, || {
            let Loaded { path, version, .. } = self.cublas()?;
            let open = || {
                let library = Library::open(&System::HOST.cublaslt_path(path, version[0]))?;
                // SAFETY: these are the symbols of the cuBLASLt that cuBLAS depends on.
                unsafe { cublaslt::Functions::load(|name| library.symbol(name)) }
                    .map_err(describe_missing_symbol)
            };
            let table = open()
                .map_err(|report| make_missing_error("cuBLASLt", "nvidia-cublas", &report))?;
            Ok(Loaded { functions: Arc::new(table), path: path.clone(), version: version.clone() })
        })
    }

    pub fn cudnn(&self) -> Result<&Loaded<dyn Cudnn>> {
        load_once(&self.cudnn, || {
            // cuDNN asks the loader for these by name, which finds them once they are loaded.
            let cublas = self.cublas().map_err(|error| error.context("cuDNN needs cuBLAS"))?;
            let _ = self.nvrtc();
            let toolkit = cublas.version[0];
            let search = self.search.with_cudnn(toolkit);
            let found = search.find(&[System::HOST.library_file_name("cudnn", 9)], |library| {
                open_cudnn(library, toolkit)
            });
            found.map_err(|report| {
                make_missing_error("cuDNN 9", &format!("nvidia-cudnn-cu{toolkit}"), &report)
            })
        })
    }

    pub fn nccl(&self) -> Result<&Loaded<corral_nccl::Library>> {
        load_once(&self.nccl, || {
            let found = self.search.find(&[System::HOST.nccl_file_name()?], open_nccl);
            found.map_err(|report| make_missing_error("NCCL", "nvidia-nccl-cu13", &report))
        })
    }

    /// The file names of a toolkit library, leaving out toolkits that are too new for the driver.
    fn list_file_names(&self, library: &str) -> Vec<String> {
        let newest = self.driver().map_or(i32::MAX, |driver| driver.version[0]);
        let usable = TOOLKITS.iter().filter(|&&major| major <= newest);
        usable.map(|&major| System::HOST.library_file_name(library, major)).collect()
    }
}

fn load_once<T: ?Sized>(
    slot: &Slot<T>,
    load: impl FnOnce() -> Result<Loaded<T>>,
) -> Result<&Loaded<T>> {
    slot.get_or_init(load).as_ref().map_err(Error::clone)
}

fn make_missing_error(library: &str, wheel: &str, report: &str) -> Error {
    error!(
        Unsupported,
        "no usable {library}: {report}. Install it from NVIDIA (or the Python package {wheel}), \
         and list its directory in CORRAL_CUDA_PATH"
    )
}

fn describe_missing_symbol(symbol: &str) -> String {
    format!("it lacks {symbol}, so it is too old or is another library")
}

fn open_driver(library: Library) -> Result<Loaded<dyn Driver>, String> {
    let mut version = 0;
    // SAFETY: these are the driver's symbols, and its version can be read before `cuInit`.
    let table = unsafe {
        let table = driver::Functions::load(|name| library.symbol(name))
            .map_err(describe_missing_symbol)?;
        table.cuDriverGetVersion(&mut version);
        table
    };
    if version < 12040 {
        return Err("it is a stub, or is older than CUDA 12.4".into());
    }
    let version = vec![version / 1000, version % 1000 / 10];
    // On Linux, the driver's real file is named for its release.
    Ok(Loaded { functions: Arc::new(table), path: library.real_path(), version })
}

fn open_nvrtc(library: Library) -> Result<Loaded<dyn Nvrtc>, String> {
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: these are NVRTC's symbols, and it writes two integers.
    let table = unsafe {
        let table =
            nvrtc::Functions::load(|name| library.symbol(name)).map_err(describe_missing_symbol)?;
        table.nvrtcVersion(&mut major, &mut minor);
        table
    };
    let path = library.real_path();
    preload_dependency(&path, &System::HOST.nvrtc_builtins(major, minor))?;
    Ok(Loaded { functions: Arc::new(table), path, version: vec![major, minor] })
}

fn open_cublas(library: Library) -> Result<Loaded<dyn Cublas>, String> {
    use cublas::{MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
    // SAFETY: these are cuBLAS's symbols.
    let table = unsafe { cublas::Functions::load(|name| library.symbol(name)) }
        .map_err(describe_missing_symbol)?;
    let mut version = vec![0; 3];
    for (property, value) in [MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL].iter().zip(&mut version) {
        // SAFETY: it writes one integer.
        unsafe { table.cublasGetProperty(*property, value) };
    }
    Ok(Loaded { functions: Arc::new(table), path: library.real_path(), version })
}

fn open_cudnn(library: Library, toolkit: i32) -> Result<Loaded<dyn Cudnn>, String> {
    use cudnn::{MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL};
    // SAFETY: these are cuDNN's symbols.
    let table = unsafe { cudnn::Functions::load(|name| library.symbol(name)) }
        .map_err(describe_missing_symbol)?;
    let path = library.real_path();
    for part in CUDNN_SUBLIBRARIES {
        preload_dependency(&path, &System::HOST.library_file_name(&format!("cudnn_{part}"), 9))?;
    }
    // SAFETY: it takes nothing, and the part that implements it is loaded.
    let built_for = unsafe { table.cudnnGetCudartVersion() } / 1000;
    if built_for as i32 != toolkit {
        return Err(format!("it is built for CUDA {built_for}, and cuBLAS for CUDA {toolkit}"));
    }
    let mut version = vec![0; 3];
    for (property, value) in [MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL].iter().zip(&mut version) {
        // SAFETY: it writes one integer.
        unsafe { table.cudnnGetProperty(*property, value) };
    }
    Ok(Loaded { functions: Arc::new(table), path, version })
}

fn open_nccl(library: Library) -> Result<Loaded<corral_nccl::Library>, String> {
    // SAFETY: these are NCCL's symbols, and a library is never closed.
    let bound = unsafe { corral_nccl::Library::bind(&|name| library.symbol(name)) }?;
    let path = library.real_path();
    let version = bound.version().into();
    Ok(Loaded { functions: Arc::new(bound), path, version })
}

/// Loads a file that `library` will later ask the loader for by name.
fn preload_dependency(library: &Path, name: &str) -> Result<(), String> {
    let beside = library.with_file_name(name);
    let path = if beside.exists() { &beside } else { Path::new(name) };
    Library::open(path).map(drop).map_err(|problem| format!("it needs {name}: {problem}"))
}
