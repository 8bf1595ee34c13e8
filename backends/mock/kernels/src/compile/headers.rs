//! The files that a translation includes: the mock's headers, and the dialect's.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use sha2::{Digest, Sha256};

macro_rules! embed {
    ($($name:literal)*) => {
        &[$((concat!("mock/", $name), include_str!(concat!("../../include/mock/", $name)))),*]
    };
}

/// Each file's path and text.
const FILES: &[(&str, &str)] = embed![
    "layer.h" "runtime.h" "entry.h" "checks.h" "checks.cpp" "libc.h" "sync.h" "host_library.h"
];

pub(super) const LINKER_SCRIPT: &str = include_str!("../../include/mock/link.ld");

pub(super) fn write_files(directory: &Path) -> io::Result<()> {
    for &(name, text) in FILES.iter().chain(corral_dialect::headers::FILES) {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        if name.starts_with("corral/std/") {
            fs::write(path, format!("#ifndef __CORRAL_HOST_LIBRARY\n#line 1\n{text}\n#endif\n"))?;
        } else {
            fs::write(path, text)?;
        }
    }
    Ok(())
}

/// A digest of all in this crate that decides what a program compiles to.
pub(super) fn get_fingerprint() -> &'static str {
    static FINGERPRINT: LazyLock<String> = LazyLock::new(|| {
        let mut digest = Sha256::new();
        FILES.iter().for_each(|(_, text)| digest.update(text));
        digest.update(LINKER_SCRIPT);
        digest.update(corral_dialect::FINGERPRINT);
        digest.update(include_str!("headers.rs"));
        digest.update(include_str!("kernels.rs"));
        digest.update(include_str!("library.rs"));
        digest.update(include_str!("mod.rs"));
        digest.update(include_str!("precompiled.rs"));
        digest.update(include_str!("toolchain.rs"));
        hex::encode(&digest.finalize()[..8])
    });
    &FINGERPRINT
}
