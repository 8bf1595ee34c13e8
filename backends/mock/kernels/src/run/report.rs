//! Puts a failure into words.

use std::ffi::{CStr, c_char};
use std::io;

use corral_core::backend::Region;

use super::abi::{Site, Stop, Use};
use super::access::{Problem, Touch, Violation};
use super::fiber::Request;
use super::memory::holds;
use super::race::{Hazard, Kind, MAX_CELLS, Record};
use super::shadow::Conflict;
use super::stack::STACK_BYTES;
use super::wave::Exchange;
use super::{Plan, coordinates};
use crate::lines::plain_name;
use crate::{Fault, FaultKind, Kernel};

/// What stopped a block. Threads are numbered by their place in it.
pub(super) struct Failure {
    pub thread: u32,
    pub cause: Cause,
}

impl From<Violation> for Failure {
    fn from(violation: Violation) -> Self {
        Self {
            thread: violation.touch.thread,
            cause: Cause::Request(Request::Violation(violation)),
        }
    }
}

pub(super) enum Cause {
    Request(Request),
    OtherBarrier { site: Site, other: u32, theirs: Site },
    SkippedBarrier { site: Site, other: u32 },
    SkippedExchange { exchange: Exchange, other: u32 },
    NotInMask(Exchange),
    NoStack(io::Error),
}

/// The fault of a launch that never began.
pub(super) fn refusal(kernel: &Kernel, why: &str) -> Fault {
    Fault {
        kind: FaultKind::Launch,
        kernel: kernel.info().signature.name.clone(),
        block: [0; 3],
        thread: [0; 3],
        region: None,
        view: None,
        detail: format!("can't start: {why}"),
        notes: Vec::new(),
    }
}

/// `sites` says, by thread, where in the code each last waited or stopped.
pub(super) fn fault(plan: &Plan<'_>, block: u64, failure: Failure, sites: &[u32]) -> Fault {
    let words = Words(plan);
    let (kind, detail) = words.cause(&failure.cause);
    let (region, notes) = (words.region(&failure.cause), words.notes(&failure, sites));
    let view = region.and_then(|region| {
        let distance = |view: Region| {
            let before = view.address.saturating_sub(region.address);
            before.max(region.address.saturating_add(1).saturating_sub(view.end()))
        };
        let views = plan.launch.views.iter().enumerate();
        views.min_by_key(|(_, view)| distance(view.region)).map(|(index, _)| index)
    });
    let kernel = plan.kernel.info().signature.name.clone();
    let thread = coordinates(failure.thread.into(), plan.launch.grid.threads);
    let block = coordinates(block, plan.launch.grid.blocks);
    Fault { kind, kernel, block, thread, region, view, detail, notes }
}

struct Words<'a>(&'a Plan<'a>);

