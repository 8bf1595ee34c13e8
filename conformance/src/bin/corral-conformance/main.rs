//! Runs the conformance suite on one of Corral's own backends.

mod hsa;

use std::process::ExitCode;

use corral_conformance::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    // Other systems lack some of what these require.
    if cfg!(target_os = "linux") {
        suite = suite
            .with_expectations("mock", include_str!("../../../expectations/mock.toml"))
            .with_expectations("rocm", include_str!("../../../expectations/rocm.toml"))
            .with_expectations("cuda", include_str!("../../../expectations/cuda.toml"));
    }
    suite
        .with_case("rocm", "hsa::started_by_many_threads", hsa::started_by_many_threads)
        .with_case("rocm", "hsa::each_device_has_its_agent", hsa::each_device_has_its_agent)
        .with_case("rocm", "hsa::agents_follow_visible_devices", hsa::agents_follow_visible_devices)
        .with_case("rocm", "hsa::pools_and_links", hsa::pools_and_links)
        .run()
}
