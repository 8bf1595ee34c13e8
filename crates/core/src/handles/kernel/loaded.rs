//! A loaded image and its kernels, as the core's own code holds them.

use std::collections::{BTreeMap, HashMap};
use std::panic::Location;
use std::sync::Arc;

use corral_dialect::{Notes, names, symbols};

use super::Diagnostics;
use crate::backend::{self, FunctionInfo};
use crate::basics::{Access, Capability, Grid, Memory, Mutex, Result, Signature, ensure, error};
use crate::engine::trace::Scope;
use crate::engine::{Backing, Context, Frontier, Span};
use crate::handles::Device;

pub(crate) struct Loaded {
    /// The symbols of the kernels that can run, sorted.
    pub(super) names: Vec<String>,
    notes: Notes,
    pub(super) diagnostics: Diagnostics,
    /// By symbol.
    variables: BTreeMap<String, Span>,
    /// An ordering token for the variables that the host cannot access, if there are any.
    private_variables: Option<Span>,
    /// Whether these are Corral's own kernels.
    pub(crate) builtin: bool,
    /// Only the destructor takes these.
    functions: Mutex<HashMap<String, Arc<dyn backend::Function>>>,
    native: Option<Arc<dyn backend::Module>>,
    pub(crate) context: Arc<Context>,
}

/// A kernel that does not keep its device open.
pub(crate) struct Entry {
    pub(crate) function: Arc<dyn backend::Function>,
    pub(crate) info: FunctionInfo,
    /// Where the last parameter ends.
    pub(crate) args_len: usize,
    /// The module's variables that it may touch, which each launch declares.
    pub(crate) variables: Vec<(Span, Access)>,
    /// Whether it has a barrier across the grid.
    is_cooperative: bool,
    pub(crate) module: Arc<Loaded>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let functions = std::mem::take(self.functions.get_mut());
        self.context.retire_after_all((functions, self.native.take()));
    }
}

impl Loaded {
    /// # Safety
    ///
    /// As for [`Device::load`].
    #[track_caller]
    pub(crate) unsafe fn new(device: &Device, image: &[u8], builtin: bool) -> Result<Arc<Self>> {
        ensure!(!image.is_empty(), InvalidArgument, "the kernel image is empty");
        let context = device.context();
        let (image, notes) = split_notes(image)?;
        let _scope = Scope::call("load a module", None);
        context.collect();
        // SAFETY: the caller guarantees the validity of the image, and the module is retired behind
        // all work.
        let native: Arc<dyn backend::Module> =
            context.call(|device| unsafe { device.load(image) })?.into();
        let mut names = native.kernel_names();
        names.retain(|name| notes.kernels.get(name).is_none_or(|note| note.refusal.is_none()));
        names.sort_unstable();
        let mut variables = BTreeMap::new();
        for symbol in notes.variables.keys() {
            let region = context.call(|_| native.variable(symbol))?;
            // A buffer over a variable keeps the module loaded.
            let backing =
                (Backing::Imported(Mutex::new(Box::new(native.clone()))), Frontier::default());
            let span = Span::new(
                device.create_owner(),
                Memory::Device,
                region,
                backing,
                Location::caller(),
            );
            variables.insert(symbol.clone(), span);
        }
        let is_private =
            |symbol: &String| !variables.contains_key(symbol) && !symbols::is_internal(symbol);
        let has_private_variables = !builtin
            && native.list_writable_variables().is_none_or(|all| all.iter().any(is_private));
        let private_variables = has_private_variables
            .then(|| device.0.create_token("module variables", Location::caller()))
            .transpose()?;
        Ok(Arc::new(Self {
            private_variables,
            names,
            diagnostics: Diagnostics::new(&notes),
            notes,
            variables,
            builtin,
            functions: Mutex::default(),
            native: Some(native),
            context: context.clone(),
        }))
    }

