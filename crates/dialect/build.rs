//! Embeds the headers, and takes a digest of all that decides a translation.

#[path = "src/amd.rs"]
#[allow(dead_code, reason = "the kernels need only some columns of the table")]
mod amd;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut digest = DefaultHasher::new();
    for directory in ["include", "src"] {
        println!("cargo::rerun-if-changed={directory}");
        for path in files(directory.as_ref())? {
            fs::read(path)?.hash(&mut digest);
        }
    }
    println!("cargo::rustc-env=FINGERPRINT={:016x}", digest.finish());

    let mut table = String::new();
    for path in files("include/corral".as_ref())? {
        let name = path.to_string_lossy().replace('\\', "/").replacen("include/", "", 1);
        _ = write!(table, "({name:?}, {:?}),", fs::read_to_string(&path)?);
    }
    let tiles = shielded(&fs::read_to_string("include/tile.h")?);
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let gpu_header = generate_gpu_header();
    _ = write!(table, "(\"corral/gpu.h\", {gpu_header:?}),");
    // <corral.h> also compiles with none of the other headers, so it holds its own copy.
    let public_header = fs::read_to_string("include/corral.h")?;
    fs::write(out.join("corral.h"), format!("{gpu_header}#line 1\n{public_header}{tiles}"))?;
    fs::write(out.join("headers.rs"), format!("&[{table}(\"corral.h\", CORRAL_H)]"))
}

/// Defines a macro for each property that the target processor has in the table of AMD GPUs.
fn generate_gpu_header() -> String {
    let mut header = "#ifndef __CORRAL_GPU_H\n#define __CORRAL_GPU_H\n#if 0\n".to_owned();
    for (processors, _, gpu) in amd::PROCESSORS {
        let is_defined = |name: &&str| format!("defined(__{}__)", name.replace('-', "_"));
        let conditions: Vec<_> = processors.iter().map(is_defined).collect();
        _ = writeln!(header, "#elif {}", conditions.join(" || "));
        let properties = [
            (format!("WAVE_{}", gpu.wave_width), true),
            (format!("MATRIX_{:?}", gpu.matrix_cores), true),
            (format!("FP8_{:?}", gpu.fp8), true),
            (format!("DOT4_{:?}", gpu.dot4), true),
            ("CONVERTS_BF16".to_owned(), gpu.converts_bf16),
            ("PACKED_ATOMIC_ADD".to_owned(), gpu.has_packed_atomic_add),
            ("REMOTE_ATOMICS".to_owned(), gpu.has_remote_atomics),
            ("SHORT_CYCLE_COUNTER".to_owned(), gpu.has_short_cycle_counter),
        ];
        for (name, _) in properties.iter().filter(|(_, is_present)| *is_present) {
            _ = writeln!(header, "#define __CORRAL_GPU_{} 1", name.to_uppercase());
        }
    }
    header + "#endif\n#endif\n"
}

fn files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}

/// Keeps a kernel file's macros, such as `A` or `size`, from replacing the words of `header`.
fn shielded(header: &str) -> String {
    let code = header.lines().filter_map(|line| line.split("//").next());
    let code = code.flat_map(|line| line.split('"').step_by(2));
    let words = code.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let words: BTreeSet<_> = words
        .filter(|word| word.starts_with(char::is_alphabetic))
        .filter(|word| *word != "defined" && !word.starts_with("CORRAL_"))
        .collect();
    let (mut before, mut after) = (String::new(), String::new());
    for word in words {
        _ = writeln!(before, "#ifdef {word}\n#pragma push_macro(\"{word}\")\n#undef {word}");
        _ = writeln!(before, "#define CORRAL_HID_{word}\n#endif");
        _ = writeln!(after, "#ifdef CORRAL_HID_{word}\n#pragma pop_macro(\"{word}\")\n#endif");
    }
    format!("#ifndef __CORRAL_NO_TILES\n{before}#line 1 \"corral/tile.h\"\n{header}{after}#endif\n")
}
