//! Cubins: ELF files whose `.nv.info.NAME` sections describe each kernel.

use std::error::Error;

use corral_core::{Param, ParamKind, Signature};
use object::elf::{self, FileHeader64};
use object::read::elf::{
    FileHeader, ProgramHeader, Rel, Rela, SectionHeader, SectionTable, Sym, SymbolTable,
};
use object::{LittleEndian as Le, SectionIndex};

use super::{Image, kinds};

type Header = FileHeader64<Le>;
type ParseResult<T> = Result<T, Box<dyn Error>>;

/// The type of the `.nv.info` sections.
const SHT_CUDA_INFO: u32 = 0x7000_0000;
/// The bit of `st_other` that marks a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;
/// The record format that has a length and a body. The others hold their value in the header.
const FORMAT_SIZED: u8 = 4;
/// A parameter, and the form used once a kernel's parameters pass 4 KiB.
const ATTRIBUTE_PARAM: u8 = 0x17;
const ATTRIBUTE_LARGE_PARAM: u8 = 0x45;

pub fn parse(bytes: &[u8]) -> Result<Image<'_>, String> {
    parse_elf(bytes).map_err(|problem| problem.to_string())
}

fn parse_elf(bytes: &[u8]) -> ParseResult<Image<'_>> {
    let header = Header::parse(bytes)?;
    header.endian()?;
    let machine = header.e_machine(Le);
    if machine != elf::EM_CUDA {
        return Err(format!("it is an ELF file for machine {}, not for CUDA", machine.0).into());
    }
    if header.e_type(Le) != elf::ET_EXEC {
        return Err("it is relocatable code, which must be linked first".into());
    }
    let sections = header.sections(Le, bytes)?;
    let symbols = sections.symbols(Le, bytes, elf::SHT_SYMTAB)?;
    if symbols.is_empty() {
        return Err("it has no symbol table".into());
    }
    let (code, rest) = bytes.split_at(find_file_end(header, &sections, bytes)?);
    check_references(&sections, &symbols, bytes)?;

    // Indexed once, since an image may hold thousands of kernels.
    let mut descriptions = std::collections::HashMap::new();
    for section in sections.iter() {
        let name = sections.section_name(Le, section)?;
        if section.sh_type(Le).0 == SHT_CUDA_INFO {
            let params = parse_params(section.data(Le, bytes)?)?;
            descriptions.extend(name.strip_prefix(b".nv.info.").map(|kernel| (kernel, params)));
        }
    }
    let mut kernels = Vec::new();
    for symbol in symbols.iter() {
        let name = symbols.symbol_name(Le, symbol)?;
        let is_kernel = symbol.st_type() == elf::STT_FUNC
            && symbol.st_other().0 & STO_CUDA_ENTRY != 0
            && !symbol.is_undefined(Le);
        if is_kernel {
            let params = descriptions.remove(name);
            let name = str::from_utf8(name)?;
            let params = params.ok_or_else(|| format!("the kernel {name:?} has no description"))?;
            kernels.push(Signature::new(name, params));
        }
    }

    // Version 8 of the ABI moved the architecture up a byte.
    let shift = if header.e_ident().abi_version >= 8 { 8 } else { 0 };
    let architecture = format!("sm_{}", (header.e_flags(Le).0 >> shift) & 0xff);
    let writable_variables = corral_dialect::symbols::list_writable(code);
    let mut image = Image { code, architecture, kernels, writable_variables };
    kinds::apply(rest, &mut image)?;
    Ok(image)
}

