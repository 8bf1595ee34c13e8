//! Compares the checked-in bindings with an installation's headers and libraries.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use wildmatch::WildMatch;

use crate::abi::Abi;
use crate::installation::Installation;
use crate::library::{self, Library};
use crate::render;

/// Prints each mismatch, and returns their number.
pub fn check_installation(installation: &Installation) -> Result<usize> {
    let release = installation.name();
    let is_source = installation.release == installation.platform.source_release();
    let mut known = KnownDifferences::parse(&library::read("differences.txt")?, &release);
    let mut problems = Vec::new();
    for library in installation.libraries() {
        let path = library.output();
        let bindings = std::fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let headers = render::render_module(library, &installation.parse(library)?)?;
        if is_source && library.is_source() && bindings != headers {
            problems.push(format!("{} is out of date; run `cargo xtask bindgen`", path.display()));
        }
        let bindings = Abi::parse(&bindings)?;
        let exports = installation.exports(library)?.unwrap_or_else(|| {
            println!("{release} has no {}, so its exports are not checked", library.file_stem);
            bindings.functions.iter().cloned().collect()
        });
        let all_differences = find_differences(&bindings, &Abi::parse(&headers)?, &exports);
        let (listed, new): (Vec<_>, Vec<_>) =
            all_differences.into_iter().partition(|d| known.covers(&d.name));
        print_summary(&release, library, &bindings, listed.len(), new.len());
        problems.extend(new.into_iter().map(|d| format!("{}: {}", d.name, d.detail)));
    }
    let stale = known
        .unused()
        .map(|name| format!("{name} no longer differs; drop it from differences.txt"));
    problems.extend(stale);
    for problem in &problems {
        println!("  {release}: {problem}");
    }
    Ok(problems.len())
}

fn print_summary(release: &str, library: &Library, bindings: &Abi, known: usize, new: usize) {
    let functions = bindings.functions.len();
    let others = bindings.declarations.len() - functions;
    println!(
        "{release} {}: {functions} functions and {others} other declarations; \
         {known} known differences, {new} new",
        library.file_stem
    );
}

#[derive(Debug)]
struct Difference {
    name: String,
    detail: String,
}

/// The declarations of `bindings` that an installation lacks or declares differently.
fn find_differences(bindings: &Abi, headers: &Abi, exports: &BTreeSet<String>) -> Vec<Difference> {
    let differences = bindings.declarations.iter().filter_map(|(name, description)| {
        let detail = match headers.declarations.get(name) {
            None => "not in the headers".to_owned(),
            Some(other) if other != description => {
                format!("bound as `{description}`, declared as `{other}`")
            }
            Some(_) if bindings.functions.contains(name) && !exports.contains(name) => {
                "not exported by the library".to_owned()
            }
            Some(_) => return None,
        };
        // Listing a name as absent must not also excuse a change to it.
        let mark = if detail.starts_with("not ") { '-' } else { '~' };
        Some(Difference { name: format!("{mark}{name}"), detail })
    });
    differences.collect()
}

/// The entries of differences.txt for one release, and whether each has matched a difference.
#[derive(Debug)]
struct KnownDifferences(Vec<(String, bool)>);

impl KnownDifferences {
    fn parse(text: &str, release: &str) -> Self {
        let heading = format!("[{release}]");
        let section = library::entries(text).skip_while(|line| *line != heading).skip(1);
        let names = section.take_while(|line| !line.starts_with('['));
        Self(names.map(|name| (name.to_owned(), false)).collect())
    }

    fn covers(&mut self, name: &str) -> bool {
        let entry = self.0.iter_mut().find(|(entry, _)| WildMatch::new(entry).matches(name));
        entry.map(|(_, is_used)| *is_used = true).is_some()
    }

    fn unused(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, is_used)| !is_used).map(|(entry, _)| entry.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = r#"
        pub const LIMIT: u32 = 64;
        impl status { pub const Busy: status = status(3); }
        pub struct pair { pub a: u8, pub b: u32 }
        const _: () = {
            ["Size of pair"][::core::mem::size_of::<pair>() - 8usize];
            ["Offset of field: pair::b"][::core::mem::offset_of!(pair, b) - 4usize];
        };
        pub struct Functions { pub poke: Option<unsafe extern "C" fn(at: *mut pair, n: u32)> }
    "#;

    fn names(from: &str, to: &str, exports: &[&str]) -> Vec<String> {
        let headers = Abi::parse(&MODULE.replace(from, to)).unwrap();
        let exports = exports.iter().map(|&name| name.to_owned()).collect();
        let all_differences = find_differences(&Abi::parse(MODULE).unwrap(), &headers, &exports);
        all_differences.into_iter().map(|difference| difference.name).collect()
    }

    #[test]
    fn each_kind_of_change_is_found() {
        for (from, to, name) in [
            ("= 64", "= 32", "~LIMIT"),
            ("status(3)", "status(4)", "~status::Busy"),
            ("Busy", "Idle", "-status::Busy"),
            ("8usize", "12usize", "~pair"),
            ("4usize", "1usize", "~pair::b"),
            ("a: u8", "a: i8", "~pair::a"),
            ("n: u32", "n: u64", "~poke"),
            ("poke", "peek", "-poke"),
        ] {
            assert_eq!(names(from, to, &["poke"]), [name]);
        }
    }

    #[test]
    fn a_declared_function_must_also_be_exported() {
        assert_eq!(names("", "", &[]), ["-poke"]);
    }

    #[test]
    fn argument_names_constness_and_line_breaks_do_not_matter() {
        assert!(names("*mut", "*const", &["poke"]).is_empty());
        assert!(names("n: u32)>", "count: u32,\n),\n>", &["poke"]).is_empty());
    }

    #[test]
    fn a_known_difference_excuses_only_its_own_release_and_kind() {
        let mut known =
            KnownDifferences::parse("[6.4]\n# why\n-a\n-t::*\n-stale\n[7.0]\n-b\n", "6.4");
        assert!(known.covers("-a") && known.covers("-t::x"));
        assert!(!known.covers("~a") && !known.covers("-b"));
        assert_eq!(known.unused().collect::<Vec<_>>(), ["-stale"]);
    }
}
