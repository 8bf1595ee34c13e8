use corral_core::ErrorKind;
use corral_rocm::hsa::Runtime;

#[test]
#[ignore = "needs ROCm's libraries"]
fn libraries_come_from_one_directory_with_their_versions() {
    let found = corral_rocm::backend().probe();
    let library = |name| found.libraries.iter().find(|library| library.name == name).expect(name);
    let hip = library("HIP");
    for name in ["hipRTC", "comgr", "HSA"] {
        assert_eq!(library(name).path.parent(), hip.path.parent());
    }
    // The real file's name ends with the version.
    let file = hip.path.canonicalize().unwrap();
    let version = hip.version.as_ref().unwrap();
    assert!(file.to_str().unwrap().contains(&format!("libamdhip64.so.{version}")), "{file:?}");
}

#[test]
#[ignore = "needs ROCm's libraries, and no visible GPU"]
fn no_device_is_explained() {
    let found = corral_rocm::backend().probe();
    assert_eq!(found.devices, []);
    let reason = found.reason.unwrap();
    assert!(reason.contains("libamdhip64") && reason.contains("sees no GPU"), "{reason}");
    assert!(reason.contains("/dev/kfd") || reason.contains("ROCR_VISIBLE_DEVICES"), "{reason}");

    let error = corral_rocm::backend().open(0).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    assert_eq!(error.vendor().map(|v| (v.call, v.code)), Some(("hipGetDeviceCount", 100)));
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn concurrent_callers_get_one_answer_from_hsa() {
    let start = || Runtime::get().and_then(|runtime| runtime.version());
    let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(start)).collect();
    for thread in threads {
        assert_eq!(thread.join().unwrap(), start());
    }
    if !std::path::Path::new("/dev/kfd").exists() {
        let error = start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoDevice);
        assert!(error.to_string().contains("no /dev/kfd"), "{error}");
    }
}
