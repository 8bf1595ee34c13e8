//! Compilers.

use std::sync::Arc;

use corral_dialect::Platform;
use corral_gpu::backend::{Compiled, Compiler, Program};
use corral_gpu::{Result, Signature};

/// A mutant's images must never be found in the cache under the mock's key, or another mutant's.
fn make_identity(inner: &dyn Compiler) -> String {
    let mutant = std::env::var(crate::MUTANT_VARIABLE).unwrap_or_default();
    format!("{}, as {mutant}", inner.identity())
}

pub struct FaultyCompiler(pub Arc<dyn Compiler>, pub fn(&mut Program));

impl Compiler for FaultyCompiler {
    fn identity(&self) -> String {
        make_identity(&*self.0)
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        let mut program = program.clone();
        (self.1)(&mut program);
        self.0.compile(&program)
    }

    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        self.0.inspect(image)
    }
}

/// Replaces text after the dialect's translation, which has expanded the headers.
pub struct Miscompiler(pub Arc<dyn Compiler>, pub &'static str, pub &'static str);

impl Compiler for Miscompiler {
    fn identity(&self) -> String {
        format!("{} {:?}", make_identity(&*self.0), (self.1, self.2))
    }

    fn compile(&self, program: &Program) -> Result<Compiled> {
        let mut program = program.clone();
        if program.is_translated {
            program.text = program.text.replace(self.1, self.2);
        }
        self.0.compile(&program)
    }

    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        self.0.inspect(image)
    }

    fn platform(&self) -> Option<Platform> {
        self.0.platform()
    }
}
