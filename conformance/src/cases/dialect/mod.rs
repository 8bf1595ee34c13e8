//! The kernel dialect: each built-in against a reference implementation, and the translation of
//! whole files.

mod atomics;
mod files;
mod integers;
mod libraries;
mod maths;
mod meaning;
mod modules;
pub(super) mod narrow;
mod scopes;
pub(super) mod table;
mod tiles;
pub(super) mod values;
mod waves;

use super::prelude::*;

// The forms of an oracle.
type Unary<From, To> = fn(From) -> To;
type Binary<T> = fn(T, T) -> T;
type Comparison = fn(&f64, &f64) -> bool;

pub fn register(group: &mut Group<'_>) {
    integers::register(group);
    maths::register(group);
    narrow::register(group);
    waves::register(group);
    atomics::register(group);
    scopes::register(group);
    libraries::register(group);
    tiles::register(group);
    files::register(group);
    meaning::register(group);
    modules::register(group);
}
