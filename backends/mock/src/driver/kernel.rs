//! Modules and their kernels, compiled or written in Rust.

use std::sync::Arc;

use corral_core::backend::{Function, FunctionInfo, Launch, Module, Origin, Region, downcast};
use corral_core::{Grid, Result};
use corral_mock_kernels as compiled;

use crate::builder::UNUSED_LOADS_VARIABLE;
use crate::check::print_to_stderr;
use crate::closure::{self, Closure};
use crate::memory::describe_bytes;
use crate::operation::{CheckResult, Job, Operand, Task, Work, describe_copy_origin};
use crate::system::{Kind, Object, System};
use crate::{Builder, Call, Profile, accept};

pub(super) struct MockModule {
    object: Object,
    contents: Contents,
}

enum Contents {
    Compiled(compiled::Module),
    Closure(Closure),
}

impl MockModule {
    /// # Safety
    ///
    /// The image's code is trusted.
    pub unsafe fn load(device: &Object, image: &[u8]) -> Result<Self> {
        let closure = closure::find_by_image(&device.enter(Call::Load)?.closures, image);
        let contents = match closure {
            Some(closure) => Contents::Closure(closure),
            None => {
                // SAFETY: the caller trusts the image.
                let module = unsafe { compiled::Module::load(image) }?;
                let profile = device.system.config.devices[device.device];
                let image_width = module.wave_width();
                let device_width = profile.wave_width();
                ensure!(
                    image_width == device_width,
                    InvalidArgument,
                    "this image was compiled for waves of {image_width}, but {profile} has waves of {device_width}"
                );
                Contents::Compiled(module)
            }
        };
        Ok(Self { object: device.create_child(Kind::Module), contents })
    }
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Module for MockModule {
    fn kernel_names(&self) -> Vec<String> {
        match &self.contents {
            Contents::Compiled(module) => module.kernel_names(),
            Contents::Closure(closure) => vec![closure.info().signature.name.clone()],
        }
    }

    unsafe fn function(&self, name: &str) -> Result<Box<dyn Function>> {
        drop(self.object.enter(Call::Load)?);
        let body = match &self.contents {
            Contents::Compiled(module) => Body::Compiled(module.kernel(name)?),
            Contents::Closure(closure) => Body::Closure(closure.clone()),
        };
        Ok(Box::new(MockFunction { object: self.object.create_child(Kind::Module), body }))
    }

    fn list_writable_variables(&self) -> Option<Vec<String>> {
        Some(match &self.contents {
            Contents::Compiled(module) => module.list_variables(),
            Contents::Closure(_) => Vec::new(),
        })
    }

    fn variable(&self, symbol: &str) -> Result<Region> {
        let found = match &self.contents {
            Contents::Compiled(module) => module.variable(symbol),
            Contents::Closure(_) => None,
        };
        found.ok_or_else(|| error!(NotFound, "the module has no variable {symbol}"))
    }
}

struct MockFunction {
    object: Object,
    body: Body,
}

impl MockFunction {
    fn profile(&self) -> Profile {
        self.object.system.config.devices[self.object.device]
    }

    /// Whether a block of this shape can run at all.
    fn supports_block_shape(&self, threads: u64, shared_bytes: usize) -> bool {
        let info = self.body.info();
        let limits = self.profile().limits();
        (1..=info.max_threads.min(limits.threads_per_block).into()).contains(&threads)
            && shared_bytes.saturating_add(info.static_shared_bytes) <= limits.shared_bytes_opt_in
    }
}

// SAFETY: the signature is read from the compiled kernel, or derived from the closure's type.
unsafe impl Function for MockFunction {
    fn info(&self) -> FunctionInfo {
        self.body.info().clone()
    }

    /// Counts waves and shared memory. A real GPU's registers may allow fewer.
    fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        if !self.supports_block_shape(threads.into(), shared_bytes) {
            return Ok(0);
        }
        let unit = self.profile().residency();
        let by_threads = unit.threads / threads.next_multiple_of(self.profile().wave_width());
        let shared = shared_bytes + self.body.info().static_shared_bytes;
        let by_shared = unit.shared_bytes.checked_div(shared).map_or(u32::MAX, |n| n as u32);
        Ok(unit.blocks.min(by_threads).min(by_shared))
    }

