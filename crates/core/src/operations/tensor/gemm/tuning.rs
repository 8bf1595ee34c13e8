//! GEMM autotuning: times the candidate algorithms, and caches the fastest.
//!
//! A choice is stored as text in the disk cache: `plain`, or the library's number for an
//! algorithm. Its key holds the device, the call and the candidates, so a new library tunes again.

use std::time::Duration;

use hashlink::LruCache;

use super::{Epilogue, GemmProblem, NdTensor, Steps};
use crate::backend::blas::{Call, Op};
use crate::basics::{Mutex, Result};
use crate::engine::trace::Scope;
use crate::handles::{CacheEntry, DynBuffer, Stream};
use crate::operations::library::{ALIGNMENT, MAX_CACHED_CALLS, VendorCall};

/// Runs of each candidate that are timed, after one that is not.
const TIMED_RUN_COUNT: usize = 5;

/// The choices that this process has made or read, by key. `None` is a plain GEMM and an epilogue.
struct Choices(Mutex<LruCache<String, Option<u64>>>);

fn format_choice(choice: Option<u64>) -> String {
    choice.map_or("plain".into(), |algorithm| algorithm.to_string())
}

impl Steps<'_> {
    pub(super) fn select_tuned_algorithm(
        &self,
        problem: &GemmProblem<'_>,
        algorithms: &[u64],
    ) -> Result<Option<u64>> {
        let device = &self.stream.device;
        let matmul = problem.to_matmul().expect("a problem with algorithms converts to a matmul");
        let mut call = Call { op: Op::Matmul(matmul), dtype: problem.b.dtype(), math: self.math };
        call.get_addresses_mut().into_iter().for_each(|address| *address %= ALIGNMENT);
        call.drop_scalars();
        let key = format!(
            "{} {} {call:?} {algorithms:?}",
            device.info().name,
            device.info().architecture
        );
        let choices = device
            .resources()
            .states
            .get_or_try_init(|| Ok(Choices(Mutex::new(LruCache::new(MAX_CACHED_CALLS)))))?;
        if let Some(cached) = choices.0.lock().get(&key) {
            return Ok(*cached);
        }
        let candidates: Vec<_> = algorithms.iter().copied().map(Some).chain([None]).collect();
        let entry = CacheEntry::for_tuning(&key);
        let stored = entry.as_ref().and_then(CacheEntry::read);
        let choice = match candidates
            .iter()
            .find(|candidate| Some(format_choice(**candidate).into_bytes()) == stored)
        {
            Some(stored) => *stored,
            None => {
                let fastest = self.find_fastest(problem, &candidates)?;
                entry.inspect(|entry| entry.write(format_choice(fastest).as_bytes()));
                fastest
            }
        };
        choices.0.lock().insert(key, choice);
        Ok(choice)
    }

    fn find_fastest(
        &self,
        problem: &GemmProblem<'_>,
        candidates: &[Option<u64>],
    ) -> Result<Option<u64>> {
        let _span = tracing::debug_span!("tune", candidates = candidates.len()).entered();
        let mut scope = Scope::call("tune", Some(self.site));
        scope.set("candidates", || candidates.len());
        let stream = self.stream.device.internal_stream()?;
        let [a, b, y] =
            [problem.a, problem.b, problem.y].map(|tensor| self.zeros_like(&stream, tensor));
        let mut epilogue = Epilogue::clone(problem.epilogue);
        for tensor in epilogue.tensors.iter_mut().flatten() {
            *tensor = self.zeros_like(&stream, tensor)?;
        }
        let a = a?;
        let b = b?;
        let y = y?;
        let problem = GemmProblem::from_matrices([&a, &b, &y], &epilogue);
        let mut times = Vec::new();
        for &candidate in candidates {
            let mut steps = Steps::new(&stream, self.math, self.site);
            steps.add_gemm_with_algorithm(&problem, candidate)?;
            let run = || stream.engine().submit_all(&steps.list);
            run()?;
            let start = stream.record_timed()?;
            (0..TIMED_RUN_COUNT).try_for_each(|_| run())?;
            let end = stream.record_timed()?;
            end.synchronize()?;
            times.push((end.elapsed_since(&start)?, candidate));
        }
        tracing::debug!(?times, "tuned a matrix product");
        Ok(times
            .into_iter()
            .min_by_key(|(time, _): &(Duration, _)| *time)
            .and_then(|(_, choice)| choice))
    }

    /// A tensor of the same shape, strides and alignment, in scratch memory.
    fn zeros_like(&self, stream: &Stream, tensor: &NdTensor) -> Result<NdTensor> {
        let offset = (tensor.span().address() % ALIGNMENT) as usize;
        let len = tensor.span().len;
        let bytes =
            Steps::new(stream, self.math, self.site).allocate_scratch_bytes(offset + len)?;
        stream.fill(&bytes, 0)?;
        Ok(tensor.with_buffer(DynBuffer::new(bytes.view(offset..)?, tensor.dtype())?))
    }
}
