//! Cases, their outcomes and their registration.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use corral_core::Error;
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::options::Settings;

pub type Outcome<T = ()> = Result<T, Stop>;

/// Why a case did not pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stop {
    Failed(String),
    /// The case is skipped: the device reports that this requirement is missing.
    Lacks(String),
}

impl Stop {
    #[track_caller]
    pub fn failed(message: impl Display) -> Self {
        Self::Failed(format!("{message}\n  at {}", Location::caller()))
    }
}

impl From<Error> for Stop {
    /// Any other `Unsupported` is a failure, so a backend cannot skip inputs that it gets wrong.
    #[track_caller]
    fn from(error: Error) -> Self {
        if error.is_unimplemented() {
            Self::Lacks(format!("a feature that the backend does not implement ({error})"))
        } else {
            Self::failed(format_args!("{error:?}"))
        }
    }
}

impl From<std::io::Error> for Stop {
    #[track_caller]
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

/// Runs `body`, with a panic as a failure.
pub fn catch_panic<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Stop::Failed(format!("panicked: {text}")))
    })
}

/// How [`Context::submit`] runs operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Eager,
    Graph,
}

pub type Body = fn(&Context) -> Outcome;

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub body: Body,
    pub mode: Mode,
    /// Whether the quick profile leaves it out.
    pub heavy: bool,
}

impl Case {
    pub fn group(&self) -> &str {
        self.name.split("::").next().unwrap_or_default()
    }
}

/// The part of a case that needs a process of its own: see [`Context::helper`].
#[derive(Clone, Copy, Debug)]
pub struct Helper {
    pub name: &'static str,
    pub body: fn(&Settings, &[Vec<u8>]) -> Outcome,
}

/// Collects the cases of one group.
#[derive(Debug)]
pub struct Group<'a> {
    pub name: &'static str,
    pub cases: &'a mut Vec<Case>,
}

impl Group<'_> {
    pub fn once(&mut self, name: &str, body: Body) {
        self.add_case(name, body, Mode::Eager, false);
    }

    /// Adds the case twice: as `name`, and as `name_in_graph`.
    pub fn add_eager_and_graph_cases(&mut self, name: &str, body: Body) {
        self.add_case(name, body, Mode::Eager, false);
        self.add_case(&format!("{name}_in_graph"), body, Mode::Graph, false);
    }

    pub fn heavy(&mut self, name: &str, body: Body) {
        self.add_case(name, body, Mode::Eager, true);
    }

    fn add_case(&mut self, name: &str, body: Body, mode: Mode, heavy: bool) {
        self.cases.push(Case { name: format!("{}::{name}", self.name), body, mode, heavy });
    }
}

/// Adds functions to a group under their own names: `add!(group.once: first, second)`.
macro_rules! add {
    ($group:ident.$method:ident: $($body:ident),+ $(,)?) => {
        $($group.$method(stringify!($body), $body);)+
    };
}

pub(crate) use add;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unimplemented_feature_is_a_skip() {
        let error = Error::unsupported("host callbacks");
        assert!(matches!(Stop::from(error.clone()), Stop::Failed(_)));
        let error = error.into_unimplemented().context("enqueuing");
        assert!(matches!(Stop::from(error), Stop::Lacks(_)));
    }
}
