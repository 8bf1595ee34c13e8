//! Corral's own kernels, compiled for a device when they are first needed.

use std::collections::HashMap;
use std::sync::Arc;

use arrayvec::ArrayVec;
use corral_dialect::Language;
use hashlink::LruCache;

use super::tensor::Code;
use crate::basics::{DType, Grid, Mutex, Result};
use crate::handles::{Device, Entry, Loaded, Source};

/// A file of kernels.
#[derive(Clone, Copy)]
pub(crate) struct File {
    pub(crate) name: &'static str,
    pub(crate) text: &'static str,
    /// Name and text.
    pub(crate) headers: &'static [(&'static str, &'static str)],
}

/// The most tensors that a kernel has.
pub(crate) const MAX_OPERANDS: usize = 10;

/// A macro's value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Macro {
    Number(i64),
    /// The body of an expression's function.
    Code(Code),
    /// `None` is an operand that is not given.
    Types(ArrayVec<Option<DType>, MAX_OPERANDS>),
}

pub(crate) type Macros = Vec<(&'static str, Macro)>;

impl From<usize> for Macro {
    fn from(number: usize) -> Self {
        Self::Number(number as i64)
    }
}

impl From<bool> for Macro {
    fn from(is_set: bool) -> Self {
        Self::Number(is_set.into())
    }
}

impl From<DType> for Macro {
    fn from(dtype: DType) -> Self {
        Self::Types([Some(dtype)].into_iter().collect())
    }
}

impl Macro {
    fn to_source_text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Code(code) => code.to_string(),
            Self::Types(types) => {
                let name = |dtype: &Option<DType>| {
                    dtype.map_or("Absent".into(), |dtype| dtype.to_string())
                };
                types.iter().map(name).collect::<Vec<_>>().join(",")
            }
        }
    }
}

/// A file, and the types of its macros.
type Instance = (&'static str, Vec<DType>);

/// A file, the kernel's name and the macros.
type Variant = (&'static str, &'static str, Macros);

/// How many variants stay loaded on a device.
const MAX_LOADED_VARIANTS: usize = 4096;

struct Builtins {
    /// There is at most one for each file and element type.
    modules: Mutex<HashMap<Instance, Arc<Loaded>>>,
    variants: Mutex<LruCache<Variant, Arc<Entry>>>,
}

impl Default for Builtins {
    fn default() -> Self {
        Self { modules: Mutex::default(), variants: Mutex::new(LruCache::new(MAX_LOADED_VARIANTS)) }
    }
}

fn get_cpp_type_name(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        other => format!("corral::{other}"),
    }
}

/// For kernels that loop over `elements` in steps of the whole grid.
pub(crate) fn strided_grid(elements: usize) -> Grid {
    Grid::covering(elements.min(1 << 24))
}

impl Device {
    /// A kernel of a file whose macros `T0`, `T1`, … stand for `types`.
    pub(crate) fn builtin(&self, file: File, types: &[DType], kernel: &str) -> Result<Arc<Entry>> {
        let builtins = self.resources().states.get_or_try_init(|| Ok(Builtins::default()))?;
        let modules = &builtins.modules;
        let variant = (file.name, types.to_vec());
        let cached = modules.lock().get(&variant).cloned();
        if let Some(module) = cached {
            return module.entry(kernel);
        }
        let macros = types
            .iter()
            .enumerate()
            .map(|(index, dtype)| (format!("T{index}"), get_cpp_type_name(*dtype)));
        let module = self.build(file.source(macros), kernel)?;
        let module = modules.lock().entry(variant).or_insert_with(|| module.clone()).clone();
        module.entry(kernel)
    }

    /// A variant of a file's only kernel. The file calls it `NAME`, so that profiles can tell its
    /// uses apart.
    pub(crate) fn specialized(
        &self,
        file: File,
        name: &'static str,
        macros: Macros,
    ) -> Result<Arc<Entry>> {
        let builtins = self.resources().states.get_or_try_init(|| Ok(Builtins::default()))?;
        let variant = (file.name, name, macros);
        if let Some(cached) = builtins.variants.lock().get(&variant) {
            return Ok(cached.clone());
        }
        let variant_macros =
            variant.2.iter().map(|(name, value)| (name.to_string(), value.to_source_text()));
        let macros: Vec<_> =
            [("NAME".into(), name.into())].into_iter().chain(variant_macros).collect();
        let definitions: Vec<_> =
            macros.iter().map(|(name, value)| format!("{name}={value}")).collect();
        tracing::debug!(
            file = file.name,
            macros = definitions.join("|"),
            "building a portable kernel"
        );
        let entry = self.build(file.source(macros).with_kernel(name), name)?.entry(name)?;
        builtins.variants.lock().insert(variant, entry.clone());
        Ok(entry)
    }

    fn build(&self, source: Source, kernel: &str) -> Result<Arc<Loaded>> {
        let image = self.compiler().and_then(|compiler| compiler.compile(source));
        let image = image
            .map_err(|error| error.context(format_args!("building Corral's {kernel} kernel")))?;
        // SAFETY: this device's own compiler made the image.
        unsafe { Loaded::new(self, &image, true) }
    }
}

impl File {
    fn source(self, macros: impl IntoIterator<Item = (String, String)>) -> Source {
        let source = Source::new(self.text).with_name(self.name).with_language(Language::Hip);
        let source = self
            .headers
            .iter()
            .fold(source, |source, (name, text)| source.with_header(*name, *text));
        macros.into_iter().fold(source, |source, (name, value)| source.with_define(name, value))
    }
}
