//! The disk cache of compiled images and tuning results. Every failure is treated as a miss.
//!
//! An entry is a file named by its key in hexadecimal. It holds [`MAGIC`] or [`TUNING_MAGIC`],
//! which end in the format's version; then the SHA-256 of the key and the contents; then the contents.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use corral_dialect::{Platform, Unit};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use super::{attempts, eviction};
use crate::backend::Program;

const MAGIC: &[u8] = b"corral kernel 1\n";
const TUNING_MAGIC: &[u8] = b"corral tuning 1\n";

pub(crate) struct Entry {
    magic: &'static [u8],
    /// The cache's directory.
    root: PathBuf,
    directory: PathBuf,
    key: [u8; 32],
}

/// `CORRAL_CACHE_DIR`, where `off` means none; else the user's cache directory.
pub(super) fn get_directory() -> Option<PathBuf> {
    match std::env::var_os("CORRAL_CACHE_DIR").filter(|value| !value.is_empty()) {
        Some(value) => (!value.eq_ignore_ascii_case("off")).then(|| value.into()),
        None => {
            Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("corral").join("kernels"))
        }
    }
}

impl Entry {
    /// `None` if the files that `program` reads cannot be determined. There is no `unit` for a
    /// compiler that does its own preprocessing.
    pub(super) fn new(
        directory: PathBuf,
        compiler: &str,
        program: &Program,
        unit: Option<&Unit>,
    ) -> Option<Self> {
        Some(Self {
            magic: MAGIC,
            root: directory.clone(),
            directory,
            key: compute_key(compiler, program, unit)?,
        })
    }

    /// The entry that `program` has if it reads no file, which takes no preprocessing to find. `None` if it
    /// has directories, where a header may have appeared since.
    pub(super) fn for_self_contained(
        directory: PathBuf,
        compiler: &str,
        program: &Program,
    ) -> Option<Self> {
        let has_directories = !program.include_dirs.is_empty() || !program.options.is_empty();
        let key = hash_program(compiler, program).finalize().into();
        (!has_directories).then(|| Self { magic: MAGIC, root: directory.clone(), directory, key })
    }

    /// `None` if the cache is disabled.
    pub(crate) fn for_tuning(key: &str) -> Option<Self> {
        let root = get_directory()?;
        let key = Sha256::digest(key).into();
        Some(Self {
            magic: TUNING_MAGIC,
            directory: root.join(eviction::TUNING_DIRECTORY),
            root,
            key,
        })
    }

    pub(crate) fn read(&self) -> Option<Vec<u8>> {
        let bytes = fs::read(self.path()).ok()?;
        // Eviction orders entries by this time. Windows sets it only through a writable handle.
        let writable = fs::File::options().write(true).open(self.path());
        _ = writable.and_then(|file| file.set_modified(SystemTime::now()));
        let (checksum, image) = bytes.strip_prefix(self.magic)?.split_first_chunk()?;
        (*checksum == self.compute_checksum(image)).then(|| image.to_vec())
    }

    /// Stores `image` atomically, so that readers and other writers never see a partial file.
    pub(crate) fn write(&self, image: &[u8]) {
        if let Err(cause) = self.write_atomically(image) {
            tracing::debug!(directory = %self.directory.display(), %cause, "an entry was not cached");
        }
        eviction::account_for_write(&self.root, image.len());
    }

    fn write_atomically(&self, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        // Eviction recognizes an abandoned temporary file by this prefix. `create_new` applies the
        // umask, where the default mode would make a shared cache unreadable to other users.
        let prefix = format!("{}.", hex::encode(self.key));
        let mut file = tempfile::Builder::new()
            .prefix(&prefix)
            .make_in(&self.directory, |path| fs::File::create_new(path))?;
        file.write_all(&[self.magic, &self.compute_checksum(image), image].concat())?;
        file.persist(self.path())?;
        Ok(())
    }

    pub(super) fn has_key_of(&self, compiler: &str, program: &Program, unit: &Unit) -> bool {
        compute_key(compiler, program, Some(unit)) == Some(self.key)
    }

    fn path(&self) -> PathBuf {
        self.directory.join(hex::encode(self.key))
    }

    fn compute_checksum(&self, image: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.key).chain_update(image).finalize().into()
    }
}

fn hash_program(compiler: &str, program: &Program) -> Sha256 {
    // The debug form quotes each string, so no two programs share one.
    Sha256::new().chain_update(format!("{compiler:?} {program:?}"))
}

