//! Runs kernels that are written as `kernels/bug_switch.h` says.

use corral_core::{Device, Grid, Module, Result, Source};
use corral_mock::{Builder, Mock, Schedule};

use crate::support::{assert_finding, builder};

/// Four blocks of two waves.
pub const GRID: Grid = Grid::linear(4, 64);

pub fn compile(device: &Device, name: &str, text: &str) -> Result<Module> {
    let header = include_str!("kernels/bug_switch.h");
    device.compile(Source::new(text).with_name(name).with_header("bug_switch.h", header))
}

/// Returns `y`.
pub fn launch(
    device: &Device,
    module: &Module,
    name: &str,
    grid: Grid,
    buggy: bool,
) -> Result<Vec<i32>> {
    let stream = device.stream()?;
    // The spare half keeps an overrun from landing in the next view.
    let x = stream.upload(&Vec::from_iter(0..2048))?.with_label("x").view(..1024)?;
    let y = stream.zeros::<i32>(2048)?.with_label("y").view(..1024)?;
    let z = stream.alloc::<i32>(2048)?.with_label("z").view(..1024)?;
    let arguments = (x.write(), y.write(), z.write(), i32::from(buggy));
    // SAFETY: the mock refuses each store outside the three views.
    unsafe { stream.launch(&module.kernel(name)?, grid, arguments) }?;
    stream.download(&y)
}

pub struct KernelRunner {
    pub mock: Mock,
    device: Device,
    module: Module,
}

impl KernelRunner {
    pub fn new(builder: Builder, profile: &str, name: &str, text: &str) -> Self {
        let mock = builder.build();
        let device = mock.open(profile).unwrap();
        Self { module: compile(&device, name, text).unwrap(), mock, device }
    }

    /// One runner for each of several schedules. They are strict, so a fixed kernel must cause no
    /// warning.
    pub fn for_each_schedule(profile: &str, name: &str, text: &str) -> [Self; 4] {
        [Schedule::Eager, Schedule::Seeded(0), Schedule::Seeded(1), Schedule::Seeded(2)].map(
            |schedule| {
                Self::new(builder().with_schedule(schedule).with_strict(true), profile, name, text)
            },
        )
    }

    pub fn run(&self, name: &str, grid: Grid, buggy: bool) -> Result<Vec<i32>> {
        launch(&self.device, &self.module, name, grid, buggy)
    }

    /// Asserts that the buggy variant gives a finding in one run, and that the fixed variant
    /// passes.
    #[track_caller]
    pub fn check(&self, name: &str, grid: Grid, phrases: &[&str]) {
        let outcome = self.run(name, grid, true).map(drop);
        assert!(outcome.is_err(), "{name} ran clean with the seed {:?}", self.mock.seed());
        assert_finding(outcome, phrases);
        self.run(name, grid, false).unwrap();
    }
}
