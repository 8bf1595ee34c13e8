//! Finding AMD's profiler. It preloads a ROCTX library, so none is searched for.

use std::sync::OnceLock;

use corral_vendor::loader::{Library, already_loaded};
use corral_vendor::ranges::Ranges;

/// The ROCTX libraries of `rocprofv3 --marker-trace` and of the older `rocprof --roctx-trace`.
const LIBRARIES: [&str; 2] = ["librocprofiler-sdk-roctx.so", "libroctx64.so"];

/// rocBLAS and MIOpen link to ROCTX too, so a loaded copy does not imply an attached profiler.
const PROFILERS: [&str; 2] = ["librocprofiler-sdk-tool.so", "libroctracer_tool.so"];

pub(crate) fn find_attached_profiler() -> Option<&'static Ranges> {
    static RANGES: OnceLock<Option<Ranges>> = OnceLock::new();
    let find = || {
        PROFILERS.into_iter().flat_map(already_loaded).next()?;
        let library =
            Library::open(&LIBRARIES.into_iter().flat_map(already_loaded).next()?).ok()?;
        // SAFETY: these are ROCTX's functions, and a `Library` is never unloaded.
        unsafe { Ranges::new(library.symbol("roctxRangePushA"), library.symbol("roctxRangePop")) }
    };
    RANGES.get_or_init(find).as_ref()
}
