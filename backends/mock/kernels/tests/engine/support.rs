//! Compiles a source, and launches its kernels on host memory.

use std::time::Duration;

use bytemuck::Pod;
use corral_core::backend::{Compiler, Program, Region};
use corral_core::{Access, Error, Grid};
use corral_mock_kernels::{
    Fault, FaultKind, HostCompiler, Kernel, Launch, Module, Schedule, View, Written,
};

pub const SCHEDULES: [Schedule; 5] = [
    Schedule::Parallel,
    Schedule::Seeded(1),
    Schedule::Seeded(2),
    Schedule::Seeded(3),
    Schedule::Seeded(4),
];

pub fn program(text: &str) -> Program {
    let mut program = Program::default();
    program.name = "test.cu".into();
    program.text = text.into();
    let header = corral_dialect::headers::CORRAL_H;
    program.headers.push(("corral.h".into(), header.into()));
    program
}

fn create_compiler(wave_width: u32) -> HostCompiler {
    HostCompiler::new(if wave_width == 64 { "gfx942" } else { "gfx1100" })
}

pub fn load_with(compiler: &HostCompiler, program: &Program) -> Module {
    let image = compiler.compile(program).unwrap().image;
    // SAFETY: the image is straight from the compiler.
    unsafe { Module::load(&image) }.unwrap()
}

pub fn load(wave_width: u32, text: &str) -> Module {
    load_with(&create_compiler(wave_width), &program(text))
}

pub fn load_unchecked(wave_width: u32, text: &str) -> Module {
    load_with(&create_compiler(wave_width).with_checks(false), &program(text))
}

pub fn refusal(text: &str) -> Error {
    HostCompiler::new("gfx1100").compile(&program(text)).map(drop).unwrap_err()
}

/// A launch, built up one argument at a time.
pub struct Call<'a> {
    kernel: Kernel,
    grid: Grid,
    args: Vec<u8>,
    given: usize,
    views: Vec<View<'a>>,
    schedule: Schedule,
    time_limit: Duration,
    printer: Option<&'a (dyn Fn(&str) + Sync)>,
    accepted: &'a [FaultKind],
}

pub fn call<'a>(module: &Module, name: &str, grid: Grid) -> Call<'a> {
    Call {
        kernel: module.kernel(name).unwrap(),
        grid,
        args: Vec::new(),
        given: 0,
        views: Vec::new(),
        schedule: Schedule::Parallel,
        time_limit: Duration::from_secs(20),
        printer: None,
        accepted: &[],
    }
}

pub fn region<T>(slice: &[T]) -> Region {
    Region::new(slice.as_ptr() as u64, size_of_val(slice))
}

impl<'a> Call<'a> {
    pub fn value<T: Pod>(mut self, value: T) -> Self {
        let param = self.kernel.info().signature.params[self.given];
        assert_eq!(param.size, size_of::<T>(), "the size of argument {}", self.given);
        self.args.resize(param.offset, 0);
        self.args.extend(bytemuck::bytes_of(&value));
        self.given += 1;
        self
    }

    pub fn read<T: Pod>(mut self, slice: &'a [T]) -> Self {
        self.views.push(View::new(region(slice), Access::Read));
        self.value(slice.as_ptr() as u64)
    }

    pub fn write<T: Pod>(mut self, slice: &'a mut [T]) -> Self {
        self.views.push(View::new(region(slice), Access::Write));
        self.value(slice.as_mut_ptr() as u64)
    }

    /// Tracks which bytes of the last view are written.
    pub fn tracked(mut self, written: &'a Written) -> Self {
        let view = self.views.pop().unwrap();
        self.views.push(view.with_written(written));
        self
    }

    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    pub fn printer(self, printer: &'a (dyn Fn(&str) + Sync)) -> Self {
        Self { printer: Some(printer), ..self }
    }

    pub fn accepted(self, accepted: &'a [FaultKind]) -> Self {
        Self { accepted, ..self }
    }

    pub fn run(self) -> Result<(), Fault> {
        let launch = Launch::new(self.grid, &self.args)
            .with_views(&self.views)
            .with_accepted(self.accepted)
            .with_schedule(self.schedule)
            .with_time_limit(self.time_limit);
        let launch = self.printer.map_or(launch, |printer| launch.with_printer(printer));
        // SAFETY: each view is a slice that is borrowed, as its access needs, for this call.
        unsafe { self.kernel.run(&launch) }
    }
}
