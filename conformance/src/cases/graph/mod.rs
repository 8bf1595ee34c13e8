//! Recording, building, replaying and changing graphs. Each operation's own `_in_graph` case is in
//! its group.

mod builder;
mod capture;
mod replay;
mod update;

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    replay::register(group);
    capture::register(group);
    builder::register(group);
    update::register(group);
}
