//! Reads the kernels of an object file, without running any of it.

use std::collections::BTreeSet;

use corral_core::backend::FunctionInfo;
use corral_core::{Param, Result, Signature};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};

use super::{compile_error, unreadable};
use crate::Element;
use crate::image::{ELEMENTS, PARAM_KINDS};

/// The static variable that the dialect puts in each kernel.
const DESCRIPTOR: &str = "__corral_descriptor";
/// `layer.h` gives `__shared__` variables this alignment, which tells them from other thread-local storage.
const SHARED_ALIGNMENT: u64 = 128;

pub(super) type Elf<'a> = ElfFile64<'a, object::Endianness>;

/// A kernel whose addresses are not yet known.
pub(super) struct Unlinked {
    pub info: FunctionInfo,
    pub elements: Vec<Element>,
    pub descriptor: String,
    /// The symbols of the `__shared__` variables that it reaches.
    pub shared: Vec<String>,
    /// The numbers of the dialect's marks that it reaches.
    pub marks: Vec<u32>,
}

/// The kernels, sorted by name.
pub(super) fn read(object: &[u8]) -> Result<Vec<Unlinked>> {
    let file = Elf::parse(object).map_err(unreadable)?;
    let is_shared = |symbol: &ElfSymbol64<'_, '_, _>| {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        symbol.kind() == SymbolKind::Tls
            && symbol.size() > 0
            && section.is_some_and(|section| section.align() >= SHARED_ALIGNMENT)
    };
    let shared: Vec<_> = file.symbols().filter(is_shared).collect();
    let marks = file.symbols().filter_map(|symbol| {
        let (number, _) =
            symbol.name().ok()?.strip_prefix("_ZN8__corralL6markedILj")?.split_once('E')?;
        Some((symbol.section_index()?.0, number.parse::<u32>().ok()?))
    });
    let marks: Vec<_> = marks.collect();

    let mut kernels = Vec::new();
    for symbol in file.symbols() {
        let descriptor = symbol.name().unwrap_or_default();
        let (Some(name), Some(section)) = (kernel_name(descriptor), symbol.section_index()) else {
            continue;
        };
        let bytes = file.section_by_index(section).and_then(|s| s.data()).map_err(unreadable)?;
        let (mut info, elements) = bytes
            .get(symbol.address() as usize..)
            .and_then(|bytes| describe(&name, bytes))
            .ok_or_else(|| compile_error(format!("the description of {name} is malformed")))?;

        let reached = reach(&file, section);
        let own = shared
            .iter()
            .filter(|symbol| symbol.section_index().is_some_and(|at| reached.contains(&at.0)));
        info.static_shared_bytes = own.clone().map(|symbol| symbol.size() as usize).sum();
        let shared = own.filter_map(|symbol| symbol.name().ok()).map(String::from).collect();
        let marks = marks
            .iter()
            .filter(|(at, _)| reached.contains(at))
            .map(|(_, number)| *number)
            .collect();
        kernels.push(Unlinked { info, elements, descriptor: descriptor.into(), shared, marks });
    }
    kernels.sort_by(|a, b| a.info.signature.name.cmp(&b.info.signature.name));
    Ok(kernels)
}

/// The symbol of the function that a descriptor is local to.
fn kernel_name(descriptor: &str) -> Option<String> {
    let function = descriptor.strip_prefix("_ZZ")?.strip_suffix(DESCRIPTOR)?;
    let function = function.strip_suffix(&format!("E{}", DESCRIPTOR.len()))?;
    // An `extern "C"` function appears as a length and a name, with no parameter types.
    let name = function.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_plain = function[..function.len() - name.len()].parse() == Ok(name.len());
    Some(if is_plain { name.into() } else { format!("_Z{function}") })
}

/// Reads a `Descriptor` of `include/mock/entry.h`.
fn describe(name: &str, bytes: &[u8]) -> Option<(FunctionInfo, Vec<Element>)> {
    let (words, _) = bytes.get(size_of::<usize>()..)?.as_chunks();
    let mut words = words.iter().map(|&word| u32::from_ne_bytes(word));
    let mut info = FunctionInfo::default();
    info.max_threads = words.next()?;
    let params = (0..words.next()?).map(|_| {
        let (offset, size, kind) = (words.next()?, words.next()?, words.next()?);
        let param = Param::new(offset as usize, size as usize, *PARAM_KINDS.get(kind as usize)?);
        Some((param, *ELEMENTS.get(words.next()? as usize)?))
    });
    let (params, elements) = params.collect::<Option<(Vec<_>, Vec<_>)>>()?;
    info.signature = Signature::new(name, params);
    Some((info, elements))
}

/// The sections that `root` refers to, directly or not.
fn reach(file: &Elf<'_>, root: SectionIndex) -> BTreeSet<usize> {
    let mut reached = BTreeSet::from([root.0]);
    let mut pending = vec![root];
    while let Some(index) = pending.pop() {
        let Ok(section) = file.section_by_index(index) else { continue };
        let targets =
            section.relocations().filter_map(|(_, relocation)| match relocation.target() {
                RelocationTarget::Symbol(symbol) => {
                    file.symbol_by_index(symbol).ok()?.section_index()
                }
                _ => None,
            });
        pending.extend(targets.filter(|target| reached.insert(target.0)));
    }
    reached
}
