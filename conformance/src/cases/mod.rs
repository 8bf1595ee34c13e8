//! Every case, by group.

mod blas;
mod collective;
mod copy;
mod device;
mod dialect;
mod dnn;
mod errors;
mod event;
mod graph;
mod hsa;
mod interop;
mod ipc;
mod kernel;
mod memory;
mod ops;
mod ordering;
mod peer;
mod ptx;
mod random;
mod stream;

use corral_core::Capability;

use crate::case::{Case, Group, Helper, Outcome};
use crate::context::Context;

/// What the cases' files all use.
mod prelude {
    pub use std::time::Duration;

    pub use corral_core::ErrorKind::*;
    pub use corral_core::{Buffer, Capability, Device, Grid, Result, Stream};

    pub(crate) use crate::case::add;
    pub use crate::case::{Group, Helper, Outcome, Stop};
    pub(crate) use crate::check::ensure;
    pub use crate::check::{assert_equal, assert_error, assert_slices_eq, byte_pattern, pattern};
    pub use crate::context::Context;
    pub use crate::gate::Gate;
    pub use crate::generate::Effort;
    pub use crate::kernels::{Kernels, ONE_THREAD, SLOW, fold_values};
    pub use crate::threads::{on_another_thread, on_threads};

    /// A kernel with no delay.
    pub const FAST: Duration = Duration::ZERO;
}

pub const HELPERS: &[Helper] = &[
    blas::FIRST_CALL,
    collective::JOIN,
    collective::LEAVE,
    device::CHOSEN_BY_VARIABLE,
    device::CLOSING,
    device::EXIT,
    device::EXIT_WHILE_OPENING,
    device::FORK,
    device::HIDDEN,
    device::OPENED_AT_ONCE,
    device::REGISTRY,
    dnn::FIRST_CALL,
    interop::ADOPT,
    ipc::USE_MEMORY,
    ipc::WAIT_FOR_EVENT,
    ipc::WARM_UP,
    kernel::COMPILE,
];

/// Skips a case whose whole group needs something that the device lacks.
pub fn check_prerequisites(cx: &Context) -> Outcome {
    match cx.case.group() {
        "blas" if cx.case.name.starts_with("blas::gemm") && cx.device.compiler().is_ok() => Ok(()),
        "blas" => cx.require(Capability::Blas),
        // Corral's own kernels are the fallback for any operation that a library lacks.
        "dnn" | "ops" | "random" => Ok(cx.device.compiler().map(drop)?),
        "dialect" | "ptx" => {
            // Only the dialect's translation finds out which pointers are to `const`.
            let probe = cx.device.compile("extern \"C\" __global__ void probe(const int*) {}")?;
            let is_translated = probe.kernel("probe")?.signature().params[0].is_const;
            cx.require_that(is_translated, "a compiler of Corral's own backends")
        }
        _ => Ok(()),
    }
}

/// The simplest groups come first, so that the first failure is the easiest to diagnose.
pub fn all() -> Vec<Case> {
    type Register = fn(&mut Group<'_>);
    let groups: &[(_, Register)] = &[
        ("memory", memory::register),
        ("copy", copy::register),
        ("stream", stream::register),
        ("event", event::register),
        ("kernel", kernel::register),
        ("dialect", dialect::register),
        ("ptx", ptx::register),
        ("graph", graph::register),
        ("errors", errors::register),
        ("device", device::register),
        ("peer", peer::register),
        ("ipc", ipc::register),
        ("interop", interop::register),
        ("hsa", hsa::register),
        ("ordering", ordering::register),
        ("random", random::register),
        ("blas", blas::register),
        ("dnn", dnn::register),
        ("ops", ops::register),
        ("collective", collective::register),
    ];
    let mut cases = Vec::new();
    for (name, register) in groups {
        register(&mut Group { name, cases: &mut cases });
    }
    cases
}
