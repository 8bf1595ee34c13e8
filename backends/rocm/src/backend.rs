//! The backend itself: loading, enumeration and opening.

use std::sync::{Arc, OnceLock};

use corral_core::backend::{self, Backend};
use corral_core::{BackendInfo, DeviceInfo, Error, Result};

use crate::code_object::Target;
use crate::compiler::Compiler;
use crate::install::{Environment, diagnosis};
use crate::vendor::Libraries;
use crate::{hip, hsa};

pub(crate) const NAME: &str = "rocm";

#[derive(Default)]
pub(crate) struct Rocm {
    pub(crate) libraries: OnceLock<Result<&'static Libraries>>,
}

impl Rocm {
    pub(crate) fn global() -> &'static Arc<Self> {
        static GLOBAL: OnceLock<Arc<Rocm>> = OnceLock::new();
        GLOBAL.get_or_init(Arc::default)
    }

    pub(crate) fn libraries(&self) -> Result<&'static Libraries> {
        let load = || Ok(&*Box::leak(Box::new(Libraries::load(Environment::from_process())?)));
        self.libraries.get_or_init(load).clone()
    }
}

/// How many GPUs HIP sees: at least one, or an error that says why not.
fn count_devices(libraries: &Libraries) -> Result<usize> {
    let mut count = 0;
    // SAFETY: it writes one integer.
    let outcome = unsafe { call!(libraries.hip.api, hipGetDeviceCount(&mut count)) };
    let status = match outcome {
        Ok(()) if count > 0 => return Ok(count as usize),
        Ok(()) => error!(NoDevice, "hipGetDeviceCount reported 0 devices"),
        Err(error) => error,
    };
    Err(status.context(format_args!(
        "{} loaded, but sees no GPU. {} HIP says",
        libraries.hip.path.display(),
        diagnosis::diagnose_no_device(&libraries.environment)
    )))
}

fn describe_devices(libraries: &Libraries) -> Result<Vec<DeviceInfo>> {
    (0..count_devices(libraries)?).map(|ordinal| hip::describe(libraries, ordinal)).collect()
}

// SAFETY: the `hip` module keeps the guarantees; nothing here touches a device's memory.
unsafe impl Backend for Rocm {
    fn name(&self) -> &str {
        NAME
    }

    fn aliases(&self) -> &[&str] {
        &["hip", "amd"]
    }

    fn profiler(&self) -> Option<&'static dyn corral_core::backend::Profiler> {
        Some(crate::roctx::find_attached_profiler()?)
    }

    fn preference(&self) -> i32 {
        10
    }

    // HIP 6.4 crashes at exit if the exiting thread has used it, but another one loaded it.
    fn preload(&self) {
        _ = self.libraries();
    }

    fn probe(&self) -> BackendInfo {
        let mut info = BackendInfo::default();
        info.name = NAME.to_owned();
        match self
            .libraries()
            .inspect(|libraries| libraries.preload_large_libraries())
            .and_then(describe_devices)
        {
            Ok(devices) => info.devices = devices,
            Err(error) => info.reason = Some(error.to_string()),
        }
        if let Ok(libraries) = self.libraries() {
            let rocm =
                libraries.hip_release().ok().and_then(|hip| libraries.find_rocm_version(hip));
            info.release = rocm.map(|version| version.to_string());
            let version =
                hsa::Runtime::from_libraries(libraries).and_then(|runtime| runtime.version());
            info.libraries =
                libraries.list_loaded(version.map(|(major, minor)| format!("{major}.{minor}")));
        }
        info
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn backend::Device>> {
        let libraries = self.libraries()?;
        let count = count_devices(libraries)?;
        if ordinal >= count {
            let filter_hint = diagnosis::describe_device_filters(&libraries.environment);
            let filter_hint = filter_hint.map(|hint| format!(". {hint}")).unwrap_or_default();
            return Err(error!(
                NoDevice,
                "there is no rocm:{ordinal}: HIP sees {count}{filter_hint}"
            ));
        }
        Ok(Arc::new(hip::Device::open(libraries, ordinal)?))
    }

    fn compiler(&self, architecture: &str) -> Result<Arc<dyn backend::Compiler>> {
        if !architecture.starts_with("gfx") {
            return Err(Error::unsupported(format_args!("compiling for {architecture:?}")));
        }
        let target = Target::parse(architecture).ok_or_else(|| {
            error!(InvalidArgument, "{architecture:?} is not an AMD target such as gfx90a:xnack-")
        })?;
        let libraries = self.libraries()?;
        // Not `Unsupported`, which tells the core that the architecture belongs to another
        // backend.
        libraries.hiprtc().map_err(|error| error!(NoDevice, "{error}"))?;
        Ok(Arc::new(Compiler::new(libraries, target)?))
    }
}
