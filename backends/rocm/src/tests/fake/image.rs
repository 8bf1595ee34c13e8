//! Small code objects, written field by field. They hold no instructions.

use rmpv::Value;

pub(crate) fn map<const N: usize>(pairs: [(&str, Value); N]) -> Value {
    Value::Map(pairs.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// `target` with the oldest spelling of the triple, unless it has a triple already.
fn isa(target: &str) -> String {
    if target.starts_with("gfx") { format!("amdgcn-amd-amdhsa--{target}") } else { target.into() }
}

/// The metadata of `axpy(float a, const float* x, float* y)`, with `changes` to the kernel's entry.
pub(crate) fn metadata(target: &str, changes: &[(&str, Value)]) -> Value {
    let arguments = [
        (0, 4, "by_value"),
        (8, 8, "global_buffer"),
        (16, 8, "global_buffer"),
        (24, 4, "hidden_x"),
    ];
    let arguments = arguments.map(|(offset, size, kind)| {
        map([(".offset", offset.into()), (".size", size.into()), (".value_kind", kind.into())])
    });
    let defaults = [
        (".name", "axpy".into()),
        (".symbol", "axpy.kd".into()),
        (".args", Value::Array(arguments.into())),
        (".kernarg_segment_size", 28.into()),
        (".max_flat_workgroup_size", 512.into()),
        (".group_segment_fixed_size", 128.into()),
        (".vgpr_count", 8.into()),
        (".sgpr_count", 29.into()),
        (".wavefront_size", 64.into()),
    ];
    let kept = defaults.iter().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    let kernel = kept.chain(changes).map(|(key, value)| ((*key).into(), value.clone()));
    map([
        ("amdhsa.target", isa(target).into()),
        ("amdhsa.kernels", Value::Array(vec![Value::Map(kernel.collect())])),
    ])
}

pub(crate) fn axpy(target: &str) -> Vec<u8> {
    elf(&metadata(target, &[]))
}

/// A kernel that takes some pointers, and then some 32-bit numbers.
pub(crate) fn kernel(name: &str, pointers: usize, numbers: usize) -> Vec<u8> {
    let argument = |offset: usize, size: usize, kind: &str| {
        map([(".offset", offset.into()), (".size", size.into()), (".value_kind", kind.into())])
    };
    let first = (0..pointers).map(|index| argument(8 * index, 8, "global_buffer"));
    let rest = (0..numbers).map(|index| argument(8 * pointers + 4 * index, 4, "by_value"));
    let symbol = format!("{name}.kd");
    let changes = [
        (".name", name.into()),
        (".symbol", symbol.as_str().into()),
        (".args", Value::Array(first.chain(rest).collect())),
        (".kernarg_segment_size", (8 * pointers + 4 * numbers).into()),
    ];
    elf_with_symbol(&metadata("gfx942", &changes), &symbol)
}

/// An ELF file with one segment, the note, and the symbol `axpy.kd`.
pub(crate) fn elf(metadata: &Value) -> Vec<u8> {
    elf_with_symbol(metadata, "axpy.kd")
}

fn elf_with_symbol(metadata: &Value, symbol: &str) -> Vec<u8> {
    let mut document = Vec::new();
    rmpv::encode::write_value(&mut document, metadata).unwrap();
    let mut note = encode_fields(&[(7, 4), (document.len(), 4), (32, 4)]);
    note.extend(b"AMDGPU\0\0".iter().chain(&document));
    note.resize(note.len().next_multiple_of(4), 0);
    let names = format!("\0{symbol}\0").into_bytes();
    let symbols =
        [vec![0; 24], encode_fields(&[(1, 4), (0x11, 2), (1, 2), (0, 8), (64, 8)])].concat();

    let mut body = Vec::new();
    let mut sections = vec![0; 64];
    let start = 64 + 56;
    // The contents, type, linked section and entry size.
    for (data, kind, link, entry) in [(note, 7, 0, 0), (names, 3, 0, 0), (symbols, 11, 2, 24)] {
        sections.extend(encode_fields(&[
            (0, 4),
            (kind, 4),
            (0, 8),
            (0, 8),
            (start + body.len(), 8),
        ]));
        sections.extend(encode_fields(&[(data.len(), 8), (link, 4), (0, 4), (4, 8), (entry, 8)]));
        body.extend(data);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let end = start + body.len();
    let identity = b"\x7fELF\x02\x01\x01\x40\x03\0\0\0\0\0\0\0".to_vec();
    let header = encode_fields(&[(3, 2), (224, 2), (1, 4), (0, 8), (64, 8), (end, 8), (0, 4)]);
    let counts = encode_fields(&[(64, 2), (56, 2), (1, 2), (64, 2), (4, 2), (2, 2)]);
    let segment =
        encode_fields(&[(1, 4), (4, 4), (0, 8), (0, 8), (0, 8), (end, 8), (end, 8), (4096, 8)]);
    [identity, header, counts, segment, body, sections].concat()
}

/// An offload bundle with the host's empty entry and one for each target.
pub(crate) fn bundle(targets: &[&str]) -> Vec<u8> {
    let gpus = targets.iter().map(|target| (format!("hipv4-{}", isa(target)), axpy(target)));
    let mut table = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
    table.extend(encode_fields(&[(targets.len() + 1, 8)]));
    // An odd offset, since nothing says that an entry is aligned.
    let start = 401;
    let mut codes = Vec::new();
    for (id, code) in [("host-x86_64-unknown-linux-gnu-".into(), vec![])].into_iter().chain(gpus) {
        table.extend(encode_fields(&[(start + codes.len(), 8), (code.len(), 8), (id.len(), 8)]));
        table.extend(id.bytes());
        codes.extend(code);
    }
    table.resize(start, 0);
    [table, codes].concat()
}

/// Little-endian values with their widths.
fn encode_fields(values: &[(usize, usize)]) -> Vec<u8> {
    values.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}
