use std::fs;
use std::path::Path;
use std::sync::Arc;

use corral_core::backend::Backend;
use corral_core::{Capability, ErrorKind};

use super::fake;
use crate::backend::CudaBackend;
use crate::load::{Libraries, Search};
use crate::sys::driver::*;

fn backend_in(directory: &Path) -> CudaBackend {
    CudaBackend::new(Libraries::new(Search::from_directories([directory.to_owned()])))
}

fn get_failure_reason(backend: &CudaBackend) -> String {
    let info = backend.probe();
    let error = backend.open(0).err().unwrap();
    assert!(info.devices.is_empty());
    assert_eq!((error.kind(), info.reason), (ErrorKind::NoDevice, Some(error.to_string())));
    error.to_string()
}

fn get_init_failure_reason(status: CUresult) -> String {
    let mut driver = MockDriver::new();
    driver.expect_cuInit().return_const(status);
    driver.expect_cuGetErrorString().return_const(CUDA_ERROR_INVALID_VALUE);
    get_failure_reason(&CudaBackend::new(Libraries::with_driver(Arc::new(driver))))
}

#[test]
fn a_missing_driver_says_what_was_looked_for_where_and_what_to_do() {
    let directory = tempfile::tempdir().unwrap();
    let reason = get_failure_reason(&backend_in(directory.path()));
    let searched = format!("looked for libcuda.so.1 in {}", directory.path().display());
    assert!(reason.contains(&searched) && reason.contains("Install NVIDIA's driver"), "{reason}");
}

#[test]
fn a_file_that_is_not_a_library_is_named() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("libcuda.so.1"), "text").unwrap();
    assert!(
        get_failure_reason(&backend_in(directory.path())).contains("libcuda.so.1 is unusable: ")
    );
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_library_that_lacks_a_function_names_it() {
    let system = Search::from_directories([Default::default()]);
    let libm = system.find(&["libm.so.6".into()], |library| Ok(library.path().to_owned())).unwrap();
    let directory = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "libnvrtc.so.12"] {
        std::os::unix::fs::symlink(&libm, directory.path().join(name)).unwrap();
    }
    let backend = backend_in(directory.path());
    assert!(get_failure_reason(&backend).contains("it lacks cuInit"));
    let error = backend.compiler("sm_90").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
    assert!(error.to_string().contains("it lacks nvrtcVersion"), "{error}");
}

#[test]
fn the_override_is_searched_first_and_an_empty_entry_is_not_the_working_directory() {
    let search = Search::from_variables(|name| match name {
        "CORRAL_CUDA_PATH" => Some("/none/a::/none/b".into()),
        "LD_LIBRARY_PATH" => Some(":/none/c:/none/a".into()),
        "CUDA_PATH" => Some("/none/kit".into()),
        _ => None,
    });
    assert_eq!(
        search.find(&["libnone.so".into()], |_| Ok(())).unwrap_err(),
        "looked for libnone.so in /none/a, /none/b, /none/c, /none/kit/lib64, /none/kit/lib, \
         the system's library path, /usr/local/cuda/lib64"
    );
}

#[test]
fn each_failure_to_start_has_its_own_advice() {
    assert!(get_init_failure_reason(CUDA_ERROR_STUB_LIBRARY).contains("stub"));
    assert!(get_init_failure_reason(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH).contains("reboot"));
    assert!(get_init_failure_reason(CUDA_ERROR_SYSTEM_NOT_READY).contains("fabricmanager"));
    assert!(get_init_failure_reason(CUDA_ERROR_NO_DEVICE).contains("cuInit returned 100"));
}

#[test]
fn devices_are_described_as_the_driver_describes_them() {
    let backend = fake::backend(|_| {});
    let device = &backend.probe().devices[1];
    assert_eq!((device.ordinal, &*device.name, &*device.architecture), (1, "Fake 1", "sm_90"));
    assert_eq!(device.pci_address.as_deref(), Some("ffff:c1:00.0"));
    assert_eq!(device.uuid.as_deref(), Some("GPU-f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfeff"));
    assert_eq!(device.driver_version.as_deref(), Some("580.1.2"));
    let error = backend.open(2).err().unwrap();
    assert_eq!(error.to_string(), "there is no cuda:2; the last is cuda:1");
}

#[test]
fn a_missing_library_disables_only_itself() {
    let device = fake::backend(|_| {}).open(0).unwrap();
    assert!(!device.supports(Capability::Blas) && !device.supports(Capability::Dnn));
    assert!(device.supports(Capability::NativeGraphs));
    let error = device.compiler().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("libnvrtc.so.13 or libnvrtc.so.12"), "{error}");
}

#[test]
fn another_vendors_architecture_is_left_to_its_backend() {
    for name in ["gfx942", "sm_", "sm_9x", "sm_-1", "sm_90 -G", "sm_99999999999", ""] {
        let error = fake::backend(|_| {}).compiler(name).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(&format!("{name:?}")), "{error}");
    }
}
