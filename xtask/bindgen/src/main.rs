//! Generates and checks the ROCm and CUDA bindings. It is a crate of its own, so that other tasks
//! need not build bindgen.

mod abi;
mod check;
mod installation;
mod library;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;

use installation::Installation;

/// Regenerate the ROCm or CUDA bindings from the vendor's headers. Needs libclang.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bindgen")]
struct Args {
    /// A ROCm or CUDA prefix, or a directory made by `cargo xtask sdk rocm` or by `pip install --target`.
    /// With --check, any number of them.
    #[arg(long = "root", value_name = "DIR", default_value = "/opt/rocm")]
    roots: Vec<PathBuf>,
    /// Change nothing: compare signatures, layouts, constants and symbols with each root.
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let installations: Vec<_> =
        args.roots.iter().map(|r| Installation::open(r)).collect::<Result<_>>()?;
    // bindgen would panic.
    clang_sys::load()
        .map_err(|reason| anyhow!("libclang is needed (Debian's libclang-dev): {reason}"))?;
    match (args.check, installations.as_slice()) {
        (true, all) => {
            let problems = all.iter().map(check::check_installation).sum::<Result<usize>>()?;
            ensure!(problems == 0, "the bindings have {problems} mismatches");
            println!("the bindings match");
            Ok(())
        }
        (false, [installation]) => generate(installation),
        (false, _) => bail!("bindings are generated from one --root; did you mean --check?"),
    }
}

fn generate(installation: &Installation) -> Result<()> {
    let name = installation.name();
    let source = installation.platform.source_release();
    ensure!(installation.release == source, "this is {name}; generate from {source}");
    for library in installation.libraries().filter(|library| library.is_source()) {
        let text = render::render_module(library, &installation.parse(library)?)?;
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let mut missing = library.allowlist()?;
        missing.retain(|name| !name.contains('*') && !words.contains(&name.as_str()));
        ensure!(missing.is_empty(), "the headers do not declare {}", missing.join(", "));
        let path = library.output();
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        println!("wrote {}", path.display());
    }
    Ok(())
}
