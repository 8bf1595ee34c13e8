//! Loading, against stand-in libraries built with the host's C++ compiler. Loading cannot be undone,
//! so each test runs itself again in a child process.

use std::path::{Path, PathBuf};
use std::process::Command;

use corral_core::backend::Backend;
use corral_core::{BackendInfo, Capability};

use crate::backend::Rocm;
use crate::install::Environment;
use crate::vendor::Libraries;
use crate::vendor::hip::{Api, Functions};

/// The functions that do something. The unsuffixed query fills HIP 5's layout, as the real one does.
const HIP: &str = r#"
    #include <string.h>
    #ifndef VERSION
    #define VERSION 60443484
    #endif
    extern "C" {
    int started;
    int hipGetDeviceCount(int* count) { started = *count = 1; return 0; }
    int hipRuntimeGetVersion(int* version) { started = 1; *version = VERSION; return 0; }
    int hipGetDeviceProperties(char* out, int) {
        strcpy(out, NAME); *(int*)(out + 276) = 32; strcpy(out + 396, "gfx1100"); return 0;
    }
    #ifndef HIP_5
    int hipGetDevicePropertiesR0600(char* out, int) {
        strcpy(out, NAME); *(int*)(out + 308) = 32; strcpy(out + 1160, "gfx1100"); return 0;
    }
    #endif
    }
"#;

/// Builds a HIP under `prefix` whose one device is named after the prefix.
fn install(prefix: &Path, file: &str, options: &[&str]) -> PathBuf {
    let rest = Functions::default()
        .list_missing_functions()
        .into_iter()
        .filter(|name| !HIP.contains(name));
    let stubs: String =
        rest.map(|name| format!("extern \"C\" long {name}() {{ return 0; }}\n")).collect();
    std::fs::create_dir_all(prefix.join("lib")).unwrap();
    let source = prefix.join("hip.cpp");
    let library = prefix.join("lib").join(file);
    std::fs::write(&source, HIP.to_owned() + &stubs).unwrap();
    let name = format!("-DNAME={:?}", prefix.file_name().unwrap());
    let mut compile = Command::new("c++");
    compile.args(["-shared", "-fPIC", &name]).args(options).arg(source).arg("-o").arg(&library);
    assert!(compile.status().expect("these tests need a C++ compiler").success());
    library
}

fn preload(library: &Path) {
    // SAFETY: the stand-in has no initialisers.
    std::mem::forget(unsafe { libloading::Library::new(library) }.unwrap());
}

/// Runs `body` in a child, with an empty directory, and with each variable naming a path in it.
fn run_in_child(variables: &[(&str, &str)], body: impl FnOnce(&Path)) {
    const DIRECTORY: &str = "CORRAL_TEST_DIRECTORY";
    if let Some(directory) = std::env::var_os(DIRECTORY) {
        return body(Path::new(&directory));
    }
    let directory = tempfile::Builder::new().prefix("with space é").tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.env(DIRECTORY, directory.path());
    child.env_remove("CORRAL_ROCM_PATH").env_remove("ROCM_PATH").env_remove("VIRTUAL_ENV");
    child.envs(variables.iter().map(|(name, path)| (name, directory.path().join(path))));
    rerun_test(&mut child);
}