/// Returns the length of the ELF file, after checking that all its parts lie within `bytes`.
fn find_file_end(
    header: &Header,
    sections: &SectionTable<'_, Header>,
    bytes: &[u8],
) -> ParseResult<usize> {
    let segments = header.program_headers(Le, bytes)?;
    let tables = [
        (header.e_phoff(Le), size_of_val(segments) as u64),
        (header.e_phoff(Le), u64::from(header.e_phnum(Le)) * u64::from(header.e_phentsize(Le))),
        (header.e_shoff(Le), size_of_val(header.section_headers(Le, bytes)?) as u64),
        (0, size_of::<Header>() as u64),
    ];
    // NVIDIA's own kinds of empty section (shared, local and global memory) are named by type.
    let stored = sections.iter().filter(|section| !is_reserved_space(section.sh_type(Le).0));
    let parts = tables
        .into_iter()
        .chain(segments.iter().map(|segment| segment.file_range(Le)))
        .chain(stored.filter_map(|section| section.file_range(Le)));
    let mut end = 0;
    for (offset, size) in parts {
        end = end.max(offset.saturating_add(size));
        if end > bytes.len() as u64 {
            return Err(format!("it is truncated: {size} bytes are expected at {offset}").into());
        }
    }
    Ok(end as usize)
}

/// Whether a section of this type only sets memory aside, as `SHT_NOBITS` does.
fn is_reserved_space(section_type: u32) -> bool {
    matches!(section_type.wrapping_sub(SHT_CUDA_INFO), 0x07 | 0x09 | 0x0a | 0x15)
}

/// Checks that links, symbols and relocations refer to existing sections, symbols and offsets.
fn check_references(
    sections: &SectionTable<'_, Header>,
    symbols: &SymbolTable<'_, Header>,
    bytes: &[u8],
) -> ParseResult<()> {
    for (index, symbol) in symbols.enumerate() {
        if let Some(section) = symbols.symbol_section(Le, symbol, index)? {
            sections.section(section)?;
        }
    }
    for (SectionIndex(index), section) in sections.enumerate() {
        let describe_dangling =
            |target| format!("section {index} refers to {target} that does not exist");
        if section.sh_link(Le) as usize >= sections.len()
            || (section.has_info_link(Le) && section.sh_info(Le) as usize >= sections.len())
        {
            return Err(describe_dangling("a section").into());
        }
        let without_addend = section.rel(Le, bytes)?.map_or(&[][..], |(list, _)| list);
        let with_addend = section.rela(Le, bytes)?.map_or(&[][..], |(list, _)| list);
        let without_addend =
            without_addend.iter().map(|relocation| (relocation.r_offset(Le), relocation.r_sym(Le)));
        let with_addend = with_addend
            .iter()
            .map(|relocation| (relocation.r_offset(Le), relocation.r_sym(Le, false)));
        for (offset, symbol) in without_addend.chain(with_addend) {
            if symbol as usize >= symbols.len() {
                return Err(describe_dangling("a symbol").into());
            }
            if offset >= sections.section(section.info_link(Le))?.sh_size(Le) {
                return Err(describe_dangling("an offset").into());
            }
        }
    }
    Ok(())
}

/// Walks a section's records, and returns those that describe parameters.
fn parse_params(mut records: &[u8]) -> ParseResult<Vec<Param>> {
    const TRUNCATED: &str = "a kernel's description is truncated";
    let mut params = Vec::new();
    while !records.is_empty() {
        let (&[format, attribute, low, high], rest) =
            records.split_first_chunk().ok_or(TRUNCATED)?;
        let len = if format == FORMAT_SIZED { u16::from_le_bytes([low, high]) } else { 0 };
        let (body, rest) = rest.split_at_checked(len.into()).ok_or(TRUNCATED)?;
        records = rest;
        if matches!(attribute, ATTRIBUTE_PARAM | ATTRIBUTE_LARGE_PARAM) {
            let body: &[u8; 12] = body.first_chunk().ok_or(TRUNCATED)?;
            let field =
                |offset: usize| usize::from(u16::from_le_bytes([body[offset], body[offset + 1]]));
            let size = if attribute == ATTRIBUTE_PARAM { field(10) >> 2 } else { field(8) };
            // A cubin records only sizes, so an 8-byte parameter may or may not be a pointer.
            let kind = if size == 8 { ParamKind::Unknown } else { ParamKind::Value };
            params.push((field(4), Param::new(field(6), size, kind)));
        }
    }
    params.sort_by_key(|&(ordinal, _)| ordinal);
    if params.iter().enumerate().any(|(index, &(ordinal, _))| index != ordinal) {
        return Err("a kernel's parameters are not numbered in sequence".into());
    }
    Ok(params.into_iter().map(|(_, param)| param).collect())
}
