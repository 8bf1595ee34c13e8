//! Finding and opening devices.

use std::env;
use std::sync::Arc;

use corral_core::backend::{Backend, Compiler, Device, Profiler};
use corral_core::{BackendInfo, Error, ErrorKind, Result};

use crate::compile::{CudaCompiler, Target};
use crate::context::Context;
use crate::device::CudaDevice;
use crate::error::{call, error, has_status, with_kind};
use crate::load::{Libraries, System};
use crate::properties;
use crate::sys::driver::*;

pub const NAME: &str = "cuda";

pub struct CudaBackend {
    libraries: Arc<Libraries>,
}

impl CudaBackend {
    pub fn new(libraries: Libraries) -> Self {
        Self { libraries: Arc::new(libraries) }
    }

    /// Starts the driver and counts its devices, of which there is at least one.
    fn count_devices(&self) -> Result<usize> {
        let library = self.libraries.driver()?;
        let driver = &*library.functions;
        let mut count = 0;
        // SAFETY: `cuInit` may be called again and from any thread; the other writes one integer.
        let started = unsafe {
            call!(driver, cuInit(0)).and_then(|()| call!(driver, cuDeviceGetCount(&mut count)))
        };
        let path = library.path.display();
        match started {
            Ok(()) if count > 0 => Ok(count as usize),
            Ok(()) => Err(error!(NoDevice, "{path} found no GPU: {}", no_device_advice())),
            Err(error) => {
                let advice = get_advice(&error);
                let error = with_kind(error, ErrorKind::NoDevice);
                Err(error.context(format_args!("{path} found no usable GPU ({advice})")))
            }
        }
    }
}

fn no_device_advice() -> String {
    match env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(value) => format!("CUDA_VISIBLE_DEVICES={value:?} may be hiding it; unset that"),
        None => System::HOST.no_device_advice().into(),
    }
}

fn get_advice(error: &Error) -> String {
    if has_status(error, CUDA_ERROR_STUB_LIBRARY) {
        "it is the toolkit's stub; take its directory off the library path".into()
    } else if has_status(error, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
        || has_status(error, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)
    {
        "it does not match the kernel's module; reboot after a driver upgrade".into()
    } else if has_status(error, CUDA_ERROR_SYSTEM_NOT_READY) {
        "start the nvidia-fabricmanager service".into()
    } else {
        no_device_advice()
    }
}

// SAFETY: everything made here enters its own context, and passes on what the driver reports.
unsafe impl Backend for CudaBackend {
    fn profiler(&self) -> Option<&'static dyn Profiler> {
        Some(crate::nvtx::find_attached_profiler()?)
    }

    fn name(&self) -> &str {
        NAME
    }

    fn aliases(&self) -> &[&str] {
        &["nvidia"]
    }

    fn probe(&self) -> BackendInfo {
        let mut info = BackendInfo::default();
        info.name = NAME.into();
        info.libraries = self.libraries.list_loaded();
        let devices = self.count_devices().and_then(|count| {
            (0..count)
                .map(|ordinal| properties::read_device_info(self.libraries.driver()?, ordinal))
                .collect()
        });
        match devices {
            Ok(devices) => info.devices = devices,
            Err(error) => info.reason = Some(error.to_string()),
        }
        info
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Device>> {
        let last = self.count_devices()? - 1;
        if ordinal > last {
            return Err(error!(NoDevice, "there is no cuda:{ordinal}; the last is cuda:{last}"));
        }
        Ok(Arc::new(CudaDevice::new(Context::retain(self.libraries.clone(), ordinal)?)))
    }

    fn compiler(&self, architecture: &str) -> Result<Arc<dyn Compiler>> {
        let target = Target::parse(architecture)?;
        // Not `Unsupported`, which tells the core that the architecture belongs to another backend
        // and would hide this error.
        let nvrtc = self.libraries.nvrtc().map_err(|error| error!(NoDevice, "{error}"))?;
        Ok(Arc::new(CudaCompiler::new(nvrtc, target)?))
    }
}
