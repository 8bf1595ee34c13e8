//! Cases of `dnn` on a mock with no DNN library, where the portable kernels do everything. The
//! others would repeat what the `ops` group checks on those kernels.

use std::process::ExitCode;

use corral_conformance::Suite;
use corral_core::Capability;
use corral_mock::Mock;

fn main() -> ExitCode {
    let mock = Mock::builder().without(Capability::Dnn).build();
    corral_core::backend::register(mock.backend()).expect("no other mock is linked in");
    Suite::new()
        .with_default_device("mock")
        .with_only_cases(&[
            "dnn::batch_norm",
            "dnn::activations",
            "dnn::max_pooling_gives",
            "dnn::softmax_of_masked",
            "by_finite_differences",
            "an_empty_batch",
        ])
        .with_expectations("mock", "version = 1\nrequired = ['*']")
        .run()
}
