//! Finding and opening devices.

use std::sync::Arc;

use corral_core::backend::{Backend, Compiler, Device};
use corral_core::{BackendInfo, DeviceInfo, Error, Result};
use corral_mock_kernels::HostCompiler;

use super::MockDevice;
use crate::system::{Kind, Object, System};
use crate::{Call, Profile};

impl System {
    pub(super) fn info(&self, ordinal: usize) -> DeviceInfo {
        self.config.devices[ordinal].info(ordinal, self.config.get_memory_bytes(ordinal))
    }

    pub(super) fn create_compiler(&self, profile: Profile) -> Arc<dyn Compiler> {
        Arc::new(HostCompiler::new(&profile.to_string()).with_checks(self.config.checks))
    }

    fn make_no_device_error(&self, selector: &str) -> Error {
        let devices = self.config.devices.iter().enumerate();
        let names: Vec<_> =
            devices.map(|(index, profile)| format!("{index} ({profile})")).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        error!(NoDevice, "the mock has no device {selector:?}; it has {names}")
    }
}

// SAFETY: the engine runs each queue in order, and counts a job complete only after it has
// returned. Jobs touch only what their descriptors name, and panics are caught where user code
// runs.
unsafe impl Backend for System {
    fn name(&self) -> &str {
        "mock"
    }

    fn aliases(&self) -> &[&str] {
        &["cpu"]
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn probe(&self) -> BackendInfo {
        let mut info = BackendInfo::default();
        info.name = self.name().into();
        match (&self.config.config_error, self.config.devices.len()) {
            (Some(config_error), _) => info.reason = Some(config_error.to_string()),
            (None, 0) => info.reason = Some("this mock was built with no devices".into()),
            (None, count) => info.devices = (0..count).map(|ordinal| self.info(ordinal)).collect(),
        }
        info
    }

    fn resolve(&self, selector: &str) -> Result<usize> {
        if selector.is_empty() {
            return Ok(0);
        }
        if let Ok(ordinal) = selector.parse() {
            return Ok(ordinal);
        }
        let Some(profile) = Profile::from_name(selector) else {
            let names = Profile::ALL.map(|profile| profile.to_string()).join(", ");
            fail!(InvalidArgument, "{selector:?} is neither a device number nor one of {names}");
        };
        let ordinal = self.config.devices.iter().position(|&device| device == profile);
        ordinal.ok_or_else(|| self.make_no_device_error(selector))
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Device>> {
        if let Some(config_error) = &self.config.config_error {
            return Err(config_error.clone());
        }
        if ordinal >= self.config.devices.len() {
            return Err(self.make_no_device_error(&ordinal.to_string()));
        }
        drop(self.enter(Call::Open, ordinal)?);
        Ok(Arc::new(MockDevice { object: Object::new(self.to_arc(), ordinal, Kind::Device) }))
    }

    /// Takes `mock`, or `mock:` and a profile. A bare GPU name is left to that GPU's own compiler.
    fn compiler(&self, architecture: &str) -> Result<Arc<dyn Compiler>> {
        let profile = match architecture.split_once(':').unwrap_or((architecture, "")) {
            ("mock" | "cpu", "") => Some(*self.config.devices.first().unwrap_or(&Profile::Gfx942)),
            ("mock" | "cpu", name) => Profile::from_name(name),
            _ => None,
        };
        let unknown = || Error::unsupported(format_args!("compiling for {architecture:?}"));
        Ok(self.create_compiler(profile.ok_or_else(unknown)?))
    }
}
