use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;
use std::process::Command;

#[test]
#[ignore = "needs NumPy 2.1 or later in python3, or in the interpreter that PYTHON names"]
fn numpy_shares_memory_both_ways() {
    let binaries = Path::new(crate::command::GPT2).parent().unwrap();
    let library = binaries.join(format!("examples/{DLL_PREFIX}dlpack{DLL_SUFFIX}"));
    assert!(library.exists(), "build it first: cargo build -p corral-examples --example dlpack");
    let output = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/dlpack/exchange.py"))
        .arg(library)
        .args(["numpy", "mock"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
