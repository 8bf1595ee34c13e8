//! Precompiled headers, so that GCC does not parse the same prologue for every kernel.
//!
//! A precompiled header is an anonymous file of this process, which the compiler reads as its
//! standard input. Processes share nothing, and leave nothing to clean up or to go stale.

use std::fs::File;
use std::sync::{Arc, LazyLock, OnceLock};

use hashlink::LruCache;
use parking_lot::Mutex;

use super::{Build, PROLOGUE_FILE};

/// Each takes a file descriptor and several MiB of temporary storage.
const MAX_ENTRIES: usize = 16;

/// Precompiling costs what two or three compilations save, so rare headers are not precompiled.
const MIN_USE_COUNT: u32 = 3;

#[derive(Default)]
struct Entry {
    use_count: u32,
    /// `None` if the compiler could not precompile the headers.
    file: Arc<OnceLock<Option<File>>>,
}

/// By the compiler's flags and the prologue.
static CACHE: LazyLock<Mutex<LruCache<String, Entry>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MAX_ENTRIES)));

impl Build<'_> {
    /// The file to give the compiler as its standard input, once `prologue` is common enough.
    pub(super) fn find_precompiled_header(&self, prologue: &str) -> Option<File> {
        if self.toolchain.is_clang {
            return None;
        }
        // A process has one compiler, and these two values decide its flags.
        let file = record_use(format!("{:?} {}\n{prologue}", self.target, self.standard))?;
        let file = file.get_or_init(|| self.precompile()).as_ref()?.try_clone().ok()?;
        // Linux opens /dev/stdin anew, so concurrent compilers do not share a file offset.
        let link = self.directory.join(format!("{PROLOGUE_FILE}.gch"));
        std::os::unix::fs::symlink("/dev/stdin", link).ok().map(|()| file)
    }

    fn precompile(&self) -> Option<File> {
        self.write_headers().ok()?;
        self.toolchain.run(&mut self.make_compile_command(PROLOGUE_FILE, "precompiled")).ok()?;
        // The open file outlives its name, which goes with the scratch directory.
        File::open(self.directory.join("precompiled")).ok()
    }
}

/// Counts a use of the prologue with this `key`, and returns its cell once it is common enough.
fn record_use(key: String) -> Option<Arc<OnceLock<Option<File>>>> {
    let mut cache = CACHE.lock();
    if !cache.contains_key(&key) {
        cache.insert(key.clone(), Entry::default());
    }
    let entry = cache.get_mut(&key)?;
    entry.use_count = entry.use_count.saturating_add(1);
    (entry.use_count >= MIN_USE_COUNT).then(|| entry.file.clone())
}

#[cfg(test)]
mod tests {
    use corral_dialect::PROLOGUE_END;

    use super::super::toolchain::Toolchain;
    use super::super::{BODY_FILE, DEFAULT_STANDARD, HostCompiler};
    use super::*;

    #[test]
    fn a_common_prologue_is_precompiled_and_gives_the_same_object() {
        let toolchain = Toolchain::find().unwrap();
        let target = &HostCompiler::new("gfx1100").target;
        let prologue = format!("#include <corral/prelude.h>\n{PROLOGUE_END}");
        let text = format!(
            "{prologue}__global__ void k(float* x) {{ atomicAdd(x, sqrtf(x[threadIdx.x])); }}"
        );
        let mut objects = Vec::new();
        for use_count in 1..=MIN_USE_COUNT + 1 {
            let directory = tempfile::tempdir().unwrap();
            let build = Build {
                toolchain,
                target,
                standard: DEFAULT_STANDARD,
                directory: directory.path(),
            };
            build.compile_object(&text).unwrap();
            objects.push(build.read("kernels.o").unwrap());
            if use_count >= MIN_USE_COUNT && !toolchain.is_clang {
                // Without the prologue's text, only the precompiled header can compile this.
                std::fs::write(directory.path().join(PROLOGUE_FILE), "#error").unwrap();
                std::fs::remove_file(directory.path().join("prologue.h.gch")).unwrap();
                let header = build.find_precompiled_header(&prologue).unwrap();
                let mut command = build.make_compile_command(BODY_FILE, "kernels.o");
                toolchain.run(command.stdin(header).args(["-include", PROLOGUE_FILE])).unwrap();
            }
        }
        assert!(objects.iter().all(|object| *object == objects[0]));
    }
}
