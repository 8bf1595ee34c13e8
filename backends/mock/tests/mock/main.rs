//! Tests of the mock through Corral's safe API.

mod collectives;
mod devices;
mod every_call;
mod faults;
mod flat_memory;
mod guide;
mod inline_ptx;
mod kernel_faults;
mod kernel_races;
mod kernel_runner;
mod libraries;
mod lifetimes;
mod matrix_instructions;
mod public_bugs;
mod races;
mod schedules;
mod slicing;
mod source_lines;
mod support;
mod undelivered;
mod uninitialized;
mod waits;
mod waves;
