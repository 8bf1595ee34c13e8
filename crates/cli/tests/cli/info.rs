use std::process::Command;

use crate::{create_command, run_for_json, run_for_text};

fn create_info_command() -> Command {
    create_command(&std::env::temp_dir(), &["info"])
}

#[test]
fn every_backend_has_devices_or_a_reason() {
    let report = run_for_json(&mut create_info_command());
    assert_eq!(report["version"], 1);
    let backends = report["backends"].as_array().unwrap();
    let mut names: Vec<_> = backends.iter().map(|b| b["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["cuda", "mock", "rocm"]);
    for backend in backends {
        let is_empty = backend["devices"].as_array().unwrap().is_empty();
        assert_eq!(backend.get("reason").is_some(), is_empty, "{backend:#}");
    }
}

#[test]
fn attributes_match_the_opened_device() {
    let report = run_for_json(&mut create_info_command());
    let mock = report["backends"].as_array().unwrap().iter().find(|b| b["name"] == "mock").unwrap();
    let reported = &mock["devices"][0];
    let device = corral_gpu::Device::open(reported["spec"].as_str().unwrap()).unwrap();
    let attributes = device.info();
    assert_eq!(reported["architecture"], attributes.architecture);
    assert_eq!(reported["wave_width"], attributes.wave_width);
    assert_eq!(reported["total_memory"], attributes.total_memory);
    assert_eq!(reported["limits"]["grid"][1], attributes.limits.grid[1]);

    let heading =
        format!("  mock:0  {}\n    architecture   {}\n", attributes.name, attributes.architecture);
    assert!(run_for_text(&mut create_info_command()).contains(&heading));
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = create_info_command().stdout(writer).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
