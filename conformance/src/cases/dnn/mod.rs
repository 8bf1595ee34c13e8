//! Neural-network operations on 4-D tensors, against the oracles.

mod convolution;
mod layer;
mod normalization;
mod pointwise;
mod pooling;
mod refusals;
mod submission;

pub use self::submission::FIRST_CALL;
use super::prelude::*;

/// `[n, c, h, w]`
type Shape = [usize; 4];

pub fn register(group: &mut Group<'_>) {
    pointwise::register(group);
    pooling::register(group);
    normalization::register(group);
    convolution::register(group);
    submission::register(group);
    refusals::register(group);
}
