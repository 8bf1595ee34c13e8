//! The variables in a compiled image.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

/// The state of the barrier across the grid, in `include/corral/groups.h`.
pub const BARRIER_VARIABLE: &str = "__corral_grid_barrier";

/// The prefixes of what compilers, their libraries and the dialect put in writable memory: strings,
/// tables, virtual tables and initializers. No kernel writes them, except the grid's barrier.
const INTERNAL_PREFIXES: [&str; 8] =
    ["$str", "__cudart_", "__unnamed_", "__const_$", "__hip_cuid_", "__corral_", "_ZTV", "_ZTT"];

/// Whether `symbol` is known to be no variable of the user's.
pub fn is_internal(symbol: &str) -> bool {
    INTERNAL_PREFIXES.iter().any(|prefix| symbol.starts_with(prefix))
}

/// The symbols in the writable global memory of an AMDGPU code object or a cubin, or `None` if it has
/// been stripped of them.
pub fn list_writable(image: &[u8]) -> Option<Vec<String>> {
    let file = object::File::parse(image).ok()?;
    let is_writable = |section: &object::Section<'_, '_>| {
        let prefixes = [".data", ".bss", ".nv.global"];
        section.name().is_ok_and(|name| {
            prefixes.iter().any(|prefix| name.starts_with(prefix)) && name != ".data.rel.ro"
        })
    };
    if file.symbol_table().is_none() {
        return (!file.sections().any(|section| is_writable(&section))).then(Vec::new);
    }
    let variables = file.symbols().filter(|symbol| {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
        symbol.size() > 0
            && symbol.kind() != SymbolKind::Section
            && section.is_some_and(|section| is_writable(&section))
    });
    variables.map(|symbol| symbol.name().ok().map(String::from)).collect()
}
