//! Compiles kernels with the host's C++ compiler and runs them.

#![allow(clippy::result_large_err, reason = "a launch returns at most one fault")]

mod execution;
mod faults;
mod images;
mod language;
mod narrow;
mod random_races;
mod sources;
mod support;
mod waves;
mod written;
