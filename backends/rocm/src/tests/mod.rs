//! Tests of the core and this backend, over mocks of AMD's libraries.

mod code_objects;
mod failures;
mod fake;
mod fuzz;
mod graphs;
mod handles;
mod hsa;
mod libraries;
#[cfg(target_os = "linux")]
mod loading;
mod ordering;
mod planning;
mod releases;
mod runtime;
mod sharing;
mod support;

pub(crate) use fake::Spy;