    /// A closure's blocks run one after another, so it can have only one.
    fn cooperative_limit(&self, threads: u32) -> u32 {
        match self.body {
            Body::Compiled(_) => compiled::Kernel::cooperative_limit(threads),
            Body::Closure(_) => 1,
        }
    }
}

pub(super) fn create_launch_task(
    stream: &Object,
    launch: &Launch<'_>,
    origin: &Origin<'_>,
) -> Result<Arc<Task>> {
    let function = downcast::<MockFunction>(launch.function)?;
    stream.require_same_device(&function.object)?;
    let grid = launch.grid;
    let limits = function.profile().limits();
    let name = &function.body.info().signature.name;
    let is_within_limits = |axis: usize| {
        let blocks = grid.blocks[axis];
        let threads = grid.threads[axis];
        (1..=limits.grid[axis]).contains(&blocks)
            && threads <= limits.block[axis]
            && limits
                .threads_per_dimension
                .is_none_or(|max_threads| u64::from(blocks) * u64::from(threads) <= max_threads)
    };
    ensure!(
        (0..3).all(is_within_limits)
            && function.supports_block_shape(
                grid.threads.map(u64::from).iter().product(),
                grid.shared_bytes
            ),
        LimitExceeded,
        "kernel {name} cannot run on {} with {grid:?}",
        function.profile()
    );
    let operands = origin.touches.iter().map(Operand::from_touch).collect();
    let work = Work::Launch { body: function.body.clone(), grid, args: launch.args.to_vec() };
    Ok(Task::new(
        format!("kernel {}", corral_dialect::names::source_name(name)),
        origin.site,
        operands,
        work,
    ))
}

/// A kernel's code.
#[derive(Clone)]
pub(crate) enum Body {
    Compiled(compiled::Kernel),
    Closure(Closure),
}

/// A fault that stopped a kernel, or a warning.
pub(crate) struct KernelFault {
    pub block: [u32; 3],
    pub thread: [u32; 3],
    /// What the thread did.
    pub detail: String,
    pub bytes: Option<Region>,
    /// The operand that holds `bytes`, or is nearest to them.
    pub operand: Option<usize>,
    /// Whether `bytes` were uninitializedwhen it read them, though the kernel may have written them
    /// since.
    pub is_unwritten: bool,
    /// Lines of source, and advice.
    pub notes: Vec<String>,
}

impl Body {
    pub fn info(&self) -> &FunctionInfo {
        match self {
            Self::Compiled(kernel) => kernel.info(),
            Self::Closure(closure) => closure.info(),
        }
    }

    pub fn run(
        &self,
        job: &Job,
        grid: Grid,
        args: &[u8],
        system: &System,
        seed: Option<u64>,
    ) -> CheckResult {
        let limit = system.config.time_limit();
        let outcome = match self {
            Self::Closure(closure) => closure.run(job, grid, args, seed, limit),
            Self::Compiled(kernel) => run_compiled(kernel, job, grid, args, seed, system),
        };
        if let Some(comparison) = system.comparison.get().filter(|_| outcome.is_ok()) {
            comparison.lock().record_launch(self, job, grid, args);
        }
        outcome.map_err(|stop| stop.describe("kernel fault", job, system))
    }
}

