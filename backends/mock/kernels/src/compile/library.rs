//! Checks a linked library, and finds where things lie in it.

use std::collections::HashMap;
use std::ops::Range;

use corral_core::Result;
use object::read::elf::{Dyn, ElfSymbol64};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind, SymbolKind, elf};

use super::kernels::{Elf, Unlinked};
use super::{compile_error, unreadable};
use crate::image::{KernelImage, Layout};

/// The one symbol that a library exports.
pub(crate) const RUNTIME_SYMBOL: &str = "__corral_runtime";

/// What a kernel may import beside the maths library.
const IMPORTS: [&str; 9] = [
    "__tls_get_addr",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "strlen",
    "strcmp",
    "strncmp",
    "vsnprintf",
];

/// Parts of the names of functions that `include/` declares and leaves undefined, and what they are.
const UNDEFINED: &[(&str, &str)] = &[
    ("call_kernel", "a kernel that launches or calls another kernel"),
    ("malloc", "malloc in a kernel"),
    ("_Znwm", "operator new in a kernel"),
    ("_Znam", "operator new in a kernel"),
    ("__cvta_generic_to_shared", "PTX's shared addresses (__cvta_generic_to_shared)"),
    (
        "__tsan_atomic",
        "std::atomic or the compiler's __atomic built-ins; use atomicAdd and its kin",
    ),
];

/// Marks an object file's lists of constructors and destructors for the linker to leave out, and puts
/// a gap after each zeroed or shared variable, so that an overrun does not land in the next.
pub(super) fn prepare(object: &mut [u8]) -> Result<()> {
    const EXCLUDE: u64 = 1 << 31;
    const GAP: u64 = 256;
    let file = Elf::parse(&*object).map_err(unreadable)?;
    let edits = file.elf_section_table().iter().filter_map(|header| {
        let (field, value) = match header.sh_type.get(file.endian()) {
            elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY | elf::SHT_PREINIT_ARRAY => {
                (&raw const header.sh_flags as usize, EXCLUDE)
            }
            elf::SHT_NOBITS => {
                (&raw const header.sh_size as usize, header.sh_size.get(file.endian()) + GAP)
            }
            _ => return None,
        };
        Some((field - object.as_ptr() as usize, value.to_ne_bytes()))
    });
    for (offset, bytes) in edits.collect::<Vec<_>>() {
        object[offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    Ok(())
}

pub(super) fn examine(
    library: &[u8],
    kernels: Vec<Unlinked>,
) -> Result<(Layout, Vec<KernelImage>)> {
    let file = Elf::parse(library).map_err(unreadable)?;
    check_inert(&file)?;
    check_imports(&file)?;

    let symbols: HashMap<&str, Range<usize>> =
        file.symbols().filter_map(|symbol| Some((symbol.name().ok()?, extent(&symbol)))).collect();
    let find = |name: &str| {
        symbols.get(name).cloned().ok_or_else(|| unreadable(format_args!("it lacks {name}")))
    };
    let kernels =
        kernels.into_iter().map(|Unlinked { info, elements, descriptor, shared, .. }| {
            let shared = shared.iter().map(|name| find(name)).collect::<Result<_>>()?;
            Ok(KernelImage { info, elements, descriptor: find(&descriptor)?.start, shared })
        });
    let kernels: Vec<KernelImage> = kernels.collect::<Result<_>>()?;

    let is_private = |range: &Range<usize>| !kernels.iter().any(|k| k.shared.contains(range));
    let sized = || file.symbols().filter(|symbol| symbol.size() > 0);
    let thread_locals = sized().filter(|symbol| symbol.kind() == SymbolKind::Tls);
    let layout = Layout {
        runtime: find(RUNTIME_SYMBOL)?.start,
        segments: file.segments().map(|segment| span(segment.address(), segment.size())).collect(),
        variables: sized()
            .filter(|symbol| is_variable(&file, symbol))
            .map(|symbol| extent(&symbol))
            .collect(),
        anchor: find("__corral_anchor")?.start,
        thread_index: find("_ZL9threadIdx")?.start,
        private: thread_locals.map(|symbol| extent(&symbol)).filter(is_private).collect(),
    };
    Ok((layout, kernels))
}

/// Where a library's variables lie, by symbol.
pub(crate) fn variables(library: &[u8]) -> Result<HashMap<String, Range<usize>>> {
    let file = Elf::parse(library).map_err(unreadable)?;
    let symbols = file.symbols().filter(|symbol| is_variable(&file, symbol));
    Ok(symbols.filter_map(|symbol| Some((symbol.name().ok()?.into(), extent(&symbol)))).collect())
}

fn is_variable(file: &Elf<'_>, symbol: &ElfSymbol64<'_, '_, object::Endianness>) -> bool {
    let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
    section.is_some_and(|section| {
        matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData)
            && matches!(section.name(), Ok(".data" | ".bss"))
    })
}

/// Loading is a safe call, so the loader must find nothing to run. The ordinary constructors were
/// left out; this refuses any other way in.
fn check_inert(file: &Elf<'_>) -> Result<()> {
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let dynamic = sections.dynamic(endian, file.data()).map_err(unreadable)?;
    let has_initialiser =
        dynamic.iter().flat_map(|(entries, _)| *entries).any(|entry| match entry.d_tag(endian) {
            elf::DT_INIT | elf::DT_FINI => true,
            elf::DT_INIT_ARRAYSZ | elf::DT_FINI_ARRAYSZ | elf::DT_PREINIT_ARRAYSZ => {
                entry.d_val(endian) != 0
            }
            _ => false,
        });
    let has_resolver = file.symbols().any(|symbol| {
        symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC && !symbol.is_undefined()
    });
    if has_initialiser || has_resolver {
        return Err(compile_error(
            "the source has code that would run on loading (_init, _fini or an ifunc resolver)",
        ));
    }
    Ok(())
}

fn check_imports(file: &Elf<'_>) -> Result<()> {
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let versions = sections.versions(endian, file.data()).map_err(unreadable)?.unwrap_or_default();
    let mut problems = Vec::new();
    for symbol in file.dynamic_symbols().filter(|symbol| symbol.is_undefined()) {
        let name = symbol.name().unwrap_or_default();
        // Only the maths library was linked, so only its symbols have a version.
        let version = versions.version(versions.version_index(endian, symbol.index()).index());
        if !name.is_empty() && !IMPORTS.contains(&name) && !matches!(version, Ok(Some(_))) {
            problems.push(explain(name));
        }
    }
    problems.sort();
    problems.dedup();
    if problems.is_empty() { Ok(()) } else { Err(compile_error(problems.join("\n"))) }
}

fn explain(symbol: &str) -> String {
    match UNDEFINED.iter().find(|(part, _)| symbol.contains(part)) {
        Some((_, what)) => format!("error: the mock can't run {what}"),
        _ => format!(
            "error: a kernel uses {}, which the source does not define for the device and the mock's \
             device library lacks",
            corral_dialect::names::full_name(symbol)
        ),
    }
}

fn extent(symbol: &ElfSymbol64<'_, '_, object::Endianness>) -> Range<usize> {
    span(symbol.address(), symbol.size())
}

fn span(start: u64, len: u64) -> Range<usize> {
    start as usize..(start + len) as usize
}
