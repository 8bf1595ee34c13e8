//! Runs a grid.
//!
//! Each host thread that takes part is a [`worker`], and runs one [`block`] at a time. GPU threads
//! run on [`fiber`]s, whose [`hooks`] check each access and hand control back for anything else. A
//! fiber's frames own nothing, and a hook allocates or locks only with the time limit held off. So a
//! fiber can be abandoned at any other point: that is how a fault, or one of the [`signals`], stops
//! a kernel and leaves the process whole.
//!
//! [`memory`] checks each access. [`shadow`] finds races in shared memory and [`race`] in global
//! memory, both by the block's [`clock`], and the [`policy`] says which of them stop the kernel.

pub(crate) mod abi;
mod access;
mod block;
mod clock;
mod fiber;
mod hooks;
mod memory;
mod policy;
mod race;
mod report;
mod shadow;
mod signals;
mod stack;
mod wave;
mod worker;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use corral_core::Access;
use parking_lot::Mutex;

use crate::{Fault, FaultKind, Kernel, Launch, Schedule};
pub(crate) use hooks::{HOOKS, LOCATED_HOOKS, find_space};

/// The most threads in a block, and the most dynamic shared memory, of any GPU.
const MAX_THREADS: u32 = 1024;
const MAX_DYNAMIC_SHARED: usize = 256 << 10;

/// The variable in the dialect's `groups.h`.
const GRID_BARRIER: &str = "__corral_grid_barrier";

/// A launch with this many threads, or this much work left, is worth waking other cores for.
const WIDE_LAUNCH: u64 = 1 << 17;
const LONG_LAUNCH: Duration = Duration::from_micros(200);

/// A launch, as its workers share it.
struct Plan<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    views: Vec<memory::Span<'a>>,
    blocks: u64,
    threads: u32,
    next_block: AtomicU64,
    stopped: AtomicBool,
    fault: Mutex<Option<Fault>>,
    /// The first block's load of global memory that nothing wrote, which did not stop it.
    unwritten: Mutex<Option<Fault>>,
    history: race::History,
}

/// # Safety
///
/// As for [`Kernel::run`].
pub(crate) unsafe fn grid(kernel: &Kernel, launch: &Launch<'_>) -> Result<(), Fault> {
    let plan = Plan::new(kernel, launch)?;
    if plan.blocks > 0 && plan.threads > 0 {
        match launch.schedule {
            _ if launch.grid.cooperative => plan.run_cooperative(),
            Schedule::Parallel => plan.run_parallel(),
            Schedule::Seeded(seed) => plan.run_seeded(seed),
        }
    }
    if let Some(barrier) = kernel
        .module
        .variable(GRID_BARRIER)
        .filter(|_| launch.grid.cooperative && plan.stopped.load(Relaxed))
    {
        // Blocks that were stopped at the barrier would count as having arrived in the next launch.
        // SAFETY: the variable is in the loaded module, and this launch, which was its only user, is over.
        unsafe { (barrier.address as *mut u8).write_bytes(0, barrier.len) };
    }
    if !kernel.module.target.checks {
        for view in launch.views.iter().filter(|view| view.access == Access::Write) {
            view.written.inspect(|written| written.mark(view.region));
        }
    }
    // A race may be why the bytes were unwritten. Any other fault may come of what was loaded.
    let [fault, unwritten] = [plan.fault, plan.unwritten].map(Mutex::into_inner);
    let is_race = fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Race);
    if is_race { fault } else { unwritten.or(fault) }.map_or(Ok(()), Err)
}

