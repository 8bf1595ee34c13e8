//! One test under many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use corral_core::{Device, ErrorKind, Result};

use crate::builder::{SEED_VARIABLE, read_variable};
use crate::{Builder, Mock, Schedule};

impl Builder {
    /// Runs `test` once for each seed, on the first device of a fresh system, and stops at the first
    /// failure. [`Mock::of`] leads from the device to the others and to the controls.
    ///
    /// After each run the device is closed and the system [finished](Mock::finish), so a finding
    /// that the test never waited for fails it too, as does a leak. An error or a panic names its
    /// seed. With `CORRAL_MOCK_SEED` set, only that seed runs.
    ///
    /// ```
    /// corral_mock::Mock::builder().explore(0..20, |device| {
    ///     let producer = device.stream()?;
    ///     let consumer = device.stream()?;
    ///     let x = producer.upload(&[1, 2, 3])?;
    ///     assert_eq!(consumer.download(&x)?, [1, 2, 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), corral_core::Error>(())
    /// ```
    pub fn explore(
        self,
        seeds: impl IntoIterator<Item = u64>,
        mut test: impl FnMut(&Device) -> Result<()>,
    ) -> Result<()> {
        let fixed_seed = read_variable(SEED_VARIABLE).and_then(|text| text.parse().ok());
        let mut run_count = 0u64;
        for seed in
            fixed_seed.into_iter().chain(seeds.into_iter().take_while(|_| fixed_seed.is_none()))
        {
            let mock = self.clone().with_schedule(Schedule::Seeded(seed)).build();
            let setting = format!("{SEED_VARIABLE}={seed}");
            match catch_unwind(AssertUnwindSafe(|| run_test(&mock, &mut test))) {
                Ok(Ok(())) => {}
                // A finding names its seed already.
                Ok(Err(error)) if error.to_string().ends_with(&setting) => return Err(error),
                Ok(Err(error)) => return Err(error.context(format_args!("with {setting}"))),
                Err(panic) => {
                    // A test harness captures this beside the panic's own message.
                    eprintln!("corral: that panic was with {setting}");
                    let text = crate::operation::get_panic_message(&*panic);
                    resume_unwind(Box::new(format!("with {setting}: {text}")));
                }
            }
            run_count += 1;
        }
        ensure!(
            run_count > 0,
            InvalidArgument,
            "there are no seeds to explore, so the test never ran"
        );
        Ok(())
    }
}

fn run_test(mock: &Mock, test: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
    let device = mock.open("")?;
    test(&device)?;
    mock.stop_failing();
    match device.close() {
        Ok(()) => mock.finish(),
        // `finish` names the buffers that keep the device busy.
        Err(error) if error.kind() == ErrorKind::Busy => mock.finish().and(Err(error)),
        Err(error) => Err(error),
    }
}
