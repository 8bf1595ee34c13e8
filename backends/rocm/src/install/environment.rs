//! Environment variables and the file system root, as a value that tests can construct.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// A snapshot of the process's environment, taken when ROCm is first searched for.
#[derive(Clone, Debug)]
pub(crate) struct Environment {
    pub(crate) variables: HashMap<OsString, OsString>,
    /// The directory that replaces `/` in system paths.
    pub(crate) root: PathBuf,
    /// Whether this user may read and write a file.
    pub(crate) is_accessible: fn(&Path) -> bool,
}

impl Environment {
    pub(crate) fn from_process() -> Self {
        // Windows ignores the case of a name, and Corral asks in upper case.
        let key = |name: OsString| if cfg!(windows) { name.to_ascii_uppercase() } else { name };
        let variables = std::env::vars_os().map(|(name, value)| (key(name), value)).collect();
        Self { variables, root: "/".into(), is_accessible }
    }

    /// A variable's value, even if it is empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// The path in a variable, unless it is empty.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    /// Whether GPUs are reached through Windows, as they are in WSL.
    pub(crate) fn is_wsl(&self) -> bool {
        self.system_path("dev/dxg").exists()
    }

    /// Resolves the system `path`, given without its leading slash, under `root`.
    pub(crate) fn system_path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }
}

#[cfg(target_os = "linux")]
fn is_accessible(file: &Path) -> bool {
    std::ffi::CString::new(file.as_os_str().as_encoded_bytes()).is_ok_and(|file| {
        // SAFETY: it reads a C string.
        unsafe { libc::access(file.as_ptr(), libc::R_OK | libc::W_OK) == 0 }
    })
}

#[cfg(not(target_os = "linux"))]
fn is_accessible(_: &Path) -> bool {
    false
}
