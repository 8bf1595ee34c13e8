//! The ELF container: everything that the driver's loader follows must lie inside the image.

use std::collections::HashMap;
use std::ops::Range;

use corral_core::Result;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, SectionIndex};

use super::make_malformed_error;

type Header = FileHeader64<LE>;

const ELFOSABI_AMDGPU_HSA: u8 = 64;
/// The ELF header's ABI version is two less than the code object's.
const ABI_VERSION_OF_V4: u8 = 2;
const NT_AMDGPU_METADATA: u32 = 32;
const DESCRIPTOR_BYTES: u64 = 64;

pub(super) struct File<'a> {
    /// The MessagePack documents. Linking several objects leaves one for each.
    pub(super) metadata: Vec<&'a [u8]>,
    /// The addresses of the loaded segments.
    segments: Vec<Range<u64>>,
    symbols: HashMap<&'a [u8], u64>,
}

/// Returns the error of [`make_malformed_error`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(make_malformed_error(format_args!($($reason)+)));
        }
    };
}

impl<'a> File<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        require!(bytes.starts_with(&elf::ELFMAG), "it is neither ELF nor an offload bundle");
        let header = Header::parse(bytes).map_err(make_malformed_error)?;
        check_header(header)?;
        let mut file = Self { metadata: Vec::new(), segments: Vec::new(), symbols: HashMap::new() };
        file.read_segments(header, bytes)?;
        let sections = header.sections(LE, bytes).map_err(make_malformed_error)?;
        for (index, _) in sections.enumerate().skip(1) {
            file.read_section(&sections, index, bytes)?;
        }
        require!(!file.metadata.is_empty(), "it has no metadata note");
        Ok(file)
    }

    fn read_segments(&mut self, header: &Header, bytes: &[u8]) -> Result<()> {
        for segment in header.program_headers(LE, bytes).map_err(make_malformed_error)? {
            let (offset, size) = segment.file_range(LE);
            require!(
                is_in_bounds(bytes, offset, size),
                "a segment lies outside its {} bytes",
                bytes.len()
            );
            if segment.p_type(LE) == elf::PT_LOAD {
                let start = segment.p_vaddr(LE);
                let length = segment.p_memsz(LE);
                let end = start.checked_add(length).filter(|_| size <= length);
                self.segments.push(
                    start..end.ok_or_else(|| {
                        make_malformed_error("a segment's file or memory size is invalid")
                    })?,
                );
            }
        }
        require!(!self.segments.is_empty(), "it has no segment to load");
        Ok(())
    }

    fn read_section(
        &mut self,
        sections: &SectionTable<'a, Header>,
        index: SectionIndex,
        bytes: &'a [u8],
    ) -> Result<()> {
        let section = sections.section(index).map_err(make_malformed_error)?;
        sections.section_name(LE, section).map_err(make_malformed_error)?;
        let (offset, size) = section.file_range(LE).unwrap_or_default();
        require!(is_in_bounds(bytes, offset, size), "section {index} lies outside the image");

        for note in section.notes(LE, bytes).map_err(make_malformed_error)?.into_iter().flatten() {
            let note = note.map_err(make_malformed_error)?;
            if note.name() == b"AMDGPU" && note.n_type(LE).0 == NT_AMDGPU_METADATA {
                self.metadata.push(note.desc());
            }
        }
        if let Some(table) =
            section.symbols(LE, bytes, sections, index).map_err(make_malformed_error)?
        {
            for (number, symbol) in table.enumerate() {
                let name = table.symbol_name(LE, symbol).map_err(make_malformed_error)?;
                if let Some(section_index) =
                    table.symbol_section(LE, symbol, number).map_err(make_malformed_error)?
                {
                    sections.section(section_index).map_err(make_malformed_error)?;
                    self.symbols.insert(name, symbol.st_value(LE));
                }
            }
        }
        // Relocations that name another section belong to debug information, which is not loaded.
        let relocations = section.rela(LE, bytes).map_err(make_malformed_error)?;
        if let Some((relocations, link)) = relocations.filter(|_| section.sh_info(LE) == 0) {
            let symbols =
                sections.symbol_table_by_index(LE, bytes, link).map_err(make_malformed_error)?;
            for relocation in relocations {
                let address = relocation.r_offset.get(LE);
                require!(
                    self.is_mapped(address, 4),
                    "a relocation at {address:#x} is in no segment"
                );
                let symbol = relocation.r_sym(LE, false) as usize;
                require!(symbol < symbols.len(), "a relocation names the missing symbol {symbol}");
            }
        }
        Ok(())
    }

    fn is_mapped(&self, address: u64, length: u64) -> bool {
        let Some(end) = address.checked_add(length) else { return false };
        self.segments.iter().any(|segment| segment.start <= address && end <= segment.end)
    }

    /// HIP aborts on a kernel that the metadata lists but the file lacks.
    pub(super) fn check_descriptor(&self, symbol: &str) -> Result<()> {
        let address = self.symbols.get(symbol.as_bytes());
        let present = address.is_some_and(|&address| self.is_mapped(address, DESCRIPTOR_BYTES));
        require!(present, "the kernel descriptor {symbol:?} is missing");
        Ok(())
    }
}

fn check_header(header: &Header) -> Result<()> {
    require!(header.is_little_endian(), "it is big-endian");
    let machine = header.e_machine(LE);
    require!(machine == elf::EM_AMDGPU, "it is for ELF machine {}, not an AMD GPU", machine.0);
    require!(header.e_ident.os_abi.0 == ELFOSABI_AMDGPU_HSA, "it is not for the HSA runtime");
    require!(header.e_type(LE) == elf::ET_DYN, "it is not linked");
    require!(header.e_ident.abi_version >= ABI_VERSION_OF_V4, "its version is below 4");
    Ok(())
}

fn is_in_bounds(bytes: &[u8], offset: u64, size: u64) -> bool {
    offset.checked_add(size).is_some_and(|end| end <= bytes.len() as u64)
}
