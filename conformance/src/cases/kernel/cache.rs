//! The disk cache, used by processes of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use corral_core::Source;
use tempfile::TempDir;

use super::compiling::run_store_kernel;
use crate::cases::prelude::*;
use crate::runner::child::Child;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: cache_is_shared_and_repaired, cache_follows_a_header, cache_is_read_only);
}

/// Compiles a file, and checks what its kernel stores.
pub const COMPILE: Helper = Helper {
    name: "compile_a_file",
    body: |settings, input| {
        let source = Source::from_file(&*String::from_utf8_lossy(&input[0]))?;
        let module = Device::open(&settings.spec)?.compile(source)?;
        assert_equal(run_store_kernel(&module, "store", 0)?, input[1][0].into())
    },
};

/// A directory with a kernel, its header and a cache.
struct Project(TempDir);

impl Project {
    fn new(cx: &Context) -> Outcome<Self> {
        cx.device.compiler()?;
        let project = Self(tempfile::tempdir()?);
        let text = "#include \"value.h\"\n\
                    extern \"C\" __global__ void store(int* to, int more) { *to = VALUE + more; }";
        fs::write(project.path("store.hip"), text)?;
        project.set_value(1).map(|()| project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn set_value(&self, value: u8) -> Outcome {
        Ok(fs::write(self.path("value.h"), format!("#define VALUE {value}\n"))?)
    }

    fn start(&self, cx: &Context, cache: &Path, expected: u8) -> Outcome<Child> {
        let file = self.path("store.hip");
        let input = [file.as_os_str().as_encoded_bytes(), &[expected]];
        cx.helper(COMPILE, &[("CORRAL_CACHE_DIR", cache.as_os_str())], &input)
    }
}

fn list_entries(cache: &Path) -> Outcome<Vec<PathBuf>> {
    let paths = fs::read_dir(cache)?.map(|entry| Ok(entry?.path()));
    paths.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir())).collect()
}

fn cache_is_shared_and_repaired(cx: &Context) -> Outcome {
    let project = Project::new(cx)?;
    let cache = project.path("cache");
    let writers = [project.start(cx, &cache, 1)?, project.start(cx, &cache, 1)?];
    writers.into_iter().try_for_each(Child::finish)?;
    let entries = list_entries(&cache)?;
    ensure!(entries.len() == 1, "two writers of one kernel left {entries:?}");
    let entry = &entries[0];
    let len = fs::metadata(&entries[0])?.len();
    let open_entry = || fs::File::options().write(true).open(entry);

    // A new compilation would replace the file, so that this handle no longer refers to the entry.
    let original = open_entry()?;
    project.start(cx, &cache, 1)?.finish()?;
    original.set_modified(SystemTime::UNIX_EPOCH)?;
    let is_unmodified = fs::metadata(entry)?.modified()? == SystemTime::UNIX_EPOCH;
    ensure!(is_unmodified, "a cached kernel was compiled again");

    open_entry()?.set_len(len / 2)?;
    project.start(cx, &cache, 1)?.finish()?;
    ensure!(fs::metadata(entry)?.len() > len / 2, "a truncated entry was not replaced");
    Ok(())
}

fn cache_follows_a_header(cx: &Context) -> Outcome {
    let project = Project::new(cx)?;
    let cache = project.path("cache");
    for value in [1, 2] {
        project.set_value(value)?;
        project.start(cx, &cache, value)?.finish()?;
    }
    assert_equal(list_entries(&cache)?.len(), 2)
}

/// Permissions would not stop root, so the directory is one that cannot be made.
fn cache_is_read_only(cx: &Context) -> Outcome {
    let project = Project::new(cx)?;
    project.start(cx, &project.path("value.h").join("cache"), 1)?.finish()
}
