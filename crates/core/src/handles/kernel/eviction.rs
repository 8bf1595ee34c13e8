//! Keeps the disk cache within its limit, by removing the entries that were used least recently.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use crate::basics::{Result, error};

/// The subdirectory for the results of tuning.
pub(super) const TUNING_DIRECTORY: &str = "tuning";

const LIMIT_VARIABLE: &str = "CORRAL_CACHE_LIMIT";
const DEFAULT_LIMIT_MIB: u64 = 1024;

/// A file takes whole blocks of this size.
const BLOCK_BYTES: u64 = 4096;

/// The start of every entry, whatever its kind and version.
const MAGIC_PREFIX: [u8; 7] = *b"corral ";

/// The limit in bytes.
pub(super) fn get_limit() -> Result<u64> {
    let value = std::env::var_os(LIMIT_VARIABLE).filter(|value| !value.is_empty());
    let mebibytes = value.map_or(Ok(DEFAULT_LIMIT_MIB), |value| {
        let parsed = value.to_string_lossy().trim().parse::<u64>();
        parsed.map_err(|_| {
            error!(InvalidArgument, "{LIMIT_VARIABLE} is {value:?}, not a whole number of MiB")
        })
    })?;
    Ok(mebibytes.saturating_mul(1 << 20))
}

/// Call after writing an entry. The directory is scanned at a process's first write, and again once
/// the process has used up the sixteenth of the limit that a scan leaves free.
pub(super) fn account_for_write(root: &Path, bytes: usize) {
    static FREE_BYTES: AtomicU64 = AtomicU64::new(0);
    let bytes = bytes as u64 + BLOCK_BYTES;
    if FREE_BYTES.try_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_err()
        && let Ok(limit) = get_limit()
    {
        FREE_BYTES.store(limit / 16, Relaxed);
        evict(root, limit - limit / 16);
    }
}

/// An entry, or the partial file of a writer that was killed.
fn list_entries(directory: &Path) -> impl Iterator<Item = (SystemTime, u64, PathBuf)> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| {
        let entry = entry.ok()?;
        let path = entry.path();
        let key = path.file_stem()?.to_str()?;
        let is_key = key.len() == 64 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
        let metadata = entry.metadata().ok().filter(|metadata| is_key && metadata.is_file())?;
        Some((metadata.modified().ok()?, metadata.len().next_multiple_of(BLOCK_BYTES), path))
    })
}

/// Other programs name files by their digests too.
fn is_entry(path: &Path) -> bool {
    let mut prefix = [0; MAGIC_PREFIX.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut prefix)).is_ok()
        && prefix == MAGIC_PREFIX
}

fn evict(root: &Path, max_bytes: u64) {
    let mut entries: Vec<_> =
        list_entries(root).chain(list_entries(&root.join(TUNING_DIRECTORY))).collect();
    if entries.iter().map(|(_, bytes, _)| bytes).sum::<u64>() <= max_bytes {
        return;
    }
    entries.retain(|(.., path)| is_entry(path));
    entries.sort_unstable();
    let mut kept_bytes = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        kept_bytes += bytes;
        if kept_bytes > max_bytes {
            _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_the_oldest_entries_are_removed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(TUNING_DIRECTORY)).unwrap();
        let files = [
            ("notes.txt".into(), "corral kernel 1\n", true),
            ("a".repeat(64), "another program's", true),
            (format!("{}.1-2", "b".repeat(64)), "corral kernel 1\n", false),
            (format!("tuning/{}", "c".repeat(64)), "corral tuning 1\n", false),
            ("d".repeat(64), "corral kernel 1\n", false),
            ("1".repeat(64), "corral kernel 1\n", true),
            (format!("tuning/{}", "0".repeat(64)), "corral tuning 1\n", true),
        ];
        for (index, (name, text, _)) in files.iter().enumerate() {
            fs::write(root.path().join(name), text).unwrap();
            let file = File::options().write(true).open(root.path().join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(index as u64)).unwrap();
        }
        evict(root.path(), 2 * BLOCK_BYTES);
        for (name, _, is_kept) in files {
            assert_eq!(root.path().join(&name).exists(), is_kept, "{name}");
        }
    }
}
