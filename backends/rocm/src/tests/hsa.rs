use std::collections::HashSet;

use corral_core::backend::{Backend, Region};
use corral_core::{Capability, ErrorKind};

use super::fake::{Machine, Mocks};
use crate::hsa::{
    Agent, AgentKind, Granularity, Link, LinkKind, MemoryPool, PoolAccess, Runtime, Segment,
};
use crate::vendor::hsa::{Api, Functions};

fn count_init_calls(machine: &Machine) -> usize {
    machine.journal.take().into_iter().filter(|&call| call == "hsa_init").count()
}

#[test]
fn hsa_starts_once_under_concurrent_callers() {
    let machine = Machine::new();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    Runtime::from_libraries(machine.libraries).unwrap().version(),
                    Ok((1, 18))
                )
            });
        }
    });
    assert_eq!(count_init_calls(&machine), 1);
}

#[test]
fn a_failure_to_start_is_remembered() {
    let machine = Machine::new();
    machine.journal.fail("hsa_init", 0, 0x1008);
    let error = Runtime::from_libraries(machine.libraries).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    assert_eq!(error.vendor().map(|vendor| (vendor.call, vendor.code)), Some(("hsa_init", 0x1008)));
    assert_eq!(Runtime::from_libraries(machine.libraries).unwrap_err(), error);
    assert_eq!(count_init_calls(&machine), 1);
}

#[test]
fn agents_are_matched_by_identity_and_not_by_order() {
    let machine = Machine::new();
    let runtime = Runtime::from_libraries(machine.libraries).unwrap();
    let devices = machine.backend.probe().devices;
    let agents = runtime.agents().unwrap();
    assert_eq!(agents[0].kind(), AgentKind::Cpu);
    assert_eq!(runtime.agent_for(&devices[0]).unwrap(), agents[3]);
    assert_eq!(runtime.agent_for(&devices[1]).unwrap(), agents[2]);
    assert_eq!(agents[2].pci_address(), Some("0000:c1:00.0"));
    assert_eq!(agents[2].uuid(), Some("GPU-bbbbbbbbbbbbbbbb"));

    let mut device = devices[0].clone();
    device.uuid = None;
    assert_eq!(runtime.agent_for(&device).unwrap(), agents[3]);
    device.uuid.clone_from(&devices[1].uuid);
    assert_eq!(runtime.agent_for(&device).unwrap_err().kind(), ErrorKind::NotFound);
    device.backend = "cuda".into();
    assert_eq!(runtime.agent_for(&device).unwrap_err().kind(), ErrorKind::WrongDevice);
}

#[test]
fn pools_and_links_are_read() {
    let machine = Machine::new();
    let agents = Runtime::from_libraries(machine.libraries).unwrap().agents().unwrap();
    let [host, own, peer] = [0, 1, 2].map(|index| agents[index].memory_pools().unwrap().remove(0));
    assert_eq!((own.segment, own.size, own.granule), (Segment::Global, 192 << 30, Some(4096)));
    assert_eq!(
        [host.granularity, own.granularity],
        [Granularity::Fine, Granularity::Coarse].map(Some)
    );

    let describe_link = |pool| {
        let link = agents[1].link_to(pool).unwrap();
        (link.access, link.hops.iter().map(|hop| (hop.kind, hop.numa_distance)).collect())
    };
    assert_eq!(describe_link(&own), (PoolAccess::Always, vec![]));
    assert_eq!(describe_link(&host), (PoolAccess::OnRequest, vec![(LinkKind::Pcie, 15)]));
    assert_eq!(describe_link(&peer), (PoolAccess::OnRequest, vec![(LinkKind::Xgmi, 15)]));
}

#[test]
fn dma_buf_export_is_optional() {
    let region = Region::new(0x1000, 64);
    let machine = Machine::new();
    assert!(machine.backend.open(0).unwrap().supports(Capability::DmaBuf));
    let (file, offset) =
        Runtime::from_libraries(machine.libraries).unwrap().export_dma_buf(region).unwrap();
    assert!(std::fs::File::from(file).metadata().is_ok() && offset == 4096);

    let mut mocks = Mocks::default();
    mocks.hsa.expect_list_missing_functions().returning(|| vec!["hsa_amd_portable_export_dmabuf"]);
    let machine = mocks.start();
    assert!(!machine.backend.open(0).unwrap().supports(Capability::DmaBuf));
    let error =
        Runtime::from_libraries(machine.libraries).unwrap().export_dma_buf(region).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

/// These trait implementations are part of the public API.
#[test]
fn every_handle_and_value_can_cross_threads() {
    fn check<T: Clone + std::fmt::Debug + Send + Sync + Unpin + 'static>() {}
    check::<(Runtime, Agent, MemoryPool, Link)>();
    let machine = Machine::new();
    let runtime = Runtime::from_libraries(machine.libraries).unwrap();
    let from_other_thread = std::thread::spawn(move || runtime.agents().unwrap()).join().unwrap();
    assert_eq!(
        from_other_thread
            .into_iter()
            .chain(runtime.agents().unwrap())
            .collect::<HashSet<_>>()
            .len(),
        4
    );
}

#[test]
fn an_open_device_keeps_hsa_from_shutting_down_at_exit() {
    let machine = Machine::new();
    drop([0, 1].map(|ordinal| machine.open(ordinal)));
    assert_eq!(count_init_calls(&machine), 1);
    assert!(
        !Functions::default().list_missing_functions().contains(&"hsa_shut_down"),
        "it is not even bound"
    );
}