fn run_compiled(
    kernel: &compiled::Kernel,
    job: &Job,
    grid: Grid,
    args: &[u8],
    seed: Option<u64>,
    system: &System,
) -> Result<(), KernelFault> {
    let config = &system.config;
    let accepted = config.accepted.for_kernel(&kernel.info().signature.name);
    let warn = |fault| {
        let warning =
            KernelFault::from_compiled(fault, config).describe("kernel warning", job, system);
        if system.lock().findings.add_warning(&warning) {
            tracing::warn!(warning);
            print_to_stderr(&warning);
        }
    };
    let views = job.operands().map(|(operand, binding)| {
        let view =
            compiled::View::new(operand.footprint.get_bounding_region(), operand.role.access());
        binding.written().map_or(view, |written| view.with_written(written))
    });
    let views: Vec<_> = views.collect();
    let launch = compiled::Launch::new(grid, args)
        .with_views(&views)
        .with_unused_loads(config.allows_unused_loads)
        .with_accepted(&accepted)
        .with_strict(config.is_strict)
        .with_warnings(&warn)
        .with_schedule(seed.map_or(compiled::Schedule::Parallel, compiled::Schedule::Seeded));
    let launch = config.time_limit().map_or(launch, |limit| launch.with_time_limit(limit));
    // SAFETY: the bindings keep the views mapped, and whoever launched the kernel vouched for it.
    unsafe { kernel.run(&launch) }.map_err(|fault| KernelFault::from_compiled(fault, config))
}

impl KernelFault {
    fn from_compiled(fault: compiled::Fault, config: &Builder) -> Self {
        use compiled::FaultKind::{MissingFence, Race, SameValue, UnwrittenRead};
        let advice = match (fault.kind, fault.region) {
            (UnwrittenRead, None) if !config.allows_unused_loads => {
                Some(format!("if the value is never used, {UNUSED_LOADS_VARIABLE}=on allows this"))
            }
            // Only these kinds are sometimes intended, and the message does not name the kind.
            (Race | MissingFence | SameValue, _) => {
                accept::format_setting(&fault.kernel, fault.kind)
                    .map(|setting| format!("if that is intended, {setting} accepts it"))
            }
            _ => None,
        };
        Self {
            block: fault.block,
            thread: fault.thread,
            detail: fault.detail,
            bytes: fault.region,
            operand: fault.view,
            is_unwritten: fault.kind == UnwrittenRead,
            notes: fault.notes.into_iter().chain(advice).collect(),
        }
    }

    fn describe(&self, heading: &str, job: &Job, system: &System) -> String {
        let Self { block: [bx, by, bz], thread: [tx, ty, tz], detail, .. } = self;
        let title = job.describe();
        let location = self.describe_location(job, system);
        let notes: String = self.notes.iter().flat_map(|note| ["\n  ", note]).collect();
        format!(
            "{heading}\n  {title}\n  block ({bx}, {by}, {bz}), thread ({tx}, {ty}, {tz}) {detail}{location}{notes}"
        )
    }

    /// Formats the faulting bytes and the buffers that hold them, as indented lines.
    fn describe_location(&self, job: &Job, system: &System) -> String {
        let mut text = String::new();
        let Some(bytes) = self.bytes else { return text };
        let nearest = self.operand.and_then(|index| job.operands().nth(index));
        let view = nearest.map(|(operand, binding)| {
            (operand.footprint.get_bounding_region(), binding.buffer.as_deref())
        });
        let buffer = view.and_then(|(_, buffer)| buffer);
        let is_inside = buffer.is_some_and(|buffer| buffer.region.overlaps(&bytes));

        let state = system.lock();
        let owner = state.memory.buffer_at(bytes.address).filter(|_| !is_inside);
        // Far from every view, an offset from the nearest would only mislead.
        let is_near = view.is_some_and(|(view, _)| {
            bytes.address.abs_diff(view.address) < 2 * view.len as u64 + 4096
        });
        if is_near || owner.is_none() {
            text += &format!("\n  at {}", describe_bytes(bytes, buffer.filter(|_| is_near)));
        }
        if let Some((view, Some(buffer))) = view.filter(|_| is_near)
            && view != buffer.region
        {
            let start = view.address - buffer.region.address;
            text += &format!("\n  the view passed is bytes {start}..{}", start + view.len as u64);
        }
        if let Some((_, binding)) = nearest
            && (self.is_unwritten
                || binding.written().is_some_and(|written| written.first_gap(bytes).is_some()))
        {
            text += &describe_copy_origin(bytes, binding);
        }
        if let Some((owner, is_alive)) = owner {
            let suffix = if is_alive { "" } else { ", which was dropped" };
            text += &format!("\n  that is {}{suffix}", describe_bytes(bytes, Some(owner)));
        }
        text
    }
}
