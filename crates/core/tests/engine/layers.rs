//! Each layer of the core imports only from those below it.

use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 5] = ["basics", "backend", "engine", "handles", "operations"];

/// The paths in `source` that leave `layer` upwards, or go through the crate's root. A file that is
/// `depth` modules below its layer may say `super` that many times.
fn find_upward_paths(source: &str, layer: usize, depth: usize) -> Vec<&str> {
    let escapes = "super::".repeat(depth + 1);
    let is_upward = |line: &&str| {
        let mut paths =
            line.match_indices("crate::").filter(|(offset, _)| !line[..*offset].ends_with('$'));
        let is_below = |path: &str| LAYERS[..=layer].iter().any(|name| path.starts_with(name));
        line.contains(&escapes)
            || paths.any(|(offset, prefix)| !is_below(&line[offset + prefix.len()..]))
    };
    source.lines().filter(|line| !line.trim_start().starts_with("//")).filter(is_upward).collect()
}

fn list_rust_files(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let all =
        entries.flat_map(|path| if path.is_dir() { list_rust_files(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn no_layer_imports_from_above() {
    for (layer, name) in LAYERS.iter().enumerate() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name);
        let files = list_rust_files(&directory);
        assert!(!files.is_empty());
        for file in files {
            let below = file.strip_prefix(&directory).unwrap().components().count();
            let depth = below - usize::from(file.ends_with("mod.rs"));
            let source = std::fs::read_to_string(&file).unwrap();
            let upward = find_upward_paths(&source, layer, depth);
            assert!(upward.is_empty(), "{} looks up: {upward:?}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_detected() {
    for line in
        ["use crate::handles::Stream;", "let x = crate::Stream::f();", "use super::super::x;"]
    {
        assert_eq!(find_upward_paths(line, 2, 1), [line]);
    }
    assert!(find_upward_paths("use crate::basics::Error;\n/// [`crate::Stream`]", 2, 1).is_empty());
}