    /// The symbol of the kernel that `name` means.
    fn resolve_symbol(&self, name: &str) -> Result<&str> {
        if let Ok(exact) = self.names.binary_search_by(|known| known.as_str().cmp(name)) {
            return Ok(&self.names[exact]);
        }
        let refused = self.notes.kernels.iter().filter(|(_, note)| note.refusal.is_some());
        let symbol = find_symbol(
            "kernel",
            self.names.iter().chain(refused.map(|(symbol, _)| symbol)),
            name,
        )?;
        match self.notes.kernels.get(symbol).and_then(|note| note.refusal.as_ref()) {
            Some(reason) => Err(error!(Unsupported, "the kernel {name} is refused: {reason}")),
            None => Ok(symbol),
        }
    }

    pub(super) fn variable(&self, name: &str) -> Result<&Span> {
        self.context.health.check()?;
        Ok(&self.variables
            [find_symbol("variable that the host can reach", self.variables.keys(), name)?])
    }

    pub(crate) fn entry(self: &Arc<Self>, name: &str) -> Result<Arc<Entry>> {
        let symbol = self.resolve_symbol(name)?;
        self.context.health.check()?;
        let known = self.functions.lock().get(symbol).cloned();
        let function = match known {
            Some(function) => function,
            None => {
                let native = self.native.as_ref().expect("only the destructor takes the module");
                // SAFETY: the module has this kernel, and is retired together with its functions.
                let found: Arc<dyn backend::Function> =
                    self.context.call(|_| unsafe { native.function(symbol) })?.into();
                self.functions.lock().entry(symbol.into()).or_insert_with(|| found.clone()).clone()
            }
        };
        let mut info = function.info();
        mark_const(&mut info.signature, &self.notes);
        let note = self.notes.kernels.get(symbol).cloned().unwrap_or_default();
        // Every kernel is assumed to use every variable, except the grid barrier's.
        let variables = self.variables.iter().filter_map(|(symbol, span)| {
            let is_constant = self.notes.variables[symbol].is_constant;
            let access = if is_constant { Access::Read } else { Access::Write };
            (note.is_cooperative || symbol != symbols::BARRIER_VARIABLE)
                .then(|| (span.clone(), access))
        });
        let variables =
            variables.chain(self.private_variables.clone().map(|token| (token, Access::Write)));
        let ends = info.signature.params.iter().map(|param| param.offset + param.size);
        Ok(Arc::new(Entry {
            function,
            args_len: ends.max().unwrap_or(0),
            info,
            variables: variables.collect(),
            is_cooperative: note.is_cooperative,
            module: self.clone(),
        }))
    }
}

impl Entry {
    #[inline]
    pub(crate) fn max_threads(&self) -> u32 {
        self.info.max_threads.min(self.module.context.info.limits.threads_per_block)
    }

    #[inline]
    pub(crate) fn max_shared_bytes(&self) -> usize {
        let limits = &self.module.context.info.limits;
        let per_block = limits.shared_bytes.max(limits.shared_bytes_opt_in);
        per_block.saturating_sub(self.info.static_shared_bytes)
    }

    #[inline]
    pub(crate) fn check(&self, grid: &Grid) -> Result<()> {
        self.check_shape(grid)?;
        if grid.cooperative || self.is_cooperative { self.check_cooperative(grid) } else { Ok(()) }
    }

    #[cold]
    fn check_cooperative(&self, grid: &Grid) -> Result<()> {
        let name = &self.info.signature.name;
        ensure!(
            grid.cooperative,
            InvalidArgument,
            "{name} has a barrier across the grid, so it needs Grid::cooperative"
        );
        let blocks = grid.blocks.map(u128::from).iter().product::<u128>();
        let limit = self.max_cooperative_blocks(grid)?;
        ensure!(
            blocks <= limit.into(),
            LimitExceeded,
            "{blocks} blocks of {:?} threads are too many for a cooperative launch of {name}: the \
             device runs {limit} at once",
            grid.threads
        );
        Ok(())
    }

    pub(super) fn occupancy(&self, grid: &Grid) -> Result<u32> {
        self.check_shape(grid)?;
        let threads = grid.threads.iter().product();
        self.module.context.call(|_| self.function.occupancy(threads, grid.shared_bytes))
    }

