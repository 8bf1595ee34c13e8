//! The conformance suite that every Corral backend must pass.
//!
//! To run it on a backend of your own, add a test with `harness = false` whose `main` is:
//!
//! ```no_run
//! # use corral_mock::backend as my_backend;
//! fn main() -> std::process::ExitCode {
//!     corral_core::backend::register(my_backend()).expect("the name is free");
//!     corral_conformance::Suite::new()
//!         .with_default_device("mine")
//!         .with_expectations("mine", "version = 1\nrequired = ['*', '!ipc::*', '!hsa::*']")
//!         .run()
//! }
//! ```
//!
//! Cases run in child processes of the same program, so that a crash or a hang fails one case only.
//! `main` therefore runs in each of them, and should do nothing but register backends.
//!
//! The manual is `docs/conformance.md`, and `docs/writing-a-backend.md` has a whole backend.

mod case;
mod cases;
mod check;
mod context;
mod expectations;
mod gate;
mod generate;
mod kernels;
mod numeric;
mod options;
mod oracle;
mod own;
mod report;
mod runner;
mod threads;

use std::collections::BTreeMap;
use std::error::Error;
use std::process::ExitCode;

use crate::case::Case;
use crate::own::OwnCase;

/// Runs the suite on the manual's backend.
#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-a-backend.md")]
mod writing_a_backend {}

/// The suite, as the `main` of a program.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Suite {
    default_device: Option<String>,
    patterns: Option<Vec<String>>,
    expectations: BTreeMap<String, String>,
    own_cases: BTreeMap<String, OwnCase>,
}

impl Suite {
    /// A suite that needs `--device`, and requires no case of any backend.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the spec to open when there is no `--device`.
    pub fn with_default_device(mut self, spec: impl Into<String>) -> Self {
        self.default_device = Some(spec.into());
        self
    }

    /// Leaves out the cases whose name contains none of `patterns`, such as `dnn::`.
    pub fn with_only_cases(mut self, patterns: &[&str]) -> Self {
        self.patterns = Some(patterns.iter().copied().map(String::from).collect());
        self
    }

    /// Says which cases `backend` must not skip, and which it is known to fail, as TOML:
    ///
    /// ```toml
    /// version = 1
    /// required = ["*", "!ipc::*"]   # The last pattern that matches a case decides.
    ///
    /// [[expected_failure]]
    /// cases = ["dnn::max_pooling*"]
    /// reason = "The emulator computes wrong maxima with waves of 32."
    /// architecture = "gfx1100"      # At least one of these three, and all must match.
    /// library = "MIOpen 3.5*"
    /// emulator = "rocjitsu*"
    /// ```
    pub fn with_expectations(
        mut self,
        backend: impl Into<String>,
        toml: impl Into<String>,
    ) -> Self {
        self.expectations.insert(backend.into(), toml.into());
        self
    }

    /// Adds a case, named `group::case`, for an API that only `backend` has. Other backends skip it.
    ///
    /// `body` is given the device's spec, in a process of its own that has opened nothing. It fails by
    /// returning an error or by panicking.
    ///
    /// ```
    /// let suite = corral_conformance::Suite::new().with_case("mine", "device::waves", |spec| {
    ///     assert_eq!(corral_core::Device::open(spec)?.info().wave_width, 16);
    ///     Ok(())
    /// });
    /// ```
    pub fn with_case(
        mut self,
        backend: impl Into<String>,
        name: impl Into<String>,
        body: fn(&str) -> Result<(), Box<dyn Error>>,
    ) -> Self {
        self.own_cases.insert(name.into(), OwnCase { backend: backend.into(), body });
        self
    }

    /// The program's own cases come last in their group, since reports need contiguous groups.
    fn collect_cases(&self) -> Vec<Case> {
        let mut cases = cases::all();
        for case in self.own_cases.keys().map(|name| own::make_case(name)) {
            let last_index = cases.iter().rposition(|other| other.group() == case.group());
            cases.insert(last_index.map_or(cases.len(), |index| index + 1), case);
        }
        cases
    }

    /// Does what the program's arguments ask; `--help` lists them.
    #[must_use = "`main` must return it, or a failed run would pass"]
    pub fn run(self) -> ExitCode {
        if runner::worker::is_worker_process() {
            return runner::worker::serve_requests(&self);
        }
        match runner::run_suite(&self, &clap::Parser::parse()) {
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::FAILURE,
            Err(message) => {
                eprintln!("error: {message}");
                ExitCode::FAILURE
            }
        }
    }
}