/// Runs this test alone in `child`.
fn rerun_test(child: &mut Command) {
    let output = child.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

fn probe() -> BackendInfo {
    Rocm::default().probe()
}

#[test]
fn properties_come_from_the_suffixed_symbol() {
    run_in_child(&[("ROCM_PATH", "six")], |directory| {
        let library = install(&directory.join("six"), "libamdhip64.so.6", &[]);
        let BackendInfo { devices, libraries, .. } = probe();
        let [device] = &devices[..] else { panic!("{devices:?}") };
        assert_eq!(
            (&*device.name, &*device.architecture, device.wave_width),
            ("six", "gfx1100", 32)
        );
        assert_eq!(
            (&libraries[0].path, libraries[0].version.as_deref()),
            (&library, Some("6.4.43484"))
        );
    });
}

#[test]
fn a_hip_without_the_suffixed_symbol_is_refused() {
    run_in_child(&[("ROCM_PATH", "five")], |directory| {
        let library = install(&directory.join("five"), "libamdhip64.so", &["-DHIP_5"]);
        let expected = "lacks hipGetDevicePropertiesR0600; Corral needs ROCm 6.2 or later";
        assert_eq!(probe().reason.unwrap(), format!("{} {expected}", library.display()));
    });
}

#[test]
fn corral_rocm_path_takes_precedence_over_rocm_path() {
    run_in_child(&[("CORRAL_ROCM_PATH", "override"), ("ROCM_PATH", "fallback")], |directory| {
        install(&directory.join("fallback"), "libamdhip64.so.7", &[]);
        let reason = probe().reason.unwrap();
        let searched = directory.join("override/lib").display().to_string();
        assert!(reason.contains("libamdhip64.so.7") && reason.contains(&searched), "{reason}");

        install(&directory.join("override"), "libamdhip64.so.6", &[]);
        assert_eq!(probe().devices[0].name, "override");
    });
}

#[test]
fn a_loaded_copy_is_reused_and_two_are_reported() {
    run_in_child(&[("CORRAL_ROCM_PATH", "system")], |directory| {
        let system = install(&directory.join("system"), "libamdhip64.so.7", &[]);
        let bundled = install(&directory.join("torch"), "libamdhip64.so", &[]);
        preload(&bundled);
        assert_eq!(probe().devices[0].name, "torch");

        preload(&system);
        let reason = probe().reason.unwrap();
        assert!([system, bundled].iter().all(|p| reason.contains(p.to_str().unwrap())), "{reason}");
    });
}

#[test]
fn a_damaged_library_is_named_with_the_loaders_reason() {
    run_in_child(&[("ROCM_PATH", "")], |directory| {
        std::fs::write(directory.join("libamdhip64.so.7"), "text").unwrap();
        let reason = probe().reason.unwrap();
        assert!(
            reason.contains("libamdhip64.so.7 did not load") && reason.contains("short"),
            "{reason}"
        );
    });
}

#[test]
fn a_missing_library_disables_only_itself() {
    run_in_child(&[("ROCM_PATH", "six")], |directory| {
        let hip = install(&directory.join("six"), "libamdhip64.so.6", &[]);
        // ROCm 7's, which would bring its own HIP.
        std::fs::copy(&hip, hip.with_file_name("librocblas.so.5")).unwrap();
        std::os::unix::fs::symlink("librocblas.so.5", hip.with_file_name("librocblas.so")).unwrap();
        let rocm = Rocm::default();
        let device = rocm.open(0).unwrap();
        assert!(!device.supports(Capability::Blas) && !device.supports(Capability::Dnn));
        assert!(device.memory_info().is_ok());
        let error = rocm.libraries().unwrap().rocblas().err().unwrap().to_string();
        assert!(error.contains("librocblas.so.4 was not found beside HIP 6.4"), "{error}");
    });
}

#[test]
fn the_release_is_read_from_the_files_name_without_starting_hip() {
    run_in_child(&[("ROCM_PATH", "seven")], |directory| {
        let hip = install(&directory.join("seven"), "libamdhip64.so.7.2.53211-e1a6bc5", &[]);
        std::os::unix::fs::symlink(&hip, hip.with_file_name("libamdhip64.so.7")).unwrap();
        let error = Rocm::default().libraries().unwrap().rocblas().err().unwrap().to_string();
        assert!(error.contains("librocblas.so.5 was not found beside HIP 7.2"), "{error}");
        // SAFETY: the stand-in is loaded already, and this is an integer in it.
        let started = unsafe {
            **libloading::Library::new(&hip).unwrap().get::<*const i32>("started").unwrap()
        };
        assert_eq!(started, 0);
    });
}

/// Loads ROCm on a machine whose `/` is `root`.
fn load_under(root: &Path) -> Libraries {
    Libraries::load(Environment { root: root.into(), ..Environment::from_process() }).unwrap()
}

#[test]
fn an_old_release_is_refused_by_name() {
    run_in_child(&[("CORRAL_ROCM_PATH", "old")], |directory| {
        let old = ["-DHIP_5", "-DVERSION=50731921"];
        let named = install(&directory.join("old"), "libamdhip64.so.6.1.40093", &old);
        let link = named.with_file_name("libamdhip64.so.6");
        std::os::unix::fs::symlink(&named, &link).unwrap();
        let reason = probe().reason.unwrap();
        assert!(reason.contains("is HIP 6.1, but Corral needs ROCm 6.2 or later"), "{reason}");

        std::fs::rename(named, link.with_file_name("libamdhip64.so")).unwrap();
        let reason = probe().reason.unwrap();
        assert!(reason.contains("is HIP 5.7, but Corral needs ROCm 6.2 or later"), "{reason}");
    });
}

#[test]
fn a_hip_5_on_the_linkers_path_does_not_hide_therocks_packages() {
    run_in_child(&[("LD_LIBRARY_PATH", "five/lib")], |directory| {
        // The linker forgets a directory that was missing at start-up, so a second child looks.
        if !directory.join("five").exists() {
            install(&directory.join("five"), "libamdhip64.so", &["-DHIP_5"]);
            return rerun_test(&mut Command::new(std::env::current_exe().unwrap()));
        }
        install(&directory.join("opt/rocm/core-7.14"), "libamdhip64.so.7", &[]);
        let found = load_under(directory).hip.path;
        assert!(found.ends_with("libamdhip64.so.7"), "{found:?}");
    });
}

#[test]
fn the_wheels_of_an_active_virtualenv_take_precedence_over_the_system() {
    run_in_child(&[("VIRTUAL_ENV", "venv")], |directory| {
        install(&directory.join("opt/rocm"), "libamdhip64.so.7", &[]);
        let package = directory.join("venv/lib/python3.13/site-packages/_rocm_sdk_core");
        let wheel = install(&package, "libamdhip64.so.7", &[]);
        assert_eq!(load_under(directory).hip.path, wheel);
    });
}

#[test]
fn under_wsl_hsa_finds_its_driver_library_by_name() {
    run_in_child(&[("ROCM_PATH", "seven")], |directory| {
        install(&directory.join("seven"), "libamdhip64.so.7", &[]);
        install(&directory.join("seven"), "librocdxg.so", &["-Wl,-soname,librocdxg.so"]);
        std::fs::create_dir_all(directory.join("dev/dxg")).unwrap();
        load_under(directory);
        // SAFETY: the stand-in has no initialisers.
        assert!(unsafe { libloading::Library::new("librocdxg.so") }.is_ok());
    });
}
