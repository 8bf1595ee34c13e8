//! The routing table: whether a vendor's library or a portable kernel runs a problem.
//!
//! `ops()`, `dnn()` and `blas().gemm` all route here, so a problem takes one route through each.

use std::panic::Location;
use std::sync::OnceLock;

use super::Ops;
use super::steps::Steps;
use crate::basics::{Capability, Math, Result};
use crate::handles::Device;

/// A validated operation with its operands.
pub(crate) trait Problem {
    /// Its row in the routing table.
    fn get_family(&self) -> Family {
        Family::PortableOnly
    }

    /// Adds the library's calls. Returns `false`, having added nothing, if the library has no form
    /// of the problem or declines it. A library's call may need portable kernels around it.
    fn add_library_steps(&self, _: &mut Steps<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Adds Corral's own kernels, which take every valid problem.
    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()>;
}

/// Operations that are routed alike.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    Gemm,
    /// A matrix times a vector, in f32 or with an epilogue.
    Gemv,
    Convolution,
    BatchNorm,
    /// Element-wise operations, reductions, softmax, pooling and the other norms.
    MemoryBound,
    /// What no library has.
    PortableOnly,
}

pub(crate) enum Route {
    /// The library is asked first, and may decline.
    Library,
    /// With the reason that a trace gives, where a library would be expected.
    Portable(Option<&'static str>),
}

/// What a device has. Each is asked for once, since that may load a library.
#[derive(Default)]
struct DeviceSupport {
    compiler: OnceLock<bool>,
    blas: OnceLock<bool>,
    dnn: OnceLock<bool>,
}

#[inline]
pub(crate) fn select_route(family: Family, device: &Device, math: Math) -> Result<Route> {
    // A lost device would seem to support nothing.
    device.context().health.check()?;
    let support = device.resources().states.get_or_try_init(|| Ok(DeviceSupport::default()))?;
    let is_gpu_with_compiler = || {
        device.context().backend.is_gpu()
            && *support.compiler.get_or_init(|| device.compiler().is_ok())
    };
    let require = |cached: &OnceLock<bool>, capability, reason| {
        let is_supported = *cached.get_or_init(|| device.supports(capability));
        if is_supported { Route::Library } else { Route::Portable(Some(reason)) }
    };
    Ok(match family {
        _ if math.portable => Route::Portable(Some("Math::portable asks for it")),
        Family::PortableOnly => Route::Portable(None),
        // On a GPU these kernels need no trial for each shape, and treat non-finite values alike on
        // every vendor's. The mock's library is native code, and is faster than its checked kernels.
        Family::MemoryBound if is_gpu_with_compiler() => Route::Portable(None),
        Family::Gemv if is_gpu_with_compiler() => {
            Route::Portable(Some("it is faster for this matrix-vector product"))
        }
        Family::Gemm | Family::Gemv => {
            require(&support.blas, Capability::Blas, "the device has no BLAS library")
        }
        Family::Convolution | Family::BatchNorm | Family::MemoryBound => {
            require(&support.dnn, Capability::Dnn, "the device has no DNN library")
        }
    })
}

impl Steps<'_> {
    /// Adds `problem` on the route that the table gives it.
    pub(crate) fn add_problem(&mut self, problem: &impl Problem) -> Result<()> {
        match select_route(problem.get_family(), &self.stream.device, self.math)? {
            Route::Library if problem.add_library_steps(self)? => return Ok(()),
            Route::Library => {
                self.reason.get_or_insert("no library call takes these operands".into());
            }
            Route::Portable(reason) => self.reason = reason.map(Into::into),
        }
        problem.add_portable_steps(self)
    }
}

impl Ops<'_> {
    /// Routes `problem`, and submits its steps as one operation.
    #[track_caller]
    pub(super) fn dispatch(&self, problem: &impl Problem) -> Result<()> {
        let mut steps = Steps::new(self.stream, self.math, Location::caller());
        steps.add_problem(problem)?;
        steps.submit()
    }
}

/// A closure is a problem that only portable kernels run.
impl<F: Fn(&mut Steps<'_>) -> Result<()>> Problem for F {
    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        self(steps)
    }
}
