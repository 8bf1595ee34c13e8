//! Which of MIOpen's solutions for a convolution may run, and in what order.

use corral_core::backend::dnn::{Call, Reference};
use corral_core::{DType, Error, Layout, Result};
use corral_vendor::dnn::{Scratch, search_plan};

use super::Dnn;
use super::convolution::Problem;
use crate::vendor::miopen::{miopenConvAlgorithm_t, miopenConvSolution_t};

// A solution's id is its solver's position in MIOpen's `solver.cpp`. That list is only appended to,
// so ids are stable across releases.

/// `ConvDirectNaiveConv{Fwd,Bwd,Wrw}`: reference kernels, 40 to 380 times slower than the others.
/// See <https://github.com/ROCm/rocm-libraries/issues/3509>.
const NAIVE: [u64; 3] = [85, 86, 87];

/// `ConvHipImplicitGemmGroup{Bwd,Wrw}Xdlops`, which add atomically. Before ROCm 7.2 they offer
/// themselves even when the descriptor asks for deterministic results.
const GROUPED_GRADIENTS: [u64; 2] = [155, 156];

impl Dnn {
    /// The solutions for `problem`, which is that of `call`, best first.
    pub(super) fn list_solutions(&mut self, call: &Call, problem: &Problem) -> Result<Vec<u64>> {
        if call.math.tuning {
            // Find writes its timings to MIOpen's user database, by which the list is then ranked.
            let scratch = Scratch::new(self, call, self.find_workspace(problem)?)?;
            if let Some((_, addresses)) = Problem::from_call(&scratch.call) {
                // SAFETY: every address is in the scratch memory, whose free waits for the device.
                unsafe { self.find(problem, addresses, scratch.workspace) }?;
            }
        }
        let ignores_determinism = self.gpu.release < (7, 2) && call.math.deterministic;
        let is_exact = |solution: &&miopenConvSolution_t| {
            // In 16 bits Winograd's transforms lose precision, and gfx11's kernel accumulates in f16.
            let is_narrow_winograd = problem.dtype() != DType::F32
                && solution.algorithm == miopenConvAlgorithm_t::miopenConvolutionAlgoWinograd;
            let is_nondeterministic =
                ignores_determinism && GROUPED_GRADIENTS.contains(&solution.solution_id);
            !(is_narrow_winograd || is_nondeterministic)
        };
        let ranked = self.ranked_solutions(problem)?;
        let mut ids: Vec<u64> =
            ranked.iter().filter(is_exact).map(|solution| solution.solution_id).collect();
        if !call.math.tuning {
            ids.sort_by_key(|id| NAIVE.contains(id));
        }
        Ok(ids)
    }

    /// Refuses the naive solver for NHWC if NCHW has a real one. The core then transposes.
    pub(super) fn reject_if_transposing_is_faster(
        &mut self,
        call: &Call,
        id: u64,
        reference: &dyn Reference,
    ) -> Result<()> {
        let mut nchw = *call;
        nchw.op.tensors_mut().for_each(|(_, tensor, _)| tensor.layout = Layout::Nchw);
        if !NAIVE.contains(&id) || nchw == *call {
            return Ok(());
        }
        match search_plan(self, &nchw, reference) {
            Ok(plan) if !NAIVE.contains(&plan.algorithm) => {
                Err(Error::unsupported("NHWC in any but MIOpen's naive solver"))
            }
            Err(error) if error.kind() != corral_core::ErrorKind::Unsupported => Err(error),
            _ => Ok(()),
        }
    }
}
