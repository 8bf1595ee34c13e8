//! Clang's offload bundles, which `hipcc --genco` writes: a table of named code objects.

use corral_core::Result;
use object::read::Bytes;
use object::{LittleEndian, U64};

use super::{Target, make_malformed_error, make_target_error};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The bundle entry that best matches `device`, or the whole `image` if it is not a bundle.
pub(super) fn select<'a>(image: &'a [u8], device: &Target) -> Result<&'a [u8]> {
    ensure!(
        !image.starts_with(COMPRESSED_MAGIC),
        Unsupported,
        "a compressed offload bundle cannot be checked; build it with --no-offload-compress"
    );
    if !image.starts_with(MAGIC) {
        return Ok(image);
    }
    let entries =
        parse_entries(image).ok_or_else(|| make_malformed_error("the bundle is truncated"))?;
    let compatible = entries
        .iter()
        .filter_map(|(target, code)| Some((target.rank_compatibility(device)?, *code)));
    compatible.max_by_key(|(compatibility, _)| *compatibility).map(|(_, code)| code).ok_or_else(
        || {
            let targets: Vec<_> = entries.iter().map(|(target, _)| target.to_string()).collect();
            make_target_error(device, format_args!("[{}]", targets.join(", ")))
        },
    )
}

/// The entries for AMD GPUs. The host's, and any other, are left out.
fn parse_entries(image: &[u8]) -> Option<Vec<(Target, &[u8])>> {
    fn read_number(table: &mut Bytes<'_>) -> Option<usize> {
        table.read::<U64<LittleEndian>>().ok()?.get(LittleEndian).try_into().ok()
    }
    let mut table = Bytes(&image[MAGIC.len()..]);
    let mut entries = Vec::new();
    for _ in 0..read_number(&mut table)? {
        let offset = read_number(&mut table)?;
        let size = read_number(&mut table)?;
        let id_length = read_number(&mut table)?;
        let id = String::from_utf8_lossy(table.read_bytes(id_length).ok()?.0);
        let code = image.get(offset..)?.get(..size)?;
        // The ISA name follows the kind of offloading, such as `hipv4`.
        if let Some(target) = id.split_once('-').and_then(|(_, isa)| Target::from_isa(isa)) {
            entries.push((target, code));
        }
    }
    Some(entries)
}
