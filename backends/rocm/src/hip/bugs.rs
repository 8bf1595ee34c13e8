//! Which releases of HIP have the bugs that the backend works around.

use crate::install::{Environment, Release, RocmVersion};

pub(super) struct HipBugs {
    /// A memset of pinned memory runs on the calling thread, outside stream order. In a graph it
    /// runs once, at instantiation, and never on replay. Seen in 6.4 and not in 7.2.
    pub(super) fills_pinned_memory_on_caller: bool,
    /// An IPC event reports completion, in every process, as soon as it is recorded. Seen in 6.4 and
    /// not in 7.2.
    pub(super) ipc_events_complete_early: bool,
    /// A graph with branches or empty nodes may crash, hang or run out of order.
    ///
    /// - 6.4's scheduler crashes on branches.
    /// - 7.2 starts a second root before the stream's earlier work is complete.
    /// - 7.14 to 7.16 never signal a segment that ends in an empty node:
    ///   <https://github.com/ROCm/rocm-systems/pull/13089>,
    ///   <https://github.com/ROCm/rocm-systems/pull/10752>.
    /// - Up to 7.17, a copy that starts a branch may run before the kernel that feeds it:
    ///   <https://github.com/ROCm/rocm-systems/pull/11403>.
    pub(super) mishandles_graph_branches: bool,
    /// Replays may give wrong results, as reported of ROCm 7.2.0 to 7.2.3:
    /// <https://github.com/ROCm/clr/issues/279>.
    pub(super) corrupts_graph_replays: bool,
    /// Every stream runs at normal priority: <https://github.com/ROCm/rocm-systems/pull/8485>.
    pub(super) ignores_stream_priorities: bool,
}

impl HipBugs {
    pub(super) fn new(hip: Release, rocm: Option<RocmVersion>, environment: &Environment) -> Self {
        // ROCm 7.2.1 to 7.2.4 all report HIP 7.2.53211, so 7.2.4 must identify itself otherwise.
        let is_rocm_7_2_4 =
            matches!(rocm, Some(RocmVersion { major: 7, minor: 2, patch: Some(4..) }));
        let is_set_to = |name, expected: &str| {
            let value = environment.variable(name).and_then(|value| value.to_str());
            value.is_some_and(|value| value.trim().eq_ignore_ascii_case(expected))
        };
        Self {
            fills_pinned_memory_on_caller: hip < (7, 2),
            ipc_events_complete_early: hip < (7, 2),
            mishandles_graph_branches: hip < (7, 18),
            corrupts_graph_replays: hip == (7, 2)
                && !is_rocm_7_2_4
                && !is_set_to("CORRAL_GRAPHS", "native"),
            ignores_stream_priorities: hip >= (7, 16)
                && !is_set_to("DEBUG_HIP_IGNORE_STREAM_PRIORITY", "0"),
        }
    }
}
