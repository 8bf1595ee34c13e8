//! Working beside other code.

mod dlpack;
mod raw;

pub use self::raw::ADOPT;
use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    raw::register(group);
    dlpack::register(group);
}
