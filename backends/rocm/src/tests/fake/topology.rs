//! An HSA runtime with a CPU and three GPUs, of which HIP sees the last two in the other order, as
//! under `HIP_VISIBLE_DEVICES=2,1`. Each agent has one pool, with the agent's own handle.

use std::ffi::c_void;
use std::os::fd::IntoRawFd;

use super::{Mocks, write_text};
use crate::vendor::hsa::*;

const CPU: u64 = 100;

pub(super) fn set_behavior(mocks: &mut Mocks) {
    mocks.hsa.expect_list_missing_functions().returning(Vec::new);
    set_behavior!(mocks.hsa, mocks.state, |state| {
        expect_hsa_init() => ();
        expect_hsa_status_string(_, out) => *out = c"the vendor's message".as_ptr();
        expect_hsa_system_get_info(name, out) => *out.cast::<u16>() = [1, 18][name.0 as usize];
        expect_hsa_iterate_agents(callback, data) => {
            for handle in [CPU, 2, 1, 0] {
                callback.unwrap()(hsa_agent_t { handle }, data);
            }
        };
        expect_hsa_agent_get_info(agent, name, out) => agent_info(agent.handle, name.0, out);
        expect_hsa_amd_agent_iterate_memory_pools(agent, callback, data) => {
            callback.unwrap()(hsa_amd_memory_pool_t { handle: agent.handle }, data);
        };
        expect_hsa_amd_memory_pool_get_info(pool, name, out) => pool_info(pool.handle, name, out);
        expect_hsa_amd_agent_memory_pool_get_info(agent, pool, name, out) => {
            link_info(agent.handle, pool.handle, name, out);
        };
        expect_hsa_amd_portable_export_dmabuf(_, _, descriptor, offset) => {
            *descriptor = tempfile::tempfile().unwrap().into_raw_fd();
            *offset = 4096;
        };
    });
}

/// # Safety
///
/// `out` is valid for writes of the attribute.
unsafe fn agent_info(agent: u64, name: u32, out: *mut c_void) {
    use {hsa_agent_info_t as Info, hsa_amd_agent_info_t as Amd};

    let is_gpu = agent != CPU;
    let uuid = format!("GPU-{}", char::from(b'a' + agent as u8 % 6).to_string().repeat(16));
    // SAFETY: the caller guarantees that the output is large enough.
    unsafe {
        match (Info(name), Amd(name)) {
            (Info::HSA_AGENT_INFO_DEVICE, _) => *out.cast::<u32>() = is_gpu.into(),
            (Info::HSA_AGENT_INFO_NAME, _) => {
                write_text(out.cast(), ["EPYC", "gfx942"][is_gpu as usize])
            }
            (_, Amd::HSA_AMD_AGENT_INFO_PRODUCT_NAME) => write_text(out.cast(), "Fake"),
            (_, Amd::HSA_AMD_AGENT_INFO_UUID) => write_text(out.cast(), &uuid),
            (_, Amd::HSA_AMD_AGENT_INFO_DOMAIN) => *out.cast::<u32>() = 0,
            (_, Amd::HSA_AMD_AGENT_INFO_BDFID) => *out.cast::<u32>() = (0xc0 + agent as u32) << 8,
            (_, Amd::HSA_AMD_AGENT_INFO_DRIVER_NODE_ID) => *out.cast::<u32>() = agent as u32,
            _ => panic!("unexpected attribute {name}"),
        }
    }
}

/// # Safety
///
/// `out` is valid for writes of the attribute.
unsafe fn pool_info(pool: u64, name: hsa_amd_memory_pool_info_t, out: *mut c_void) {
    use hsa_amd_memory_pool_info_t as Info;

    // SAFETY: the caller guarantees that the output is large enough.
    unsafe {
        match name {
            Info::HSA_AMD_MEMORY_POOL_INFO_SEGMENT => *out.cast::<u32>() = 0,
            Info::HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => {
                *out.cast() = if pool == CPU { 3 } else { 4 }
            }
            Info::HSA_AMD_MEMORY_POOL_INFO_SIZE => *out.cast::<usize>() = 192 << 30,
            Info::HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => *out.cast() = true,
            Info::HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE => *out.cast::<usize>() = 4096,
            _ => panic!("unexpected attribute {name:?}"),
        }
    }
}

/// # Safety
///
/// `out` is valid for writes of the attribute.
unsafe fn link_info(
    agent: u64,
    pool: u64,
    name: hsa_amd_agent_memory_pool_info_t,
    out: *mut c_void,
) {
    use {hsa_amd_agent_memory_pool_info_t as Info, hsa_amd_link_info_type_t as Kind};

    let is_own = agent == pool;
    let link_type = match pool {
        CPU => Kind::HSA_AMD_LINK_INFO_TYPE_PCIE,
        _ => Kind::HSA_AMD_LINK_INFO_TYPE_XGMI,
    };
    let hop =
        hsa_amd_memory_pool_link_info_t { link_type, numa_distance: 15, ..Default::default() };
    // SAFETY: the caller guarantees that the output is large enough.
    unsafe {
        match name {
            Info::HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS => *out.cast() = if is_own { 1 } else { 2 },
            Info::HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS => {
                *out.cast::<u32>() = (!is_own).into()
            }
            _ => *out.cast() = hop,
        }
    }
}
