//! Finding, describing, opening and closing devices.

mod attributes;
mod opening;
mod process;
mod spans;

pub use self::opening::{CHOSEN_BY_VARIABLE, CLOSING, HIDDEN, OPENED_AT_ONCE, REGISTRY};
pub use self::process::{EXIT, EXIT_WHILE_OPENING, FORK};
use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    attributes::register(group);
    opening::register(group);
    process::register(group);
    spans::register(group);
}
