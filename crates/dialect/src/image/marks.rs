//! Finds what `__corral::mark<N>()` left in compiled code.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

/// The mark of a barrier across the grid.
pub(crate) const GRID_BARRIER: u32 = 0;

/// The mark of a host function that was cut down to its launches. Numbers between the two are refusals.
pub(crate) const HOST_FUNCTION: u32 = 0xff_ffff;

/// The marks in an image: a function's symbol, and a number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(pub Vec<(String, u32)>);

impl Marks {
    /// A mark is two `s_mov_b32` with literals, as `include/corral/amd.h` writes them.
    pub fn in_code_object(image: &[u8]) -> Self {
        const FIRST: u32 = 0x636f_7272;
        const SECOND: u32 = 0x6d00_0000;
        let Ok(file) = object::File::parse(image) else { return Self::default() };
        let mut marks = Vec::new();
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let section =
                symbol.section_index().and_then(|index| file.section_by_index(index).ok());
            let bytes = section
                .and_then(|section| section.data_range(symbol.address(), symbol.size()).ok()?);
            for words in bytes.unwrap_or_default().as_chunks().0.windows(4) {
                let [before, first, again, second] =
                    [0, 1, 2, 3].map(|position| u32::from_le_bytes(words[position]));
                if first == FIRST && before == again && second >> 24 == SECOND >> 24 {
                    marks.push((symbol.name().unwrap_or_default().into(), second - SECOND));
                }
            }
        }
        Self(marks)
    }

    /// A mark is a comment, as `include/corral/nvidia.h` writes it.
    pub fn in_ptx(ptx: &str) -> Self {
        let mut marks = Vec::new();
        let mut kernel = "";
        for line in ptx.lines() {
            if let Some((_, rest)) = line.split_once(".entry ") {
                kernel = rest.split('(').next().unwrap_or_default();
            } else if line.contains(".func ") {
                kernel = "";
            } else if let Some(number) = line.trim().strip_prefix("// corral mark ") {
                marks.extend(number.parse().map(|number| (kernel.into(), number)));
            }
        }
        Self(marks)
    }
}
