//! The diagnostics of a successful compile.

use std::io::Write;

use corral_dialect::{Notes, names};

use crate::basics::mutex::Mutex;
use crate::basics::rank;

/// How many warnings are remembered as printed.
const MAX_PRINTED: usize = 256;

/// The kernels that a compiler refused, and its warnings.
///
/// ```
/// # use corral_gpu::Device;
/// let module = Device::open("mock")?.compile(
///     r#"__global__ void plain(int* x) { *x = 1; }
///        __global__ void hopper() { asm("wgmma.fence.sync.aligned;"); }"#,
/// )?;
/// assert!(module.kernel("plain").is_ok());
/// let (kernel, reason) = module.diagnostics().refused().next().unwrap();
/// assert_eq!(kernel, "hopper");
/// assert!(reason.starts_with("kernel.hip:2: the mock can't run inline PTX"));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics {
    refused: Vec<(String, String)>,
    warnings: Vec<String>,
}

impl Diagnostics {
    pub(super) fn new(notes: &Notes) -> Self {
        let kernels = notes.kernels.iter();
        let refused = kernels
            .filter_map(|(symbol, note)| Some((names::source_name(symbol), note.refusal.clone()?)));
        let mut refused: Vec<_> = refused.collect();
        refused.sort();
        Self { refused, warnings: notes.warnings.clone() }
    }

    /// Prints on stderr those that this process has not printed yet.
    pub(super) fn print_new_warnings(&self) {
        static PRINTED: Mutex<Vec<String>, rank::Leaf> = Mutex::new(Vec::new());
        for warning in &self.warnings {
            let mut printed = PRINTED.lock();
            if !printed.contains(warning) {
                _ = writeln!(std::io::stderr(), "corral: compiler warning: {warning}");
                if printed.len() < MAX_PRINTED {
                    printed.push(warning.clone());
                }
            }
        }
    }

    /// Each refused kernel's C++ name, and the reason, which starts with a file and line.
    pub fn refused(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.refused.iter().map(|(kernel, reason)| (kernel.as_str(), reason.as_str()))
    }

    /// What may matter elsewhere, such as code that only the mock accepts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
