use std::fmt;
use std::sync::Arc;

use super::cache::{self, Entry};
use super::loaded::{mark_const, split_notes};
use super::{Diagnostics, attempts, eviction};
use crate::backend;
use crate::backend::registry;
use crate::basics::{ErrorKind, Result, Signature, error, process};
use crate::engine::trace::Scope;
use crate::handles::{Device, Source};

/// Compiles kernels for one architecture, with or without such a device at hand.
///
/// Images are cached on disk, under `CORRAL_CACHE_DIR` (`off` for none) or the user's cache directory.
/// Past `CORRAL_CACHE_LIMIT` MiB, by default 1024, the least recently used are removed.
///
/// ```
/// # use corral_gpu::Compiler;
/// let compiler = Compiler::for_architecture("mock")?;
/// let image = compiler.compile(r#"extern "C" __global__ void clear(int* x) { *x = 0; }"#)?;
/// assert_eq!(compiler.inspect(&image)?[0].name, "clear");
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiler(Arc<dyn backend::Compiler>);

impl Compiler {
    /// The compiler for an architecture such as `gfx942`, `sm_90` or `mock`.
    pub fn for_architecture(architecture: &str) -> Result<Self> {
        process::check_driver_allowed()?;
        let architecture = architecture.trim().to_lowercase();
        let mut results =
            registry::list_backends().into_iter().map(|backend| backend.compiler(&architecture));
        let supported =
            results.find(|result| !matches!(result, Err(e) if e.kind() == ErrorKind::Unsupported));
        supported.map(|compiler| compiler.map(Self)).unwrap_or_else(|| {
            Err(error!(
                Unsupported,
                "no backend of this program compiles for {architecture:?}; architectures look like \
                 gfx942, sm_90 or mock"
            ))
        })
    }

    /// Compiles `source` to an image that [`Device::load`] takes. None of its code runs.
    pub fn compile(&self, source: impl Into<Source>) -> Result<Vec<u8>> {
        process::check_driver_allowed()?;
        eviction::get_limit()?;
        let source = source.into();
        let kernels = source.kernels.clone();
        let observer = source.observer.clone();
        let program = source.into_program()?;
        let _span = tracing::debug_span!("compile", name = program.name).entered();
        let mut scope = Scope::call("compile", None);
        scope.set("source", || program.name.as_str());
        scope.set("kernels", || kernels.clone());
        let identity = format!("{} {} {kernels:?}", self.0.identity(), corral_dialect::FINGERPRINT);
        let mut read_entry = |entry: Option<&Entry>| {
            entry?.read().inspect(|_| scope.set("note", || "It was in the cache."))
        };
        let directory = cache::get_directory();
        let entry = directory
            .clone()
            .and_then(|directory| Entry::for_self_contained(directory, &identity, &program));
        if let Some(image) = read_entry(entry.as_ref()) {
            return Ok(image);
        }
        let unit = self
            .0
            .platform()
            .map(|platform| attempts::preprocess(&program, platform))
            .transpose()?;
        let entry = directory
            .and_then(|directory| Entry::new(directory, &identity, &program, unit.as_ref()));
        if let Some(image) = read_entry(entry.as_ref()) {
            return Ok(image);
        }
        let has_files = unit.as_ref().is_some_and(|unit| unit.iter_dependencies().next().is_some());
        let image = observer.observe(&program.name, || match unit {
            Some(unit) => attempts::compile(&*self.0, &program, unit, &kernels),
            None => Ok(self.0.compile(&program)?.image),
        })?;
        // The vendor's compiler may have read a header that changed meanwhile.
        let is_unchanged = |entry: &Entry| {
            let unit = self
                .0
                .platform()
                .and_then(|platform| attempts::preprocess(&program, platform).ok());
            unit.is_some_and(|unit| entry.has_key_of(&identity, &program, &unit))
        };
        if let Some(entry) = entry.filter(|entry| !has_files || is_unchanged(entry)) {
            entry.write(&image);
        }
        Ok(image)
    }

    /// The kernels in an image for this architecture, less any that were refused.
    pub fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        let (image, notes) = split_notes(image)?;
        let mut kernels = self.0.inspect(image)?;
        kernels.retain(|kernel| {
            notes.kernels.get(&kernel.name).is_none_or(|note| note.refusal.is_none())
        });
        kernels.iter_mut().for_each(|kernel| mark_const(kernel, &notes));
        Ok(kernels)
    }

    /// The refusals and warnings of the compile that made an image.
    pub fn diagnostics(&self, image: &[u8]) -> Result<Diagnostics> {
        Ok(Diagnostics::new(&split_notes(image)?.1))
    }
}

impl Device {
    /// The compiler for this device's architecture.
    pub fn compiler(&self) -> Result<Compiler> {
        self.context().call(|device| device.compiler()).map(Compiler)
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compiler").field(&self.0.identity()).finish()
    }
}
