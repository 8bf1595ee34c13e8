//! Memory pools, and the links from agents to them.

use corral_core::Result;

use super::{Agent, read_attribute};
use crate::vendor::hsa::{
    Api, hsa_amd_agent_memory_pool_info_t, hsa_amd_link_info_type_t, hsa_amd_memory_pool_access_t,
    hsa_amd_memory_pool_global_flag_t, hsa_amd_memory_pool_info_t, hsa_amd_memory_pool_link_info_t,
    hsa_amd_memory_pool_t, hsa_amd_segment_t,
};

/// One kind of an agent's memory. Several pools may stand for the same bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPool {
    /// What it is for.
    pub segment: Segment,
    /// When writes become visible to other agents. Only [`Segment::Global`] has this.
    pub granularity: Option<Granularity>,
    /// Its size in bytes.
    pub size: usize,
    /// The unit of its allocations in bytes, or `None` if the host cannot allocate from it.
    pub granule: Option<usize>,
    handle: u64,
}

/// What a [`MemoryPool`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Segment {
    /// Ordinary memory, shared by all work.
    Global,
    /// The shared memory of a block.
    Group,
    /// Anything else.
    Other,
}

/// When writes to a [`MemoryPool`] become visible to other agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// Between kernels.
    Coarse,
    /// At each fence or atomic operation.
    Fine,
    /// As [`Fine`](Self::Fine), with a kernel's atomic operations coherent across the system.
    ExtendedFine,
}

impl MemoryPool {
    pub(super) fn read(api: &'static dyn Api, pool: hsa_amd_memory_pool_t) -> Result<Self> {
        use {hsa_amd_memory_pool_global_flag_t as Flag, hsa_amd_memory_pool_info_t as Info};

        let get = |name, value| {
            // SAFETY: the pool is live, and each caller below passes storage for the attribute.
            unsafe { call!(api, hsa_amd_memory_pool_get_info(pool, name, value)) }
        };
        // SAFETY: this reads only 32-bit integers and enumerations.
        let number = |name| unsafe { read_attribute::<u32>(|value| get(name, value)) };
        // SAFETY: this reads only sizes.
        let size = |name| unsafe { read_attribute::<usize>(|value| get(name, value)) };

        let segment = match hsa_amd_segment_t(number(Info::HSA_AMD_MEMORY_POOL_INFO_SEGMENT)?) {
            hsa_amd_segment_t::HSA_AMD_SEGMENT_GLOBAL => Segment::Global,
            hsa_amd_segment_t::HSA_AMD_SEGMENT_GROUP => Segment::Group,
            _ => Segment::Other,
        };
        let flags = match segment {
            Segment::Global => number(Info::HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)?,
            _ => 0,
        };
        let granularities = [
            (Flag::HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED, Granularity::Coarse),
            (Flag::HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED, Granularity::Fine),
            (
                Flag::HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED,
                Granularity::ExtendedFine,
            ),
        ];
        let granularity =
            granularities.iter().find(|(flag, _)| flags & flag.0 != 0).map(|entry| entry.1);
        // This is a C `bool`; the rest of the integer stays zero.
        let granule = match number(Info::HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED)? {
            0 => None,
            _ => Some(size(Info::HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE)?),
        };
        let size = size(Info::HSA_AMD_MEMORY_POOL_INFO_SIZE)?;
        Ok(Self { segment, granularity, size, granule, handle: pool.handle })
    }

    /// The `handle` of its `hsa_amd_memory_pool_t`.
    pub fn raw(&self) -> u64 {
        self.handle
    }
}

/// The way from an agent to a memory pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Whether the agent may use the pool's memory.
    pub access: PoolAccess,
    /// The steps on the way. There are none to an agent's own pool, or to one out of its reach.
    pub hops: Vec<Hop>,
}

/// Whether an agent may use a pool's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolAccess {
    /// It cannot.
    Never,
    /// Once access is turned on, as peer access does.
    OnRequest,
    /// It always can.
    Always,
}

/// One step of a [`Link`]. A figure that the firmware does not give is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hop {
    /// The interconnect.
    pub kind: LinkKind,
    /// Its NUMA distance.
    pub numa_distance: u32,
    /// Its peak bandwidth in MB/s.
    pub megabytes_per_second: Option<u32>,
    /// Whether it carries 64-bit atomic operations.
    pub atomics: bool,
    /// Whether it keeps caches coherent.
    pub coherent: bool,
}

/// The interconnect of a [`Hop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkKind {
    /// PCI Express.
    Pcie,
    /// AMD's Infinity Fabric between GPUs.
    Xgmi,
    /// Anything else, such as a link between CPU sockets.
    Other,
}

impl Link {
    pub(super) fn read(agent: &Agent, pool: &MemoryPool) -> Result<Self> {
        use {hsa_amd_agent_memory_pool_info_t as Info, hsa_amd_memory_pool_access_t as Access};

        let api = agent.runtime.api()?;
        let pool = hsa_amd_memory_pool_t { handle: pool.handle };
        let get = |name, value| {
            // SAFETY: both are live, and each caller below passes storage for the attribute.
            unsafe {
                call!(api, hsa_amd_agent_memory_pool_get_info(agent.handle, pool, name, value))
            }
        };
        // SAFETY: this reads only 32-bit integers and enumerations.
        let number = |name| unsafe { read_attribute::<u32>(|value| get(name, value)) };

        let access = match Access(number(Info::HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)?) {
            Access::HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT => PoolAccess::Always,
            Access::HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT => PoolAccess::OnRequest,
            _ => PoolAccess::Never,
        };
        let count = number(Info::HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS)?;
        let mut hops = vec![hsa_amd_memory_pool_link_info_t::default(); count as usize];
        if count > 0 {
            get(Info::HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, hops.as_mut_ptr().cast())?;
        }
        Ok(Self { access, hops: hops.iter().map(Hop::new).collect() })
    }
}

impl Hop {
    fn new(info: &hsa_amd_memory_pool_link_info_t) -> Self {
        Self {
            kind: match info.link_type {
                hsa_amd_link_info_type_t::HSA_AMD_LINK_INFO_TYPE_PCIE => LinkKind::Pcie,
                hsa_amd_link_info_type_t::HSA_AMD_LINK_INFO_TYPE_XGMI => LinkKind::Xgmi,
                _ => LinkKind::Other,
            },
            numa_distance: info.numa_distance,
            megabytes_per_second: Some(info.max_bandwidth).filter(|&rate| rate > 0),
            atomics: info.atomic_support_64bit,
            coherent: info.coherent_support,
        }
    }
}
