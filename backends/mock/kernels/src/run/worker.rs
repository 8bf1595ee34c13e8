//! One host thread's share of a launch.

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::access::Violation;
use super::block::Block;
use super::fiber::Fiber;
use super::hooks::Context;
use super::memory::Checker;
use super::policy::Policy;
use super::signals::Guard;
use super::stack::Stack;
use super::{MAX_DYNAMIC_SHARED, Plan, keep_first, report};

/// What a host thread keeps from one launch to the next.
struct Resources {
    guard: Guard,
    idle: Vec<Fiber>,
}

thread_local! {
    static RESOURCES: Cell<Option<Resources>> = const { Cell::new(None) };
    /// Kernels remember where dynamic shared memory is, so it never moves.
    static DYNAMIC_SHARED: io::Result<Stack> = Stack::new(MAX_DYNAMIC_SHARED + (64 << 10));
}

/// Runs `blocks` until they end or the launch stops. With `random`, threads run in its order.
pub(super) fn run(
    plan: &Plan<'_>,
    random: Option<fastrand::Rng>,
    blocks: impl Iterator<Item = u64>,
) {
    let (mut resources, dynamic_shared) = match acquire() {
        Ok(acquired) => acquired,
        Err(error) => return plan.fail(report::refusal(plan.kernel, &error.to_string())),
    };
    resources.guard.set_time_limit(plan.launch.time_limit);
    run_blocks(plan, random, blocks, &mut resources.idle, dynamic_shared);
    resources.guard.set_time_limit(None);
    RESOURCES.set(Some(resources));
}

fn acquire() -> io::Result<(Resources, usize)> {
    let ending = |_| io::Error::other("the thread is ending");
    let dynamic_shared = DYNAMIC_SHARED.try_with(|memory| match memory {
        Ok(memory) => Ok(memory.usable().start),
        Err(error) => Err(io::Error::from(error.kind())),
    });
    let resources = match RESOURCES.try_with(Cell::take).map_err(ending)? {
        Some(resources) => resources,
        None => Resources { guard: Guard::new()?, idle: Vec::new() },
    };
    Ok((resources, dynamic_shared.map_err(ending)??))
}

fn run_blocks(
    plan: &Plan<'_>,
    mut random: Option<fastrand::Rng>,
    blocks: impl Iterator<Item = u64>,
    idle: &mut Vec<Fiber>,
    dynamic_shared: usize,
) {
    let (module, grid) = (&plan.kernel.module, plan.launch.grid);
    let thread_locals = module.begin_block(grid, [0; 3]);
    let thread_index = (thread_locals + module.layout.thread_index) as *mut [u32; 3];
    let checker = module.target.checks.then(|| {
        Checker::new(plan, thread_locals, dynamic_shared, random.as_mut().map(fastrand::Rng::fork))
    });
    let variables = plan.kernel.image().shared.iter().cloned();
    let offsets = variables.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
    let static_shared = thread_locals + offsets.start..thread_locals + offsets.end;
    let context = Context::new(checker, module.base, static_shared, dynamic_shared as *mut u8);
    let mut block = Block::new(plan, &context, thread_index, idle, random);
    let mut blocks = blocks.take_while(|_| !plan.stopped.load(Relaxed));
    let failure = blocks.find_map(|index| Some((index, block.run(index).err()?)));
    let sites = block.into_sites();
    // Others must stop, and get the pages that the checker has locked, before the slow work of words.
    plan.stopped.fetch_or(failure.is_some(), Relaxed);
    let policy = context.checker.map(|checker| checker.into_inner().into_policy());
    if let Some((index, failure)) = failure {
        plan.fail(report::fault(plan, index, failure, &sites));
    }
    policy.into_iter().for_each(|policy| hand_over(plan, policy));
}

/// Reports what did not stop the kernel.
fn hand_over(plan: &Plan<'_>, policy: Policy<'_>) {
    let describe =
        |(block, violation): (u64, Violation)| report::fault(plan, block, violation.into(), &[]);
    if let Some(unwritten) = policy.unwritten {
        keep_first(&plan.unwritten, describe(unwritten));
    }
    let Some(receiver) = plan.launch.on_warning else { return };
    let warned = || plan.kernel.module.warned.lock();
    let new =
        policy.warnings.into_iter().filter(|(_, warning)| warned().insert(warning.identity()));
    new.map(describe).for_each(receiver);
}
