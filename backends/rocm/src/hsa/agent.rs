//! Agents: the processors that HSA knows.

use std::ffi::c_char;
use std::hash::{Hash, Hasher};

use corral_core::Result;

use super::{Link, MemoryPool, Runtime, as_callback_data, push_item, read_attribute};
use crate::vendor::field_text;
use crate::vendor::hsa::{hsa_agent_info_t, hsa_agent_t, hsa_amd_agent_info_t, hsa_device_type_t};

/// A CPU socket, a GPU, or a partition of one.
#[derive(Clone, Debug)]
pub struct Agent {
    pub(super) runtime: Runtime,
    pub(super) handle: hsa_agent_t,
    kind: AgentKind,
    name: String,
    product_name: String,
    node: u32,
    pci_address: Option<String>,
    uuid: Option<String>,
}

/// What an [`Agent`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AgentKind {
    /// A CPU.
    Cpu,
    /// A GPU.
    Gpu,
    /// Anything else, such as an NPU.
    Other,
}

/// The longest of the text attributes.
#[repr(transparent)]
struct Text([c_char; 64]);

impl Default for Text {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Agent {
    pub(super) fn read(runtime: Runtime, handle: hsa_agent_t) -> Result<Self> {
        use {hsa_agent_info_t as Info, hsa_amd_agent_info_t as Amd};

        let api = runtime.api()?;
        let get = |name, value| {
            // SAFETY: the agent is live, and each caller below passes storage for the attribute.
            unsafe { call!(api, hsa_agent_get_info(handle, Info(name), value)) }
        };
        // SAFETY: this reads only 32-bit integers and enumerations.
        let number = |name| unsafe { read_attribute::<u32>(|value| get(name, value)) };
        let text = |name| {
            // SAFETY: this reads only text of up to 64 bytes.
            unsafe { read_attribute(|value| get(name, value)) }
                .map(|Text(field)| field_text(&field))
        };

        let kind = match hsa_device_type_t(number(Info::HSA_AGENT_INFO_DEVICE.0)?) {
            hsa_device_type_t::HSA_DEVICE_TYPE_CPU => AgentKind::Cpu,
            hsa_device_type_t::HSA_DEVICE_TYPE_GPU => AgentKind::Gpu,
            _ => AgentKind::Other,
        };
        let mut pci_address = None;
        let mut uuid = None;
        if kind == AgentKind::Gpu {
            let domain = number(Amd::HSA_AMD_AGENT_INFO_DOMAIN.0)?;
            let id = number(Amd::HSA_AMD_AGENT_INFO_BDFID.0)?;
            let bus = id >> 8 & 0xff;
            let device = id >> 3 & 0x1f;
            let function = id & 7;
            pci_address = Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"));
            uuid = text(Amd::HSA_AMD_AGENT_INFO_UUID.0)?
                .strip_prefix("GPU-")
                .and_then(super::format_uuid);
        }
        let name = text(Info::HSA_AGENT_INFO_NAME.0)?;
        let product_name = text(Amd::HSA_AMD_AGENT_INFO_PRODUCT_NAME.0)?;
        let node = number(Amd::HSA_AMD_AGENT_INFO_DRIVER_NODE_ID.0)?;
        Ok(Self { runtime, handle, kind, name, product_name, node, pci_address, uuid })
    }

    /// What it is.
    pub fn kind(&self) -> AgentKind {
        self.kind
    }

    /// A GPU's processor, such as `gfx942`, or a CPU's model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that it is sold under.
    pub fn product_name(&self) -> &str {
        &self.product_name
    }

    /// Its number in the driver's topology, under `/sys/class/kfd/kfd/topology/nodes`.
    pub fn node(&self) -> u32 {
        self.node
    }

    /// A GPU's PCI address, as in `0000:c1:00.0`.
    pub fn pci_address(&self) -> Option<&str> {
        self.pci_address.as_deref()
    }

    /// A GPU's UUID, if it has one, as `ROCR_VISIBLE_DEVICES` takes it.
    pub fn uuid(&self) -> Option<&str> {
        self.uuid.as_deref()
    }

    /// The `handle` of its `hsa_agent_t`.
    pub fn raw(&self) -> u64 {
        self.handle.handle
    }

    /// The pools of its own memory.
    pub fn memory_pools(&self) -> Result<Vec<MemoryPool>> {
        let api = self.runtime.api()?;
        let mut handles = Vec::new();
        // SAFETY: the agent is live, and the list outlives the call with the type `push_item`
        // expects.
        unsafe {
            call!(
                api,
                hsa_amd_agent_iterate_memory_pools(
                    self.handle,
                    Some(push_item),
                    as_callback_data(&mut handles)
                )
            )
        }?;
        handles.into_iter().map(|handle| MemoryPool::read(api, handle)).collect()
    }

    /// How this agent reaches a pool, which may be another agent's.
    pub fn link_to(&self, pool: &MemoryPool) -> Result<Link> {
        Link::read(self, pool)
    }
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Agent {}

impl Hash for Agent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw().hash(state);
    }
}
