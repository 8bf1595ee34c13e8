//! Tests against AMD's real libraries. `.ci/rocm` installs those, and runs all but the module `gpu`.

mod compiling;
mod dialect;
mod gpu;
mod loading;
mod matrix;
mod portable;
mod scopes;
mod shipped;

use std::sync::Arc;

use corral_core::backend::{Compiler, Program};

const ARCHITECTURES: [&str; 3] = ["gfx90a", "gfx942", "gfx1100"];

fn compiler(architecture: &str) -> Arc<dyn Compiler> {
    corral_rocm::backend().compiler(architecture).unwrap()
}

/// A program as the core makes it.
fn create_program(name: &str, text: &str) -> Program {
    let header = corral_dialect::headers::CORRAL_H;
    let mut program = Program::default();
    program.name = name.into();
    program.text = text.into();
    program.headers.push(("corral.h".into(), header.into()));
    program
}

/// The core's compiler, which runs the dialect before hipRTC.
fn core_compiler(architecture: &str) -> corral_core::Compiler {
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| _ = corral_core::backend::register(corral_rocm::backend()));
    corral_core::Compiler::for_architecture(architecture).unwrap()
}
