//! One test on waves of 32 and of 64, launch by launch.

mod output;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use corral_core::{Device, Error, ErrorKind, Grid, Result};
use parking_lot::Mutex;

use crate::driver::Body;
use crate::operation::Job;
use crate::{Builder, Profile, Schedule};
use output::Output;

const WAVE32_PROFILE: Profile = Profile::Sm90;
const WAVE64_PROFILE: Profile = Profile::Gfx942;
/// The most output that is kept from the first run.
const MAX_KEPT_BYTES: usize = 2 << 30;

impl Builder {
    /// Runs `test` on sm_90, with waves of 32, and then on gfx942, with waves of 64. It fails with a
    /// finding that names the first launch whose output differs. If the second run fails, it also
    /// names each kernel that used more shared memory in the first than gfx942 has.
    ///
    /// A launch's output is all the views that it may write. The type of the kernel's parameter says
    /// what they hold. Integers must be equal, and floats `a` and `b` must be within
    /// `tolerance * max(1, |a|, |b|)`. Each run has a fresh system, with the checks on and the same
    /// seeded schedule. A test whose launches write more than 2 GiB in all is refused.
    ///
    /// ```
    /// use corral_core::Grid;
    ///
    /// const COUNT: &str = r#"extern "C" __global__ void count(int* total) {
    ///     unsigned votes = __ballot(1);
    ///     if (threadIdx.x % warpSize == 0) atomicAdd(total, __popc(votes));
    /// }"#;
    /// let outcome = corral_mock::Mock::builder().compare_waves(1e-5, |device| {
    ///     let stream = device.stream()?;
    ///     let count = device.compile(COUNT)?.kernel("count")?;
    ///     let total = stream.zeros::<i32>(1)?.with_label("total");
    ///     // SAFETY: the kernel adds to the one element.
    ///     unsafe { stream.launch(&count, Grid::linear(1, 64), (total.write(),)) }
    /// });
    /// let message = outcome.unwrap_err().to_string();
    /// assert!(message.contains("kernel count") && message.contains("buffer \"total\""));
    /// ```
    pub fn compare_waves(
        self,
        tolerance: f64,
        mut test: impl FnMut(&Device) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            tolerance >= 0.0,
            InvalidArgument,
            "the tolerance is {tolerance}; it must be zero or more"
        );
        let comparison = Arc::new(Mutex::new(Comparison { tolerance, ..Comparison::default() }));
        let schedule = Schedule::Seeded(self.seed().unwrap_or(0));
        for profile in [WAVE32_PROFILE, WAVE64_PROFILE] {
            let builder = self.clone().with_devices(vec![profile; self.devices.len()]);
            let mock = builder.with_checks(true).with_schedule(schedule).build();
            mock.system.comparison.get_or_init(|| comparison.clone());
            comparison.lock().is_second_run = profile == WAVE64_PROFILE;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let device = mock.open("")?;
                let outcome = test(&device);
                // What the test did not wait for must run too.
                outcome.and(device.synchronize())
            }));
            // A difference takes precedence over any test failure that it caused.
            comparison.lock().check_result(matches!(outcome, Ok(Ok(()))))?;
            let setting = format!("on {profile}, with waves of {}", profile.wave_width());
            match outcome {
                Ok(outcome) => outcome.map_err(|error| error.context(setting))?,
                Err(panic) => {
                    // A test harness captures this beside the panic's own message.
                    eprintln!("corral: that panic was {setting}");
                    resume_unwind(panic);
                }
            }
        }
        Ok(())
    }
}

/// The state of a comparison between the two runs.
#[derive(Default)]
pub(crate) struct Comparison {
    tolerance: f64,
    is_second_run: bool,
    /// By kernel, the outputs of each launch of the first run. The host may launch other kernels for
    /// other waves, so launches are paired by name and then by order.
    outputs: HashMap<String, VecDeque<Vec<Output>>>,
    kept_bytes: usize,
    launch_count: u64,
    difference: Option<String>,
    /// By kernel, the most shared memory that it used, if gfx942 has less.
    oversized: BTreeMap<String, usize>,
}

impl Comparison {
    /// `job` has just run, and is not yet complete.
    pub fn record_launch(&mut self, body: &Body, job: &Job, grid: Grid, args: &[u8]) {
        let name = &body.info().signature.name;
        if self.is_second_run {
            return self.compare(body, job, args);
        }
        let shared = body.info().static_shared_bytes + grid.shared_bytes;
        if shared > WAVE64_PROFILE.limits().shared_bytes_opt_in {
            let max_bytes = self.oversized.entry(name.clone()).or_default();
            *max_bytes = shared.max(*max_bytes);
        }
        self.kept_bytes += output::writable_views(job).map(|(view, _)| view.len).sum::<usize>();
        if self.kept_bytes <= MAX_KEPT_BYTES {
            let outputs =
                output::writable_views(job).map(|(view, binding)| Output::capture(view, binding));
            self.outputs.entry(name.clone()).or_default().push_back(outputs.collect());
        }
    }

    fn compare(&mut self, body: &Body, job: &Job, args: &[u8]) {
        self.launch_count += 1;
        let first_outputs =
            self.outputs.get_mut(&body.info().signature.name).and_then(VecDeque::pop_front);
        let Some(first_outputs) = first_outputs.filter(|_| self.difference.is_none()) else {
            return;
        };
        let difference = first_outputs.iter().zip(output::writable_views(job)).find_map(
            |(wave32_output, (view, binding))| {
                let element = output::find_element_type(body, args, view);
                wave32_output.describe_difference(
                    &Output::capture(view, binding),
                    element,
                    self.tolerance,
                    binding,
                )
            },
        );
        self.difference = difference.map(|difference| {
            let title = job.describe();
            let number = self.launch_count;
            format!("waves of 32 and of 64 give different results\n  {title}, launch {number} of the test\n  {difference}")
        });
    }

    /// Returns the findings. If the test `passed` on gfx942, its shared memory use is not reported.
    fn check_result(&self, passed: bool) -> Result<()> {
        let bytes = self.kept_bytes;
        ensure!(
            bytes <= MAX_KEPT_BYTES,
            LimitExceeded,
            "the test's launches write {bytes} bytes, and at most {MAX_KEPT_BYTES} can be compared"
        );
        let limit = WAVE64_PROFILE.limits().shared_bytes_opt_in;
        let oversized = self.oversized.iter().filter(|_| self.is_second_run && !passed).map(|(name, bytes)| {
            format!("kernel {name} uses {bytes} bytes of shared memory on {WAVE32_PROFILE}, and {WAVE64_PROFILE} has {limit}")
        });
        let findings: Vec<_> = self.difference.iter().cloned().chain(oversized).collect();
        if findings.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Finding, findings.join("\n")))
        }
    }
}
