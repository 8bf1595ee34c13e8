//! The cases for ROCm's own HSA API. Each starts in a process that has loaded nothing.

use std::sync::Barrier;
use std::{env, thread};

use corral_gpu::rocm::hsa::{Agent, AgentKind, Granularity, PoolAccess, Runtime};
use corral_gpu::{Device, rocm};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn list_agents(kind: AgentKind) -> Outcome<Vec<Agent>> {
    Ok(Runtime::get()?.agents()?.into_iter().filter(|agent| agent.kind() == kind).collect())
}

/// The agent of each HIP device, by ordinal.
fn list_device_agents() -> Outcome<Vec<Agent>> {
    let runtime = Runtime::get()?;
    let devices = rocm::backend().probe().devices;
    Ok(devices.iter().map(|device| runtime.agent_for(device)).collect::<Result<_, _>>()?)
}

pub fn started_by_many_threads(spec: &str) -> Outcome {
    // This starts nothing. HIP 6.4 crashes at exit unless this thread is the one that loaded it.
    rocm::backend().preload();
    let barrier = Barrier::new(4);
    let start = || {
        barrier.wait();
        let runtime = Runtime::get()?;
        Ok::<_, corral_gpu::Error>((runtime.version()?, runtime.agents()?))
    };
    let results =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(start)).map(|handle| handle.join()));
    let results = results.map(|joined| joined.expect("a thread panicked"));
    assert!(results.iter().all(|result| *result == results[0]), "the threads saw {results:#?}");
    let ((major, _), agents) = results[0].clone()?;
    assert_eq!(major, 1, "the major version of HSA");
    assert!(agents.len() >= 2, "a CPU and a GPU are not both among {agents:#?}");

    // HIP shares the runtime that is already running.
    let stream = Device::open(spec)?.stream()?;
    assert_eq!(stream.download(&stream.upload(&[1u8, 2])?)?, [1, 2]);
    Ok(())
}

pub fn each_device_has_its_agent(_: &str) -> Outcome {
    let devices = rocm::backend().probe().devices;
    let agents = list_device_agents()?;
    assert!(!devices.is_empty(), "HIP has no device");
    for (device, agent) in devices.iter().zip(&agents) {
        assert_eq!(device.architecture.split(':').next(), Some(agent.name()));
        assert_eq!(agents.iter().filter(|other| *other == agent).count(), 1, "{agent:?}");
    }
    Ok(())
}

/// Sets `HIP_VISIBLE_DEVICES` to its current entries, or else devices 0 and 1, in reverse. HSA
/// ignores the variable. HIP's list ends at the first missing device, so a machine with one GPU
/// then has none, and the reason must name the variable.
pub fn agents_follow_visible_devices(_: &str) -> Outcome {
    let visible_devices =
        env::var("HIP_VISIBLE_DEVICES").or_else(|_| env::var("CUDA_VISIBLE_DEVICES"));
    let reversed: Vec<_> = visible_devices.as_deref().unwrap_or("0,1").rsplit(',').collect();
    // SAFETY: no library is loaded yet, and the process's one other thread only reads its input.
    unsafe { env::set_var("HIP_VISIBLE_DEVICES", reversed.join(",")) };

    let gpus = list_agents(AgentKind::Gpu)?;
    let find_agent = |entry: &str| match entry.parse::<usize>() {
        Ok(index) => gpus.get(index),
        Err(_) => gpus.iter().find(|gpu| gpu.uuid().is_some_and(|uuid| uuid.starts_with(entry))),
    };
    let expected: Vec<_> = reversed.into_iter().map_while(find_agent).cloned().collect();
    assert_eq!(list_device_agents()?, expected);
    if expected.is_empty() {
        let reason = rocm::backend().probe().reason.unwrap_or_default();
        assert!(
            reason.contains("HIP_VISIBLE_DEVICES"),
            "the reason does not name the variable: {reason}"
        );
    }
    Ok(())
}

pub fn pools_and_links(spec: &str) -> Outcome {
    let device = Device::open(spec)?;
    let gpu = Runtime::get()?.agent_for(device.info())?;
    let device_memory = |agent: &Agent| -> Outcome<_> {
        let mut pools = agent.memory_pools()?.into_iter();
        Ok(pools
            .find(|candidate| candidate.granularity == Some(Granularity::Coarse))
            .ok_or("no memory")?)
    };
    let pool = device_memory(&gpu)?;
    assert!(pool.size > 0 && pool.granule.is_some_and(usize::is_power_of_two), "{pool:?}");
    let link = gpu.link_to(&pool)?;
    assert_eq!((link.access, link.hops), (PoolAccess::Always, vec![]));

    let cpus = list_agents(AgentKind::Cpu)?;
    let link = gpu.link_to(&device_memory(cpus.first().ok_or("there is no CPU agent")?)?)?;
    assert!(link.access != PoolAccess::Never && !link.hops.is_empty(), "to the host: {link:?}");

    // HIP's peer query must agree with the topology.
    for (ordinal, other) in list_device_agents()?.iter().enumerate().filter(|entry| *entry.1 != gpu)
    {
        let link = gpu.link_to(&device_memory(other)?)?;
        let can_access = device.can_access_peer(&Device::open(&format!("rocm:{ordinal}"))?)?;
        assert_eq!(can_access, link.access != PoolAccess::Never, "to rocm:{ordinal}: {link:?}");
    }
    Ok(())
}
