//! What is particular to ROCm and needs a GPU. The conformance suite covers the rest.

use corral_core::{Capability, Device, Grid};
use corral_rocm::hsa::{AgentKind, Granularity, PoolAccess, Runtime};

fn open_devices() -> Vec<Device> {
    let found = corral_rocm::backend().probe();
    assert_eq!(found.reason, None);
    let open = |ordinal: usize| Device::with_backend(corral_rocm::backend(), &ordinal.to_string());
    (0..found.devices.len()).map(|ordinal| open(ordinal).unwrap()).collect()
}

#[test]
#[ignore = "needs an AMD GPU"]
fn each_device_has_its_own_agent_with_pools_and_links() {
    let runtime = Runtime::get().unwrap();
    let mut seen = Vec::new();
    assert_eq!(runtime.version().unwrap().0, 1);
    let cpu = runtime.agents().unwrap().into_iter().find(|a| a.kind() == AgentKind::Cpu).unwrap();
    for device in open_devices() {
        let agent = runtime.agent_for(device.info()).unwrap();
        assert!(device.info().architecture.starts_with(agent.name()) && !seen.contains(&agent));

        let pools = agent.memory_pools().unwrap();
        let own = pools.iter().find(|pool| pool.granularity == Some(Granularity::Coarse)).unwrap();
        assert_eq!(own.size as u64, device.info().total_memory);
        let link = agent.link_to(own).unwrap();
        assert_eq!((link.access, link.hops), (PoolAccess::Always, vec![]));
        let link = agent.link_to(&cpu.memory_pools().unwrap()[0]).unwrap();
        assert!(link.access != PoolAccess::Never && !link.hops.is_empty(), "{link:?}");
        seen.push(agent);
    }
}

#[test]
#[ignore = "needs an AMD GPU"]
fn the_entry_of_a_bundle_for_this_gpu_runs() {
    let device = open_devices().remove(0);
    let mut entries = Vec::new();
    for (target, value) in [("gfx900", 1), (&*device.info().architecture, 2)] {
        let source = format!(r#"extern "C" __global__ void set(int* out) {{ *out = {value}; }}"#);
        let code =
            crate::compiler(target).compile(&crate::create_program("set", &source)).unwrap().image;
        entries.push((format!("hipv4-amdgcn-amd-amdhsa--{target}"), code));
    }
    let mut image = b"__CLANG_OFFLOAD_BUNDLE__\x02\0\0\0\0\0\0\0".to_vec();
    let mut codes = Vec::new();
    for (id, code) in entries {
        image.extend([4096 + codes.len(), code.len(), id.len()].map(usize::to_le_bytes).concat());
        image.extend(id.bytes());
        codes.extend(code);
    }
    image.resize(4096, 0);
    image.extend(codes);

    let stream = device.stream().unwrap();
    let out = stream.zeros::<i32>(1).unwrap();
    // SAFETY: hipRTC made the code, and the kernel writes one element.
    unsafe {
        let kernel = device.load(&image).unwrap().kernel("set").unwrap();
        stream.launch(&kernel, Grid::linear(1, 1), (out.write(),)).unwrap();
    }
    assert_eq!(stream.download(&out).unwrap(), [2]);
    assert!(device.supports(Capability::NativeGraphs));
}

#[test]
#[ignore = "needs an AMD GPU"]
fn a_long_graph_is_instantiated_from_a_thread_with_a_small_stack() {
    let stream = open_devices()[0].stream().unwrap();
    let record = move || {
        let mut builder = stream.device().graph_builder()?;
        (0..20_000).try_for_each(|_| builder.add(&[], |_| Ok(())).map(drop))?;
        builder.build().map(|graph| graph.is_native())
    };
    let thread = std::thread::Builder::new().stack_size(512 << 10).spawn(record).unwrap();
    assert_eq!(thread.join().unwrap(), Ok(true));
}