impl<'a> Plan<'a> {
    fn new(kernel: &'a Kernel, launch: &'a Launch<'a>) -> Result<Self, Fault> {
        let refuse = |why: String| Err(report::refusal(kernel, &why));
        let (grid, info) = (launch.grid, kernel.info());
        let volume = |extent: [u32; 3]| extent.iter().map(|&n| u128::from(n)).product::<u128>();
        let (blocks, threads) = (volume(grid.blocks), volume(grid.threads));
        let max_threads = info.max_threads.min(MAX_THREADS);
        let args = info.signature.params.last().map_or(0, |param| param.offset + param.size);
        if threads > max_threads.into() {
            return refuse(format!("a block has {threads} threads, and the most is {max_threads}"));
        }
        if blocks > i64::MAX as u128 {
            return refuse(format!("{blocks} blocks are too many"));
        }
        if grid.cooperative && blocks > Kernel::cooperative_limit(threads as u32).into() {
            return refuse(format!("{blocks} blocks are too many for a cooperative launch"));
        }
        if grid.shared_bytes > MAX_DYNAMIC_SHARED {
            let bytes = grid.shared_bytes;
            return refuse(format!("{bytes} bytes of shared memory exceed {MAX_DYNAMIC_SHARED}"));
        }
        if launch.args.len() < args {
            return refuse(format!(
                "it takes {args} bytes of arguments, not {}",
                launch.args.len()
            ));
        }
        let checked = if kernel.module.target.checks { launch.views } else { &[] };
        Ok(Self {
            kernel,
            launch,
            views: checked.iter().map(|view| memory::Span::new(view, checked)).collect(),
            blocks: blocks as u64,
            threads: threads as u32,
            next_block: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            fault: Mutex::new(None),
            unwritten: Mutex::new(None),
            history: race::History::default(),
        })
    }

    fn run_parallel(&self) {
        if self.blocks.saturating_mul(self.threads.into()) < WIDE_LAUNCH {
            // Start alone, and see from the first blocks whether the rest need help.
            let start = Instant::now();
            let is_short = |done: u64| {
                !done.is_power_of_two()
                    || start.elapsed().mul_f64((self.blocks - done) as f64 / done as f64)
                        < LONG_LAUNCH
            };
            let alone = (0..self.blocks).take_while(|&done| is_short(done));
            worker::run(
                self,
                None,
                alone.inspect(|block| self.next_block.store(block + 1, Relaxed)),
            );
        }
        let left = self.blocks - self.next_block.load(Relaxed);
        if left == 0 || self.stopped.load(Relaxed) {
            return;
        }
        let workers = left.min(rayon::current_num_threads() as u64);
        let batch = (left / workers / 16).clamp(1, 256);
        let work = || worker::run(self, None, std::iter::from_fn(|| self.claim(batch)).flatten());
        rayon::in_place_scope(|scope| {
            (1..workers).for_each(|_| scope.spawn(|_| work()));
            work();
        });
    }

    /// Gives each block a host thread, since its shared memory is that thread's own storage.
    fn run_cooperative(&self) {
        std::thread::scope(|scope| {
            for block in 0..self.blocks {
                let random = match self.launch.schedule {
                    Schedule::Seeded(seed) => Some(fastrand::Rng::with_seed(seed ^ block)),
                    Schedule::Parallel => None,
                };
                let work = move || worker::run(self, random, std::iter::once(block));
                if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, work) {
                    return self.fail(report::refusal(self.kernel, &error.to_string()));
                }
            }
        });
    }

    fn claim(&self, batch: u64) -> Option<Range<u64>> {
        let first = self.next_block.fetch_add(batch, Relaxed);
        (first < self.blocks).then(|| first..self.blocks.min(first + batch))
    }

    /// Steps through the blocks by a stride that shares no factor with their number, which visits
    /// each once and needs no list of them.
    fn run_seeded(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = self.blocks;
        let mut stride = random.u64(1..=count);
        while greatest_common_divisor(stride, count) != 1 {
            stride = random.u64(1..=count);
        }
        let order =
            std::iter::successors(Some(random.u64(..count)), |at| Some((at + stride) % count));
        worker::run(self, Some(random), order.take(count as usize));
    }

    fn fail(&self, fault: Fault) {
        self.stopped.store(true, Relaxed);
        keep_first(&self.fault, fault);
    }
}

/// Keeps the fault of the first block, but a cause before a time limit that may be its effect.
fn keep_first(kept: &Mutex<Option<Fault>>, fault: Fault) {
    let rank = |f: &Fault| (f.kind == FaultKind::TimeLimit, f.block[2], f.block[1], f.block[0]);
    let mut kept = kept.lock();
    if kept.as_ref().is_none_or(|kept| rank(&fault) < rank(kept)) {
        *kept = Some(fault);
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The x, y and z of the `index`th item of `extent`.
fn coordinates(index: u64, extent: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extent.map(u64::from);
    if index < x {
        return [index as u32, 0, 0];
    }
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}
