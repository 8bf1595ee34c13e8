//! HSA, the runtime below HIP: the machine's agents, their memory pools and the links between them.
//!
//! ```
//! use corral_rocm::hsa::Runtime;
//!
//! for device in corral_rocm::backend().probe().devices {
//!     let gpu = Runtime::get()?.agent_for(&device)?;
//!     for other in Runtime::get()?.agents()? {
//!         for pool in other.memory_pools()? {
//!             let link = gpu.link_to(&pool)?;
//!             println!("{} to {}: {:?}", gpu.name(), other.name(), link.hops);
//!         }
//!     }
//! }
//! # Ok::<(), corral_core::Error>(())
//! ```

mod agent;
mod pool;

use std::ffi::c_void;
use std::fmt;

use corral_core::{DeviceInfo, Result};

pub use agent::{Agent, AgentKind};
pub use pool::{Granularity, Hop, Link, LinkKind, MemoryPool, PoolAccess, Segment};

use crate::backend::{NAME, Rocm};
use crate::install::diagnosis;
use crate::vendor::Libraries;
use crate::vendor::hsa::{Api, hsa_status_t, hsa_system_info_t};

/// The process's HSA runtime, which HIP shares. It is never shut down.
#[derive(Clone, Copy)]
pub struct Runtime {
    api: &'static dyn Api,
    process: u32,
}

impl Runtime {
    /// Starts the runtime, once, however many threads ask. A failure is remembered.
    pub fn get() -> Result<Self> {
        Self::from_libraries(Rocm::global().libraries()?)
    }

    pub(crate) fn from_libraries(libraries: &'static Libraries) -> Result<Self> {
        let runtime = Self { api: &*libraries.hsa()?.api, process: libraries.process };
        let api = runtime.api()?;
        let start = || {
            // SAFETY: it has no preconditions, and counts references.
            unsafe { call!(api, hsa_init()) }.map_err(|error| {
                let causes = diagnosis::diagnose_no_device(&libraries.environment);
                error.context(format_args!("HSA did not start. {causes} HSA says"))
            })
        };
        libraries.hsa_started.get_or_init(start).clone().map(|()| runtime)
    }

    fn api(&self) -> Result<&'static dyn Api> {
        ensure!(
            std::process::id() == self.process,
            Forked,
            "this process was forked after ROCm was loaded, and HSA does not survive that"
        );
        Ok(self.api)
    }

    /// The major and minor version of the HSA specification that it implements.
    pub fn version(&self) -> Result<(u16, u16)> {
        let api = self.api()?;
        // SAFETY: both attributes are 16-bit integers.
        let part =
            |name| unsafe { read_attribute(|value| call!(api, hsa_system_get_info(name, value))) };
        let major = part(hsa_system_info_t::HSA_SYSTEM_INFO_VERSION_MAJOR)?;
        Ok((major, part(hsa_system_info_t::HSA_SYSTEM_INFO_VERSION_MINOR)?))
    }

    /// The CPUs and GPUs that `ROCR_VISIBLE_DEVICES` leaves. HIP may see fewer, in another order.
    pub fn agents(&self) -> Result<Vec<Agent>> {
        let api = self.api()?;
        let mut handles = Vec::new();
        // SAFETY: the list outlives the call, and has the type that `push_item` expects.
        unsafe { call!(api, hsa_iterate_agents(Some(push_item), as_callback_data(&mut handles))) }?;
        handles.into_iter().map(|handle| Agent::read(*self, handle)).collect()
    }

    /// The agent behind a ROCm device, found by its PCI address and UUID: ordinals differ under the
    /// `*_VISIBLE_DEVICES` variables.
    pub fn agent_for(&self, device: &DeviceInfo) -> Result<Agent> {
        let backend = &device.backend;
        let ordinal = device.ordinal;
        ensure!(backend == NAME, WrongDevice, "{backend}:{ordinal} is not a ROCm device");
        // HIP 6 prints every function as 0, though partitions of one GPU differ in it.
        let slot = |address: Option<&str>| Some(address?.rsplit_once('.')?.0.to_owned());
        let address = device.pci_address.as_deref();
        let uuid = device.uuid.as_deref();
        let mut agents = self.agents()?;
        agents.retain(|agent| {
            agent.kind() == AgentKind::Gpu
                && slot(agent.pci_address()) == slot(address)
                && agent.uuid().zip(uuid).is_none_or(|(actual, expected)| actual == expected)
        });
        let count = agents.len();
        match <[Agent; 1]>::try_from(agents) {
            Ok([agent]) => Ok(agent),
            Err(_) => Err(error!(
                NotFound,
                "{count} HSA agents have the PCI address {address:?} and UUID {uuid:?} of \
                 rocm:{ordinal}; ROCR_VISIBLE_DEVICES can leave exactly one"
            )),
        }
    }

    /// Whether this release can export memory as a dma-buf.
    pub fn exports_dma_buf(&self) -> bool {
        !self.api.list_missing_functions().contains(&"hsa_amd_portable_export_dmabuf")
    }

    #[cfg(unix)]
    pub(crate) fn export_dma_buf(
        &self,
        region: corral_core::backend::Region,
    ) -> Result<(std::os::fd::OwnedFd, u64)> {
        use std::os::fd::{FromRawFd, OwnedFd};

        ensure!(self.exports_dma_buf(), Unsupported, "this HSA runtime has no dma-buf export");
        let api = self.api()?;
        let start = crate::hip::pointer(region.address);
        let mut descriptor = -1;
        let mut offset = 0;
        // SAFETY: it checks the range itself, and writes two integers.
        unsafe {
            call!(
                api,
                hsa_amd_portable_export_dmabuf(start, region.len, &mut descriptor, &mut offset)
            )
        }?;
        ensure!(descriptor >= 0, Driver, "HSA exported the file descriptor {descriptor}");
        // SAFETY: the descriptor is new and ours. HSA's function for closing one only calls `close`.
        Ok((unsafe { OwnedFd::from_raw_fd(descriptor) }, offset))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

/// A UUID as `rocminfo` prints it, from its digits. A GPU that has none reports `XX`.
pub(crate) fn format_uuid(digits: &str) -> Option<String> {
    let is_valid = digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_valid.then(|| format!("GPU-{digits}"))
}

/// Reads one attribute.
///
/// # Safety
///
/// `get` writes a valid `T`, or part of one, or nothing.
unsafe fn read_attribute<T: Default>(get: impl FnOnce(*mut c_void) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    get((&raw mut value).cast()).map(|()| value)
}

/// The data for [`push_item`].
fn as_callback_data<T>(items: &mut Vec<T>) -> *mut c_void {
    std::ptr::from_mut(items).cast()
}

/// The callback of an iteration that collects every item.
unsafe extern "C" fn push_item<T>(item: T, items: *mut c_void) -> hsa_status_t {
    // SAFETY: whoever iterates passes a `Vec<T>` that nothing else uses meanwhile.
    unsafe { &mut *items.cast::<Vec<T>>() }.push(item);
    hsa_status_t::HSA_STATUS_SUCCESS
}
