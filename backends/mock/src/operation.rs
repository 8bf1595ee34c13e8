//! One piece of work: what it touches, and how it is run.

use std::any::Any;
use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;

use corral_core::backend::{self, HostFn, Region, Touch};
use corral_core::{Access, Grid};
use smallvec::SmallVec;

use crate::driver::Body;
use crate::footprint::{Footprint, contains};
use crate::memory::{Binding, describe_bytes};
use crate::system::System;
use crate::transfer;

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a host callback.
pub(crate) fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// What an operation does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Uses the value of every byte.
    Input,
    /// Gives every byte a value.
    Output,
    /// Both.
    Update,
    /// May touch it. The work itself checks and marks the bytes that it does touch.
    Declared(Access),
}

impl Role {
    pub fn access(self) -> Access {
        match self {
            Self::Input => Access::Read,
            Self::Output | Self::Update => Access::Write,
            Self::Declared(access) => access,
        }
    }

    pub fn get_verb(self) -> &'static str {
        if self.access() == Access::Read { "reads" } else { "writes" }
    }
}

pub(crate) struct Operand {
    pub footprint: Footprint,
    pub role: Role,
}

impl Operand {
    pub fn new(footprint: impl Into<Footprint>, role: Role) -> Self {
        Self { footprint: footprint.into(), role }
    }

    pub fn from_touch(touch: &Touch) -> Self {
        Self::new(touch.region, Role::Declared(touch.access))
    }
}

/// The description of a task for findings and the log. It can outlive the task, so it owns no user
/// code.
pub(crate) struct Operation {
    pub name: Cow<'static, str>,
    pub site: &'static Location<'static>,
    pub operands: Vec<Operand>,
}

/// A result whose error is the text of a finding.
pub(crate) type CheckResult<T = ()> = Result<T, String>;

pub(crate) type Routine = Box<dyn Fn(&Job, &System) -> CheckResult + Send + Sync>;

pub(crate) enum Work {
    Launch { body: Body, grid: Grid, args: Vec<u8> },
    Copy(backend::Copy),
    Fill(backend::Fill),
    Callback(HostFn),
    Library(Routine),
}

/// Work that can be enqueued, any number of times if it is in a graph.
pub(crate) struct Task {
    pub operation: Arc<Operation>,
    pub work: Work,
}

impl Task {
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        site: &'static Location<'static>,
        operands: Vec<Operand>,
        work: Work,
    ) -> Arc<Self> {
        let operation = Arc::new(Operation { name: name.into(), site, operands });
        Arc::new(Self { operation, work })
    }

    pub fn from_callback(function: HostFn, origin: &backend::Origin<'_>) -> Arc<Self> {
        // The mock cannot instrument host code, so every writable view counts as written.
        let operands = origin.touches.iter().map(|touch| match touch.access {
            Access::Read => Operand::from_touch(touch),
            _ => Operand::new(touch.region, Role::Output),
        });
        Self::new("callback", origin.site, operands.collect(), Work::Callback(function))
    }

    pub fn is_callback(&self) -> bool {
        matches!(self.work, Work::Callback(_))
    }
}

/// A task on a stream, with a binding for each operand.
pub(crate) struct Job {
    pub task: Arc<Task>,
    pub bindings: SmallVec<Binding, 4>,
    pub stream: usize,
}

impl Job {
    /// The operation as findings name it.
    pub fn describe(&self) -> String {
        describe_operation(&self.task.operation, Some(self.stream))
    }

    pub fn operands(&self) -> impl Iterator<Item = (&Operand, &Binding)> {
        self.task.operation.operands.iter().zip(&self.bindings)
    }

    /// Runs the work, even on uninitializedinput, so that one bug makes one finding.
    pub fn run(&self, system: &System, seed: Option<u64>) -> CheckResult {
        let input_result = self.operands().try_for_each(|(operand, binding)| {
            self.check_input(&operand.footprint, operand.role, binding)
        });
        let run_result = catch_unwind(AssertUnwindSafe(|| self.execute(system, seed)))
            .unwrap_or_else(|panic| {
                Err(format!("{} panicked: {}", self.describe(), get_panic_message(&*panic)))
            });
        for (operand, binding) in self.operands() {
            let is_incomplete = run_result.is_err() && operand.role.access() == Access::Write;
            let role = if is_incomplete { Role::Output } else { operand.role };
            mark_output(&operand.footprint, role, binding);
        }
        input_result.and(run_result)
    }

