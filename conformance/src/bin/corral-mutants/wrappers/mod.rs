//! A backend that passes every call to the mock, but for its one [`Fault`].
//!
//! A mutant breaks the contract of the `unsafe` traits on purpose, so its `unsafe impl`s are sound only
//! as far as the fault allows. That is why each runs in a process of its own.

mod collective;
mod compiler;
mod device;
mod graph;
mod libraries;
mod stream;

use std::sync::{Arc, OnceLock};

use corral_gpu::backend::{Backend, Device};
use corral_gpu::mock::{Mock, Schedule};
use corral_gpu::{BackendInfo, Result};

use self::device::{FaultyDevice, describe};
use crate::fault::Fault;

pub const NAME: &str = "mutant";

static FAULT: OnceLock<Fault> = OnceLock::new();

fn get_fault() -> Fault {
    *FAULT.get().expect("the backend is made first")
}

/// The process's one mutant.
pub fn create_backend(fault: Fault) -> Arc<dyn Backend> {
    FAULT.set(fault).expect("a process has one mutant");
    let mock = Mock::builder().with_checks(false).with_schedule(Schedule::Eager);
    let mock = if let Fault::Lacks(capability) = fault { mock.without(capability) } else { mock };
    Arc::new(FaultyBackend(mock.build().backend()))
}

struct FaultyBackend(Arc<dyn Backend>);

// SAFETY: see the module's note.
unsafe impl Backend for FaultyBackend {
    fn name(&self) -> &str {
        NAME
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn probe(&self) -> BackendInfo {
        let mut info = self.0.probe();
        info.name = NAME.into();
        info.devices = info.devices.into_iter().map(describe).collect();
        info
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(FaultyDevice(self.0.open(ordinal)?)))
    }
}
