//! What one run of a kernel is given.

use std::fmt;
use std::time::Duration;

use corral_core::backend::Region;
use corral_core::{Access, Grid};

use crate::{Fault, FaultKind, Written};

/// Memory that a launch may touch.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub(crate) region: Region,
    pub(crate) access: Access,
    pub(crate) written: Option<&'a Written>,
}

impl<'a> View<'a> {
    /// A view whose every byte counts as written. Views may overlap.
    pub fn new(region: Region, access: Access) -> Self {
        Self { region, access, written: None }
    }

    /// Checks the kernel's reads against `written`, and records its writes there.
    #[must_use]
    pub fn with_written(mut self, written: &'a Written) -> Self {
        self.written = Some(written);
        self
    }
}

/// The order in which blocks and threads run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Blocks run on all cores.
    #[default]
    Parallel,
    /// Everything runs on the calling thread, in an order that the seed fixes.
    Seeded(u64),
}

/// One run of a [`Kernel`](crate::Kernel).
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub(crate) grid: Grid,
    pub(crate) args: &'a [u8],
    pub(crate) views: &'a [View<'a>],
    pub(crate) schedule: Schedule,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) allows_unused_loads: bool,
    pub(crate) printer: Option<&'a (dyn Fn(&str) + Sync)>,
    pub(crate) accepted: &'a [FaultKind],
    pub(crate) is_strict: bool,
    pub(crate) on_warning: Option<&'a (dyn Fn(Fault) + Sync)>,
}

impl<'a> Launch<'a> {
    /// A launch on all cores with no views and no time limit. `args` holds each argument at the
    /// offset that the kernel's signature gives, and need not be aligned.
    pub fn new(grid: Grid, args: &'a [u8]) -> Self {
        Self {
            grid,
            args,
            views: &[],
            schedule: Schedule::Parallel,
            time_limit: None,
            allows_unused_loads: false,
            printer: None,
            accepted: &[],
            is_strict: false,
            on_warning: None,
        }
    }

    /// Declares the memory that the kernel may touch. A kernel compiled without checks is taken to
    /// write all of each writable view.
    #[must_use]
    pub fn with_views(mut self, views: &'a [View<'a>]) -> Self {
        self.views = views;
        self
    }

    /// Sets the schedule.
    #[must_use]
    pub fn with_schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = schedule;
        self
    }

    /// Stops the kernel if any one block runs for longer than this.
    #[must_use]
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Lets the kernel load shared memory that nothing wrote. It gets bytes of all ones, which are a
    /// NaN in each float type.
    #[must_use]
    pub fn with_unused_loads(mut self, allowed: bool) -> Self {
        self.allows_unused_loads = allowed;
        self
    }

    /// Lets the kernel run on past faults of these kinds. It has an effect on races, missing barriers
    /// and fences, stores of the same value, unwritten reads, reads out of view, and barriers that
    /// all running threads still come to.
    #[must_use]
    pub fn with_accepted(mut self, kinds: &'a [FaultKind]) -> Self {
        self.accepted = kinds;
        self
    }

    /// Makes every warning a fault.
    #[must_use]
    pub fn with_strict(mut self, strict: bool) -> Self {
        self.is_strict = strict;
        self
    }

    /// Receives the warnings. A loaded module gives each once.
    #[must_use]
    pub fn with_warnings(mut self, receiver: &'a (dyn Fn(Fault) + Sync)) -> Self {
        self.on_warning = Some(receiver);
        self
    }

    /// Receives what the kernel passes to `printf`, which otherwise goes to standard output.
    #[must_use]
    pub fn with_printer(mut self, printer: &'a (dyn Fn(&str) + Sync)) -> Self {
        self.printer = Some(printer);
        self
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("grid", &self.grid)
            .field("views", &self.views)
            .field("schedule", &self.schedule)
            .finish_non_exhaustive()
    }
}