impl Words<'_> {
    fn region(&self, cause: &Cause) -> Option<Region> {
        let Cause::Request(Request::Violation(Violation { problem, touch })) = *cause else {
            return None;
        };
        let is_global =
            matches!(problem, Problem::OutOfView | Problem::ReadOnly | Problem::Unwritten)
                || matches!(problem, Problem::Race(..)) && self.variable(touch).is_none();
        is_global.then(|| Region::new(touch.address as u64, touch.len))
    }

    fn variable(&self, touch: Touch) -> Option<&str> {
        self.0.kernel.module.variable_at(touch.address)
    }

    /// The lines of source, and then advice.
    fn notes(&self, failure: &Failure, sites: &[u32]) -> Vec<String> {
        let site_of = |thread: u32| sites.get(thread as usize).copied().unwrap_or(0);
        let (mut label, mut site, mut other_site, mut advice) =
            ("in", site_of(failure.thread), None, None);
        match failure.cause {
            Cause::Request(Request::Violation(violation)) => {
                (site, other_site) = (violation.touch.site, violation.other_site());
                if let Problem::Race(hazard, _) = violation.problem {
                    advice = advice_for(hazard);
                }
            }
            Cause::OtherBarrier { other, .. } | Cause::SkippedExchange { other, .. } => {
                other_site = Some(site_of(other));
            }
            Cause::Request(Request::Stop { .. }) => {}
            // These come between hooks, so only the last one's place is known.
            Cause::Request(_) => label = "last seen in",
            _ => {}
        }
        let lines = |label: &str, site| {
            let labels = std::iter::once(label).chain(std::iter::repeat("  called from"));
            let lines = labels.zip(self.0.kernel.module.lines.at(site));
            lines.map(|(label, line)| format!("{label} {line}")).collect::<Vec<_>>()
        };
        let mut notes = match other_site {
            Some(other) => [lines("this thread in", site), lines("the other in", other)].concat(),
            None => lines(label, site),
        };
        notes.extend(advice.map(String::from));
        notes
    }

    fn cause(&self, cause: &Cause) -> (FaultKind, String) {
        let divergence = match *cause {
            Cause::Request(request) => return self.request(request),
            Cause::NoStack(ref error) => {
                return (
                    FaultKind::Launch,
                    format!("can't start: no memory for its stack: {error}"),
                );
            }
            Cause::OtherBarrier { site, other, theirs } => format!(
                "waits at the barrier at {}, but {} waits at the one at {}",
                self.site(site),
                self.thread(other),
                self.site(theirs)
            ),
            Cause::SkippedBarrier { site, other } => format!(
                "waits at the barrier at {}, but {} ran to the end of the kernel without it",
                self.site(site),
                self.thread(other)
            ),
            Cause::SkippedExchange { exchange: Exchange { mask, line, .. }, other } => format!(
                "waits at the shuffle, vote or wave barrier on line {line} for {}, which is in the \
                 mask {mask:#x} but waits elsewhere",
                self.thread(other)
            ),
            Cause::NotInMask(Exchange { mask, line, .. }) => format!(
                "is not in the mask {mask:#x} of its shuffle, vote or wave barrier on line {line}"
            ),
        };
        (FaultKind::DivergentBarrier, divergence)
    }

    fn request(&self, request: Request) -> (FaultKind, String) {
        match request {
            Request::Violation(violation) => self.violation(violation),
            Request::Stop { why, text, value, site } => self.stop(why, text, value, site),
            Request::StackOverflow => (
                FaultKind::StackOverflow,
                format!("overflows its stack of {} KiB", STACK_BYTES >> 10),
            ),
            Request::Signal { number: libc::SIGFPE, .. } => (
                FaultKind::DivisionByZero,
                "divides an integer by zero, or the most negative one by -1".into(),
            ),
            Request::Signal { number: libc::SIGSEGV | libc::SIGBUS, address } => (
                FaultKind::OutOfBounds,
                format!("uses an unmapped, read-only or misaligned address ({address:#x})"),
            ),
            Request::Signal { .. } => (FaultKind::Assertion, "traps".into()),
            _ => {
                let limit = self.0.launch.time_limit.unwrap_or_default();
                (
                    FaultKind::TimeLimit,
                    format!("is still running after the time limit of {limit:?}"),
                )
            }
        }
    }

    fn violation(&self, violation: Violation) -> (FaultKind, String) {
        let Violation { problem, touch: touch @ Touch { len, how, .. } } = violation;
        let verb = match how {
            Use::AtomicUpdate => "atomically updates",
            Use::AtomicWrite => "atomically writes",
            Use::AtomicRead => "atomically reads",
            Use::Write => "writes",
            Use::Read | Use::ReadStruct => "reads",
        };
        let place = match problem {
            Problem::OutOfView => "outside the views passed to it".into(),
            Problem::ReadOnly => "of a read-only argument".into(),
            Problem::Unwritten => "that nothing wrote".into(),
            Problem::OutsideVariable => "of a constant, or outside a __device__ variable".into(),
            Problem::OutsideShared => {
                let fixed = self.0.kernel.info().static_shared_bytes;
                let dynamic = self.0.launch.grid.shared_bytes;
                format!("outside its shared memory ({fixed} bytes static, {dynamic} dynamic)")
            }
            Problem::Shared(Conflict::Unwritten) => "of shared memory that nothing wrote".into(),
            Problem::Shared(Conflict::Race { other, other_wrote }) => {
                let (other, did) =
                    (self.thread(other.thread()), if other_wrote { "wrote" } else { "read" });
                format!("of shared memory that {other} {did}, with no barrier in between")
            }
            Problem::Shared(Conflict::SameValue { other }) => {
                format!(
                    "of shared memory that {} set to the same value",
                    self.thread(other.thread())
                )
            }
            Problem::Race(hazard, other) => self.race(touch, hazard, other),
            Problem::HistoryFull => format!(
                "past the first {MAX_CELLS} writable elements of the launch, which is all that is \
                 checked for races"
            ),
        };
        (violation.kind(), format!("{verb} {len} byte{} {place}", if len == 1 { "" } else { "s" }))
    }

    fn race(&self, touch: Touch, hazard: Hazard, other: Record) -> String {
        let [x, y, z] = coordinates(other.block.into(), self.0.launch.grid.blocks);
        let memory = self
            .variable(touch)
            .map_or("global memory".into(), |name| format!("the variable {name}"));
        let did = match other.kind {
            _ if hazard == Hazard::SameValue => "set to the same value",
            Kind::Load | Kind::VolatileLoad => "read",
            Kind::Store | Kind::VolatileStore | Kind::ReleaseStore => "wrote",
            Kind::AtomicLoad => "atomically read",
            Kind::Atomic | Kind::CompareSwap | Kind::BlockAtomic => "atomically updated",
        };
        let verdict = match hazard {
            Hazard::SameValue => "",
            Hazard::NotAcquired | Hazard::TicketNotAcquired => ": a race, for lack of a fence",
            _ => ": a race, since nothing orders them",
        };
        let thread = self.thread(other.thread.into());
        format!("of {memory} that block ({x}, {y}, {z}), {thread} {did}{verdict}")
    }

    fn stop(
        &self,
        why: Stop,
        text: *const c_char,
        value: usize,
        site: Site,
    ) -> (FaultKind, String) {
        let (kind, what) = match why {
            Stop::Assert => (FaultKind::Assertion, format!("fails assert({})", self.text(text))),
            Stop::Trap => (FaultKind::Assertion, "traps".into()),
            Stop::Unreachable => (
                FaultKind::Assertion,
                "reaches unreachable code, or the end of a function that must return a value"
                    .into(),
            ),
            Stop::DivisionByZero => {
                (FaultKind::DivisionByZero, "divides an integer by zero".into())
            }
            Stop::Index => (
                FaultKind::OutOfBounds,
                format!("uses index {} of an array of type {}", value as isize, self.text(text)),
            ),
            Stop::Misaligned => (
                FaultKind::Misaligned,
                format!(
                    "uses the address {value:#x}, which is not aligned for {}",
                    self.text(text)
                ),
            ),
        };
        (kind, if site.line == 0 { what } else { format!("{what} at {}", self.site(site)) })
    }

    fn thread(&self, thread: u32) -> String {
        let [x, y, z] = coordinates(thread.into(), self.0.launch.grid.threads);
        format!("thread ({x}, {y}, {z})")
    }

    fn site(&self, site: Site) -> String {
        format!("{}:{}", plain_name(&self.text(site.file)), site.line)
    }

    /// A string of the module's. The pointer is a faulty kernel's, so it is not trusted.
    fn text(&self, text: *const c_char) -> String {
        let (module, start) = (&self.0.kernel.module, text as usize);
        let segment = module.layout.segments.iter().find(|&segment| {
            holds(std::slice::from_ref(segment), module.base, &(start..start.saturating_add(1)))
        });
        let text = segment.and_then(|segment| {
            // SAFETY: these bytes run from `text` to the end of the loaded segment that holds it.
            let rest = unsafe {
                std::slice::from_raw_parts(text.cast(), module.base + segment.end - start)
            };
            CStr::from_bytes_until_nul(rest).ok()
        });
        text.map_or("?".into(), |text| text.to_string_lossy().into())
    }
}

fn advice_for(hazard: Hazard) -> Option<&'static str> {
    Some(match hazard {
        Hazard::NotReleased => {
            "an atomic or a flag orders them only if the other thread calls __threadfence() before it"
        }
        Hazard::NotAcquired | Hazard::TicketNotAcquired => {
            "the load may be stale unless __threadfence() follows the atomic or the flag that it waits for"
        }
        Hazard::BlockScope => "an atomic whose name ends in _block is atomic only within its block",
        Hazard::Volatile => "both are volatile, which is enough only if either value will do",
        Hazard::Guess => "this is harmless if the load is only a guess that atomicCAS checks",
        Hazard::Unordered | Hazard::SameValue | Hazard::Stores | Hazard::NotAtomic => return None,
    })
}