fn compute_key(compiler: &str, program: &Program, unit: Option<&Unit>) -> Option<[u8; 32]> {
    let is_known = match unit {
        Some(unit) => unit.get_vendor_build().is_none_or(|build| build.has_known_dependencies),
        // Under its own macros, such a compiler may include any file that it can find.
        None => {
            let unit = attempts::preprocess(program, Platform::Mock("sm_90".into())).ok()?;
            program.include_dirs.is_empty()
                && unit.is_complete()
                && unit.iter_dependencies().next().is_none()
        }
    };
    let mut hash = hash_program(compiler, program);
    if unit.is_some_and(|unit| !unit.is_complete()) {
        hash.update("a header is missing");
    }
    for (path, text) in unit.into_iter().flat_map(Unit::iter_dependencies) {
        hash.update(format!("{path:?} {:?}", text.map(str::len)));
        hash.update(text.unwrap_or_default());
    }
    is_known.then(|| hash.finalize().into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::handles::Source;

    fn create_entry(directory: &Path, compiler: &str, source: Source) -> Option<Entry> {
        let program = source.into_program().unwrap();
        let unit = attempts::preprocess(&program, Platform::Mock("gfx942".into())).unwrap();
        Entry::new(directory.to_owned(), compiler, &program, Some(&unit))
    }

    #[test]
    fn the_key_follows_everything_that_decides_the_image() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(directory.path().join(name), text).unwrap();
        let source = || Source::new("# include <outer.h>").with_include_dir(directory.path());
        let key = |compiler, source| create_entry(directory.path(), compiler, source).unwrap().key;
        write(
            "outer.h",
            "#pragma once\n#define INNER \"inner.h\"\n#include INNER\n#if __has_include(\"probed.h\")\n#endif",
        );

        let mut keys = vec![key("gfx942", source()), key("gfx90a", source())];
        keys.push(key("gfx942", source().with_define("N", 1)));
        keys.push(key("gfx942", source().with_option("-O1")));
        keys.push(key("gfx942", source().with_header("other.h", "")));
        for text in ["1", "2"] {
            write("inner.h", text);
            keys.push(key("gfx942", source()));
        }
        write("probed.h", "");
        keys.push(key("gfx942", source()));
        assert_eq!(keys.iter().collect::<BTreeSet<_>>().len(), keys.len());
        assert_eq!(key("gfx942", source()), keys[keys.len() - 1]);
    }

    /// The only entry in `directory`.
    fn read_stored_entry(magic: &'static [u8], directory: PathBuf) -> Vec<u8> {
        let name = fs::read_dir(&directory).unwrap().next().unwrap().unwrap().file_name();
        let key = hex::FromHex::from_hex(name.as_encoded_bytes()).unwrap();
        Entry { magic, root: directory.clone(), directory, key }.read().unwrap()
    }

    #[test]
    fn entries_that_releases_wrote_are_read_whole() {
        let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../releases");
        let image = fs::read(releases.join("e608b12/count.image")).unwrap();
        assert_eq!(read_stored_entry(MAGIC, releases.join("e608b12/cache")), image);
        assert_eq!(read_stored_entry(TUNING_MAGIC, releases.join("bd020e4/tuning")), b"0");
    }

    #[test]
    fn a_foreign_compiler_that_may_read_files_is_not_cached() {
        let is_cached = |source: Source| {
            Entry::new("unused".into(), "", &source.into_program().unwrap(), None).is_some()
        };
        assert!(is_cached(Source::new("#include <corral.h>")));
        assert!(!is_cached(Source::new("#include <unknown.h>")));
        assert!(!is_cached(Source::new("").with_include_dir(".")));
    }

    #[test]
    fn readers_see_whole_images_while_writers_race() {
        let directory = tempfile::tempdir().unwrap();
        let entry = create_entry(directory.path(), "", Source::new("")).unwrap();
        std::thread::scope(|scope| {
            for byte in 0..4 {
                let entry = &entry;
                scope.spawn(move || {
                    for _ in 0..20 {
                        entry.write(&[byte; 10_000]);
                        let image = entry.read().unwrap();
                        assert_eq!(image, [image[0]; 10_000]);
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_directory_that_cannot_be_written_is_a_miss() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let entry = create_entry(&file.path().join("below a file"), "", Source::new("")).unwrap();
        entry.write(b"image");
        assert_eq!(entry.read(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_entry_is_a_miss(offset in 0..53usize, flip in 1..=255u8, truncate: bool) {
            let directory = tempfile::tempdir().unwrap();
            let entry = create_entry(directory.path(), "", Source::new("")).unwrap();
            entry.write(b"image");
            prop_assert_eq!(entry.read(), Some(b"image".to_vec()));
            let mut bytes = fs::read(entry.path()).unwrap();
            if truncate { bytes.truncate(offset) } else { bytes[offset] ^= flip }
            fs::write(entry.path(), bytes).unwrap();
            prop_assert_eq!(entry.read(), None);
        }
    }
}
