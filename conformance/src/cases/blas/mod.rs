//! BLAS, against the oracles.

mod gemm;
mod layouts;
mod refusals;
mod submission;
mod triangular;
mod vectors;

pub use self::submission::FIRST_CALL;
use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    vectors::register(group);
    gemm::register(group);
    triangular::register(group);
    submission::register(group);
    refusals::register(group);
}
