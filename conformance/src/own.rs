//! The cases that a program adds for one backend's own API.

use std::error::Error;

use crate::case::{Case, Mode, Outcome, Stop};
use crate::context::Context;
use crate::runner::child::Child;
use crate::runner::protocol::Request;

#[derive(Clone, Debug)]
pub struct OwnCase {
    pub backend: String,
    pub body: fn(&str) -> Result<(), Box<dyn Error>>,
}

impl OwnCase {
    pub fn run(&self, backend: &str, ordinal: usize) -> Outcome {
        if backend != self.backend {
            return Err(Stop::Lacks(format!("the {} backend", self.backend)));
        }
        (self.body)(&format!("{backend}:{ordinal}"))
            .map_err(|error| Stop::Failed(error.to_string()))
    }
}

/// The case that runs the own case of this name, in a new process.
pub fn make_case(name: &str) -> Case {
    fn run_in_child(cx: &Context) -> Outcome {
        let name = cx.case.name.clone();
        let info = cx.device.info();
        let mut child = Child::spawn(cx.settings, &[], false)?;
        child.send(&Request::RunOwn { name, backend: info.backend.clone(), ordinal: info.ordinal });
        child.finish()
    }
    Case { name: name.into(), body: run_in_child, mode: Mode::Eager, heavy: false }
}
