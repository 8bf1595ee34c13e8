//! What is read from a compiled image, and what is appended to it.

mod annotate;
pub(crate) mod marks;
pub(crate) mod notes;
pub mod symbols;

pub(crate) use annotate::GRID_NAMES;
