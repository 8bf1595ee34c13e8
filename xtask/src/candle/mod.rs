//! candle's own GPU tests, run through the stand-ins in `crates/candle`.

mod build;
mod exceptions;
mod run;

use std::path::PathBuf;

use anyhow::Result;

use self::build::Programs;
use self::run::Run;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("goal").args(["backend", "carry"]).required(true).multiple(true))]
pub struct Candle {
    /// Build with optimisations.
    #[arg(long)]
    release: bool,
    /// Leave candle's `cudnn` feature off, so that it convolves with its own kernels and GEMM.
    #[arg(long)]
    no_cudnn: bool,
    /// Put the test programs and this one in a directory, for a machine with no Rust.
    #[arg(long, value_name = "DIR")]
    carry: Option<PathBuf>,
    /// Build nothing, and run the programs that --carry put in this directory.
    #[arg(long, value_name = "DIR", conflicts_with_all = ["release", "no_cudnn", "carry"])]
    programs: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

impl Candle {
    pub fn run(&self) -> Result<bool> {
        let device = self.run.device()?;
        let programs = match &self.programs {
            Some(directory) => Programs::open_exported(directory)?,
            None => Programs::build(self.release, if self.no_cudnn { "cuda" } else { "cudnn" })?,
        };
        if let Some(directory) = &self.carry {
            programs.carry(directory)?;
            println!("wrote {}. In a copy of it on the GPU machine, run:", directory.display());
            println!("  ./xtask candle --programs . --backend rocm    # or cuda");
        }
        device.map_or(Ok(true), |device| self.run.run_all(&programs, &device))
    }
}
