//! Loading an image, and running its kernels.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corral_core::backend::{FunctionInfo, Region};
use corral_core::{Error, ErrorKind, Grid, Result};
use libloading::Library;
use parking_lot::Mutex;

use crate::compile::{RUNTIME_SYMBOL, processor, variables};
use crate::image::{Image, KernelImage, Layout, Target};
use crate::lines::Lines;
use crate::run::abi::{BeginBlock, Entry, Place, Runtime};
use crate::{Element, Fault, FaultKind, Launch, run};

/// A loaded image. Each load has its own copy of the `__device__` variables.
#[derive(Clone, Debug)]
pub struct Module(Arc<Loaded>);

#[derive(Debug)]
pub(crate) struct Loaded {
    pub version: u32,
    pub lines: Lines,
    /// The warnings given so far, by their kind and their places in the code.
    pub warned: Mutex<HashSet<(FaultKind, u32, u32)>>,
    pub target: Target,
    pub layout: Layout,
    /// The load address.
    pub base: usize,
    begin_block: BeginBlock,
    kernels: Vec<KernelImage>,
    /// By symbol, as offsets from the load address.
    variables: HashMap<String, Range<usize>>,
    _library: Library,
}

impl Loaded {
    pub fn variable(&self, symbol: &str) -> Option<Region> {
        let range = self.variables.get(symbol)?;
        Some(Region::new((self.base + range.start) as u64, range.len()))
    }

    /// The symbol of the variable that holds `address`.
    pub fn variable_at(&self, address: usize) -> Option<&str> {
        let offset = address.checked_sub(self.base)?;
        self.variables.iter().find(|(_, range)| range.contains(&offset)).map(|(name, _)| &**name)
    }

    /// Sets this host thread's built-in variables, and returns where its thread-local block starts.
    pub fn begin_block(&self, grid: Grid, block_index: [u32; 3]) -> usize {
        let place = Place { block_index, block_size: grid.threads, grid_size: grid.blocks };
        // SAFETY: the library is loaded, and the function touches only this thread's variables.
        unsafe { (self.begin_block)(&place) as usize - self.layout.anchor }
    }
}

impl Module {
    /// Loads an image. None of its code runs until a launch.
    ///
    /// # Safety
    ///
    /// `image` was not forged. What a [`HostCompiler`](crate::HostCompiler) made is fine, and so are
    /// damaged images and other formats, which are refused.
    pub unsafe fn load(image: &[u8]) -> Result<Self> {
        let Image { version, target, layout, kernels, library, sources } = Image::decode(image)?;
        if target.processor != processor() {
            let (theirs, ours) = (&target.processor, processor());
            let message = format!("this image was compiled for {theirs}, but the host is {ours}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let failed = |cause: &dyn std::error::Error| {
            let detail = cause.source().map(|source| format!(": {source}")).unwrap_or_default();
            Error::new(ErrorKind::Driver, format!("loading a mock kernel image: {cause}{detail}"))
        };
        let variables = variables(library)?;
        let has_lines = !sources.is_empty();
        let lines =
            if has_lines { Lines { library: library.into(), sources } } else { Lines::default() };
        let file = memory_file(library).map_err(|error| failed(&error))?;
        // SAFETY: the compiler checked that the library has no initialisers or finalisers.
        let library =
            unsafe { Library::new(unique_path(&file)) }.map_err(|error| failed(&error))?;
        // SAFETY: every image defines this symbol, and its version says that it is a `Runtime`.
        let runtime = *unsafe { library.get::<*mut Runtime>(RUNTIME_SYMBOL) }
            .map_err(|error| failed(&error))?;
        // SAFETY: the library is a fresh copy, so nothing else refers to its `Runtime`. That of
        // version 1 ends before `located`, and that of version 2 before `find_space`.
        let begin_block = unsafe {
            (&raw mut (*runtime).hooks).write(run::HOOKS);
            if version > 1 {
                (&raw mut (*runtime).located).write(run::LOCATED_HOOKS);
            }
            if version > 2 {
                (&raw mut (*runtime).find_space).write(run::find_space);
            }
            (*runtime).begin_block
        };
        let base = runtime as usize - layout.runtime;
        Ok(Self(Arc::new(Loaded {
            version,
            lines,
            warned: Mutex::default(),
            target,
            layout,
            base,
            begin_block,
            kernels,
            variables,
            _library: library,
        })))
    }

    /// The wave width that it was compiled for.
    pub fn wave_width(&self) -> u32 {
        self.0.target.wave_width
    }

    /// The names of its kernels, sorted. They are mangled unless a kernel is `extern "C"`.
    pub fn kernel_names(&self) -> Vec<String> {
        self.0.kernels.iter().map(|kernel| kernel.info.signature.name.clone()).collect()
    }

    /// Where the variable with that symbol is, while the module stays loaded.
    pub fn variable(&self, symbol: &str) -> Option<Region> {
        self.0.variable(symbol)
    }

    /// The symbols of its writable variables.
    pub fn list_variables(&self) -> Vec<String> {
        let variables = self.0.variables.iter().filter(|(_, range)| !range.is_empty());
        variables.map(|(symbol, _)| symbol.clone()).collect()
    }

    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let index = self.0.kernels.iter().position(|kernel| kernel.info.signature.name == name);
        let index = index.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the module has no kernel named {name:?}"))
        })?;
        // SAFETY: the descriptor lies in the loaded library, and starts with the entry point.
        let entry = unsafe { *((self.0.base + self.0.kernels[index].descriptor) as *const Entry) };
        Ok(Kernel { module: self.0.clone(), index, entry })
    }
}

/// A kernel. It keeps its module loaded.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) module: Arc<Loaded>,
    pub(crate) entry: Entry,
    index: usize,
}

impl Kernel {
    /// Its signature and limits.
    pub fn info(&self) -> &FunctionInfo {
        &self.image().info
    }

    /// For each parameter, what its target holds.
    pub fn elements(&self) -> &[Element] {
        &self.image().elements
    }

    /// The most blocks of this size in a cooperative launch. Each takes a host thread, and each of its
    /// threads a stack.
    pub fn cooperative_limit(threads: u32) -> u32 {
        ((16 << 10) / threads.max(1)).min(256)
    }

    /// Runs the kernel to its end, or to its first fault.
    ///
    /// # Safety
    ///
    /// Each view is live host memory, to which no Rust reference conflicts with its access. The
    /// kernel is native code: checks stop its mistakes, but it must not set out to evade them, and
    /// if compiled without checks it must keep to its views and its stack.
    pub unsafe fn run(&self, launch: &Launch<'_>) -> Result<(), Fault> {
        // SAFETY: the conditions are the same.
        unsafe { run::grid(self, launch) }
    }

    pub(crate) fn image(&self) -> &KernelImage {
        &self.module.kernels[self.index]
    }
}

/// A file that needs no writable or executable directory.
fn memory_file(contents: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"corral-kernels".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(contents)?;
    Ok(file)
}

/// The loader knows a library by its path, and descriptor numbers come round again. So a serial
/// number is spelt into the path, in components that lead nowhere.
fn unique_path(file: &File) -> String {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let serial = format!("{:b}", LOADS.fetch_add(1, Ordering::Relaxed));
    let detour = serial.replace('0', "/").replace('1', "./");
    // A debugger opens the path too, and to it `self` is the debugger.
    let process = std::fs::read_link("/proc/self").unwrap_or_else(|_| "self".into());
    format!("/proc/{}/fd/{detour}{}", process.display(), file.as_raw_fd())
}
