//! BLAS on the CPU.

mod batch;
mod matmul;
pub(crate) mod matrix;
mod operands;
mod routines;
#[cfg(test)]
mod tests;

use corral_core::backend::blas::{Call, Op, Plan};
use corral_core::backend::{Blas, Origin, Region};
use corral_core::{DType, RawHandle, Result};

use crate::dnn::is_known_activation;
use crate::library::{Library, WORKSPACE_BYTES};
use crate::operation::Routine;

// SAFETY: see the implementation of `Backend`.
unsafe impl Blas for Library {
    fn library(&self) -> &'static str {
        "the mock's BLAS"
    }

    unsafe fn plan(&mut self, call: &Call) -> Result<Plan> {
        let mut plan = Plan::new(WORKSPACE_BYTES);
        match call.op {
            // cuBLAS has this limit too, so the portable GEMM also runs on the mock.
            Op::Gemm(gemm) if call.dtype == DType::I8 && !gemm.k.is_multiple_of(4) => {
                fail!(Unsupported, "an i8 GEMM needs a k that is a multiple of 4, not {}", gemm.k)
            }
            Op::Matmul(fused) if fused.activation.is_none_or(is_known_activation) => {
                plan.algorithms = matmul::ALGORITHMS[..if call.math.tuning { 2 } else { 1 }].into();
            }
            _ => {}
        }
        Ok(plan)
    }

    unsafe fn run(&mut self, call: &Call, workspace: Region, origin: &Origin<'_>) -> Result<()> {
        let (name, operands) = operands::list_operands(call, origin)?;
        let Call { op, dtype, .. } = *call;
        let routine: Routine = match (op, dtype) {
            (Op::Gemm(gemm), _) => batch::create_routine(gemm, dtype)?,
            (Op::Matmul(fused), _) => Box::new(move |_, _| {
                // SAFETY: the job keeps the operands mapped, and the core orders other accesses.
                unsafe { matmul::run(&fused, dtype) };
                Ok(())
            }),
            (_, DType::F32 | DType::F64) => {
                let run =
                    if dtype == DType::F32 { routines::run::<f32> } else { routines::run::<f64> };
                Box::new(move |_, _| {
                    // SAFETY: the job keeps the operands mapped, and the core orders other accesses.
                    unsafe { run(op) };
                    Ok(())
                })
            }
            _ => fail!(Unsupported, "{name} takes f32 or f64, not {dtype}"),
        };
        self.submit(crate::Call::Blas, name, origin.site, operands, workspace, routine)
    }

    fn raw(&mut self) -> Result<RawHandle> {
        Ok(self.raw_handle())
    }
}
