//! The library search path.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use corral_vendor::loader::Library;

use super::System;

/// The directories to search, in the order of [`System::list_search_directories`].
#[derive(Debug)]
pub struct Search {
    /// Directories. The empty path stands for the system's loader.
    directories: Vec<PathBuf>,
    program_files: Option<PathBuf>,
}

impl Search {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| env::var_os(name))
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let paths = |name: &str| {
            let value = variable(name).unwrap_or_default();
            // An empty entry must not come to mean the working directory.
            Vec::from_iter(env::split_paths(&value).filter(|path| !path.as_os_str().is_empty()))
        };
        let program_files = paths("ProgramFiles").pop();
        Self {
            program_files,
            ..Self::from_directories(System::HOST.list_search_directories(paths))
        }
    }

    /// These directories, followed by those of a cuDNN built for the CUDA major version `toolkit`.
    pub fn with_cudnn(&self, toolkit: i32) -> Self {
        let own = self
            .program_files
            .iter()
            .flat_map(|path| System::HOST.cudnn_directories(path, toolkit));
        Self::from_directories(self.directories.iter().cloned().chain(own))
    }

    pub fn from_directories(directories: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut search = Self { directories: Vec::new(), program_files: None };
        for directory in directories {
            if !search.directories.contains(&directory) {
                search.directories.push(directory);
            }
        }
        search
    }

    /// Passes each existing file named in `names` to `accept`, until one is accepted. The error
    /// lists the names, the directories and the reason for each rejected file.
    pub fn find<T>(
        &self,
        names: &[String],
        accept: impl Fn(Library) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut report = format!("looked for {} in {}", names.join(" or "), self.describe());
        for directory in &self.directories {
            for path in names.iter().map(|name| directory.join(name)) {
                let by_name = directory.as_os_str().is_empty();
                if !by_name && !path.exists() {
                    continue;
                }
                let problem = match Library::open_if_present(&path) {
                    Ok(None) => continue,
                    Err(problem) => problem,
                    Ok(Some(library)) => match accept(library) {
                        Ok(accepted) => return Ok(accepted),
                        Err(problem) => problem,
                    },
                };
                report += &format!("; {} is unusable: {problem}", path.display());
            }
        }
        Err(report)
    }

    fn describe(&self) -> String {
        let name = |directory: &PathBuf| match directory.as_os_str().is_empty() {
            true => "the system's library path".to_owned(),
            false => directory.display().to_string(),
        };
        self.directories.iter().map(name).collect::<Vec<_>>().join(", ")
    }
}