    pub(super) fn max_cooperative_blocks(&self, grid: &Grid) -> Result<u32> {
        let context = &self.module.context;
        ensure!(
            context.native.supports(Capability::CooperativeLaunch),
            Unsupported,
            "{} has no cooperative launches",
            context.info.name
        );
        let resident = self.occupancy(grid)?.saturating_mul(context.info.compute_units);
        Ok(resident.min(self.function.cooperative_limit(grid.threads.iter().product())))
    }

    #[inline]
    fn check_shape(&self, grid: &Grid) -> Result<()> {
        let name = &self.info.signature.name;
        let limits = &self.module.context.info.limits;
        let Grid { blocks, threads, shared_bytes, .. } = *grid;
        ensure!(
            !threads.contains(&0),
            InvalidArgument,
            "a block of {name} has no threads: {threads:?}"
        );
        ensure!(
            (0..3).all(|i| threads[i] <= limits.block[i])
                && threads.iter().fold(1u32, |all, n| all.saturating_mul(*n)) <= self.max_threads(),
            LimitExceeded,
            "a block of {threads:?} threads is too large for {name}: the limits are {:?}, and {} in total",
            limits.block,
            self.max_threads()
        );
        ensure!(
            (0..3).all(|i| blocks[i] <= limits.grid[i]),
            LimitExceeded,
            "a grid of {blocks:?} blocks is too large for {name}: the limits are {:?}",
            limits.grid
        );
        if let Some(limit) = limits.threads_per_dimension {
            ensure!(
                (0..3).all(|i| u64::from(blocks[i]) * u64::from(threads[i]) <= limit),
                LimitExceeded,
                "{blocks:?} blocks of {threads:?} threads are too many for {name}: this device \
                 allows {limit} threads along each dimension"
            );
        }
        ensure!(
            shared_bytes <= self.max_shared_bytes(),
            LimitExceeded,
            "{shared_bytes} bytes of dynamic shared memory are too many for {name}: the limit is {}",
            self.max_shared_bytes()
        );
        Ok(())
    }
}

pub(super) fn split_notes(image: &[u8]) -> Result<(&[u8], Notes)> {
    Notes::split(image).map_err(|reason| error!(InvalidArgument, "{reason}"))
}

/// A mangled symbol says which pointers are to `const`. For any other, the notes do.
pub(super) fn mark_const(signature: &mut Signature, notes: &Notes) {
    let mangled = Some(names::const_params(&signature.name))
        .filter(|all| all.len() == signature.params.len());
    let noted = notes.kernels.get(&signature.name).map_or(&[][..], |note| &note.const_params);
    for (index, param) in signature.params.iter_mut().enumerate() {
        param.is_const = mangled.as_ref().map_or_else(|| noted.contains(&index), |all| all[index]);
    }
}

/// Finds the symbol that equals `name`, or whose C++ name is `name`.
fn find_symbol<'a>(
    item_kind: &str,
    symbols: impl Iterator<Item = &'a String>,
    name: &str,
) -> Result<&'a str> {
    let symbols: Vec<_> = symbols.map(String::as_str).collect();
    let format_names = |symbols: &[&str]| {
        symbols.iter().take(12).map(|symbol| names::full_name(symbol)).collect::<Vec<_>>()
    };
    if let Some(exact) = symbols.iter().find(|symbol| **symbol == name) {
        return Ok(exact);
    }
    match names::find(symbols.iter().copied(), name)[..] {
        [only] => Ok(only),
        [] => {
            let same_base_name =
                names::find(symbols.iter().copied(), names::Request::new(name).get_base_name());
            let count = symbols.len();
            let shown =
                format_names(if same_base_name.is_empty() { &symbols } else { &same_base_name });
            Err(error!(
                NotFound,
                "no {item_kind} is named {name:?}; the module's {count} include {shown:?}"
            ))
        }
        ref candidates => Err(error!(
            NotFound,
            "{name:?} is overloaded; name one of {:?}",
            format_names(candidates)
        )),
    }
}
