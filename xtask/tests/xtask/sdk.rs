//! `cargo xtask sdk rocm`, with scripts standing in for apt and mmdebstrap.

use crate::fixture::{Outcome, Scratch};

/// A machine whose mmdebstrap delivers ROCm 7.2, and then runs `final_command`.
fn create_fake_host(final_command: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.script("bin/apt-get", "echo file:///configured/");
    scratch.script("bin/mmdebstrap", &format!("tar -C system -cf - .\n{final_command}"));
    scratch.write("system/etc/ld.so.cache", "");
    let header = "#define HIP_VERSION_MAJOR 7\n#define HIP_VERSION_MINOR 2\n";
    scratch.write("system/usr/include/hip/hip_version.h", header);
    scratch
}

fn run_sdk(scratch: &Scratch, args: &[&str]) -> Outcome {
    scratch.xtask(&[&["sdk", "rocm", "--dir=sdks/my rocm"], args].concat())
}

#[test]
fn the_mirror_is_the_flags_or_else_apts() {
    let scratch = create_fake_host("");
    run_sdk(&scratch, &["--dry-run"]).assert_prints("'deb file:///configured/ experimental main'");
    let given = run_sdk(&scratch, &["--dry-run", "--version=6.4", "--mirror=file:///given"]);
    given.assert_prints(" sid - 'deb file:///given sid main'\n");
    run_sdk(&scratch, &["--mirror=[trusted=yes] file:///given"])
        .assert_fails_with("expected a URL");
    scratch.script("bin/apt-get", "");
    run_sdk(&scratch, &[]).assert_fails_with("name one with --mirror");
}

#[test]
fn expired_release_files_are_accepted_only_on_request() {
    let scratch = create_fake_host("");
    run_sdk(&scratch, &["--dry-run"]).assert_prints(r#"Check-Valid-Until "true""#);
    run_sdk(&scratch, &["--dry-run", "--allow-expired"])
        .assert_prints(r#"Check-Valid-Until "false""#);
}

#[test]
fn it_says_how_to_use_the_directory_and_never_overwrites_one() {
    let scratch = create_fake_host("");
    run_sdk(&scratch, &[]).assert_prints("sdks/my rocm/run' PROGRAM");
    assert!(scratch.path("sdks/my rocm/usr/include/hip/hip_version.h").is_file());
    run_sdk(&scratch, &[]).assert_fails_with("is in use");
}

#[test]
fn a_failed_download_or_another_release_leaves_nothing() {
    for (final_command, version, message) in [
        ("exit 1", "--version=7.2", "mmdebstrap failed"),
        ("", "--version=6.4", "Debian sid now has ROCm 7.2, not 6.4"),
    ] {
        let scratch = create_fake_host(final_command);
        run_sdk(&scratch, &[version]).assert_fails_with(message);
        assert_eq!(scratch.path("sdks").read_dir().unwrap().count(), 0);
    }
}
