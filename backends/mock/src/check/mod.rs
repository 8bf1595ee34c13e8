//! Checks that run at enqueue time, on the order that the program specified.
//!
//! An operation happens before another if stream order, an event, a graph edge or the host connects
//! them. The host synchronizes with work by a wait or a successful query. All host threads count as
//! one, because the mock cannot observe their synchronization.

mod branches;
mod clock;
mod findings;
mod history;

pub(crate) use branches::{Node, find_branch_races};
pub(crate) use clock::{Clock, Position};
pub(crate) use findings::{Findings, print_to_stderr};
pub(crate) use history::{AccessRecord, History};