    /// Checks and marks an operand whose address is known only at run time. The outer error means
    /// that it is not live memory, and must not be accessed.
    pub fn touch(
        &self,
        footprint: &Footprint,
        role: Role,
        system: &System,
    ) -> CheckResult<CheckResult> {
        let hull = footprint.get_bounding_region();
        let declared = self
            .operands()
            .find(|(operand, _)| contains(operand.footprint.get_bounding_region(), hull));
        let resolved_binding;
        let binding = match declared {
            Some((_, binding)) => binding,
            None => {
                resolved_binding = system.lock().memory.bind(hull).map_err(|_| {
                    let description = self.describe();
                    let verb = role.get_verb();
                    let bytes = describe_bytes(hull, None);
                    format!(
                        "invalid address\n  {description}\n  {verb} {bytes}, outside every live buffer"
                    )
                })?;
                &resolved_binding
            }
        };
        let input_result = self.check_input(footprint, role, binding);
        mark_output(footprint, role, binding);
        Ok(input_result)
    }

    fn check_input(&self, footprint: &Footprint, role: Role, binding: &Binding) -> CheckResult {
        if matches!(role, Role::Input | Role::Update)
            && let Some(written) = binding.written()
            && written.first_gap(footprint.get_bounding_region()).is_some()
            && let Some(gap) = footprint.runs().find_map(|run| written.first_gap(run))
        {
            return Err(describe_uninitialized_read(&self.describe(), gap, binding));
        }
        Ok(())
    }

    fn execute(&self, system: &System, seed: Option<u64>) -> CheckResult {
        match &self.task.work {
            Work::Launch { body, grid, args } => return body.run(self, *grid, args, system, seed),
            Work::Library(routine) => return routine(self, system),
            // SAFETY: the bindings keep both ends mapped, and the core orders other accesses.
            Work::Copy(copy) => unsafe { transfer::copy(copy, self, system.should_corrupt(copy)) },
            // SAFETY: as for a copy.
            Work::Fill(fill) => unsafe { transfer::fill(fill, self) },
            Work::Callback(function) => {
                // A callback may read only part of a view, so only a fully uninitialized view is
                // reported.
                let uninitialized_read = self.operands().find_map(|(operand, binding)| {
                    let view = operand.footprint.get_bounding_region();
                    let reads = operand.role.access() == Access::Read;
                    (reads && binding.written()?.first_gap(view)? == view)
                        .then(|| describe_uninitialized_read(&self.describe(), view, binding))
                });
                IN_CALLBACK.set(true);
                let outcome = catch_unwind(AssertUnwindSafe(|| function()));
                IN_CALLBACK.set(false);
                outcome.map_err(|_| format!("{} unwound into the driver", self.describe()))?;
                uninitialized_read.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }
}

fn mark_output(footprint: &Footprint, role: Role, binding: &Binding) {
    if matches!(role, Role::Output | Role::Update)
        && let Some(written) = binding.written()
    {
        footprint.runs().for_each(|run| written.mark(run));
    }
}

pub(crate) fn describe_operation(operation: &Operation, stream: Option<usize>) -> String {
    let Operation { name, site, .. } = operation;
    match stream {
        Some(stream) => format!("{name} on stream {stream} at {site}"),
        None => format!("{name} at {site}"),
    }
}

pub(crate) fn describe_uninitialized_read(reader: &str, gap: Region, binding: &Binding) -> String {
    let bytes = describe_bytes(gap, binding.buffer.as_deref());
    let origin = describe_copy_origin(gap, binding);
    format!("read of uninitialized memory\n  {reader}\n  reads {bytes}{origin}")
}

/// A line that names the buffer which an uninitialized`gap` came from, if it came from another.
pub(crate) fn describe_copy_origin(gap: Region, binding: &Binding) -> String {
    binding.find_copy_origin(gap).map_or_else(String::new, |(bytes, buffer)| {
        format!("\n  copied from {}", describe_bytes(bytes, Some(&buffer)))
    })
}

pub(crate) fn get_panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Converts a mock device address, which is a host address, to a pointer.
pub(crate) fn to_pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
