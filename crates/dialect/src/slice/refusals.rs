//! Finds the device code that a platform can't run.
//!
//! Such code is replaced with a call of `__corral::refuse<N>()`. A kernel is refused if that call is
//! still in it after the compiler has dropped dead branches and picked overloads. A declaration whose
//! very type is unavailable is removed, and whatever names it is unavailable too.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::assembly::Assembly;
use crate::Platform;
use crate::emit::Output;
use crate::headers::{self, matches_any};
use crate::lexer::{TokenKind, is_one_of, unquote};
use crate::syntax::declarations::{DeclarationKind, Space};
use crate::syntax::file::File;

const TEXTURES: &str = "tex1D* tex2D* tex3D* texCubemap* surf1D* surf2D* surf3D* surfCubemap*";
const LIBRARIES: &str = "thrust cutlass cute rocwmma rocprim ck ck_tile nvshmem";
/// What of `cuda::` the dialect has.
const LIBCUDACXX: &str = "std maximum minimum ceil_div round_up round_down ilog2 ceil_ilog2 \
    is_power_of_two next_power_of_two prev_power_of_two bitmask bitfield_* bit_reverse \
    atomic_thread_fence atomic atomic_ref thread_scope* memory_order*";
const CLUSTERS: &str = "this_cluster cluster_group __cluster_dims__ CUtensorMap";
const NVIDIA_ONLY: &str = "__cvta_generic_to_grid_constant __cvta_grid_constant_to_generic \
    __isConstant __isGridConstant __nvvm_* __hmma_* __imma_*";
const AMD_ASSEMBLY: &str = "v_* s_* ds_* buffer_* global_* flat_* scratch_* .amd*";

#[derive(Debug)]
pub(crate) struct Refusal {
    /// The function that holds it.
    pub function: usize,
    pub reason: String,
}

#[derive(Debug, Default)]
pub(crate) struct Refusals {
    /// Mark number N stands for the Nth, counted from 1.
    pub marked: Vec<Refusal>,
    /// The declarations that device code can't have, and why.
    pub removed: BTreeMap<usize, String>,
    /// The headers that lowered PTX needs.
    pub headers: BTreeSet<&'static str>,
}

impl Refusals {
    /// Returns the new mark's number.
    pub fn add_mark(&mut self, function: usize, reason: String) -> u32 {
        self.marked.push(Refusal { function, reason });
        self.marked.len() as u32
    }
}

struct Finder<'a> {
    file: &'a File,
    platform: &'a Platform,
    unknown_names: &'a BTreeSet<String>,
    /// The names of removed declarations, and why they were.
    removed_names: HashMap<&'a str, String>,
    assembly: Assembly,
    refusals: Refusals,
}

/// `unknown_names` holds the vendors' names that a compiler has found missing from the dialect.
pub(crate) fn find_refusals(
    file: &File,
    platform: &Platform,
    unknown_names: &BTreeSet<String>,
    output: &mut Output,
) -> Refusals {
    let assembly = match platform {
        Platform::Nvidia(_) => Assembly::default(),
        _ => Assembly::lower(&file.code),
    };
    let mut finder = Finder {
        assembly,
        file,
        platform,
        unknown_names,
        removed_names: HashMap::new(),
        refusals: Refusals::default(),
    };
    // C++ declares before it uses, so one pass in order sees all that a declaration depends on.
    for (index, declaration) in file.declarations.iter().enumerate() {
        if declaration.space == Space::Host
            || matches!(declaration.kind, DeclarationKind::Scope | DeclarationKind::Nameless)
        {
            continue;
        }
        if let Some(reason) = finder.find_first_reason(declaration.get_signature()) {
            finder.remove(index, reason);
        } else if let Some(open) =
            declaration.body.filter(|_| declaration.kind == DeclarationKind::Function)
        {
            finder.check_body(index, open, output);
        }
    }
    finder.refusals
}

impl<'a> Finder<'a> {
    fn remove(&mut self, index: usize, reason: String) {
        let file = self.file;
        let declaration = &file.declarations[index];
        self.refusals.removed.insert(index, reason.clone());
        if let Some(class) = file.get_class(index) {
            if declaration.kind != DeclarationKind::Function {
                self.remove(class, reason);
            }
            return;
        }
        // The name of a host variable or function may as well be a kernel's parameter.
        let is_type = declaration.kind == DeclarationKind::Class
            || file.code.contains_any(declaration.get_head(), "using typedef");
        let is_function = declaration.kind == DeclarationKind::Function;
        let is_constant =
            !is_function && file.code.contains_any(declaration.get_head(), "const constexpr");
        let is_removed = |other: &usize| {
            self.refusals.removed.contains_key(other) || file.get_class(*other) == Some(index)
        };
        for name in declaration.names.iter().map(|&name| file.code.get_text(name)) {
            let others = file.find_by_name(name);
            // Another type or constant of that name, in an outer scope, must not take its place.
            let is_hiding = (is_type || is_constant)
                && !file.is_specialization(index)
                && others
                    .iter()
                    .any(|other| !is_removed(other) && file.get_class(*other).is_none());
            if is_hiding
                || (is_type || declaration.space == Space::Device) && others.iter().all(is_removed)
            {
                self.removed_names.insert(name, reason.clone());
            }
        }
    }

    fn check_body(&mut self, function: usize, open: usize, output: &mut Output) {
        let code = &self.file.code;
        if let Some(reason) = self.find_first_reason(code.get_contents(open)) {
            let call = self.format_mark(function, reason);
            return output.replace(code.get_contents(open), format!("{call};"));
        }
        for position in code
            .get_contents(open)
            .filter(|&position| is_one_of(code.get_text(position), "asm __asm __asm__"))
        {
            let Some(open) =
                (position..position + 4).find(|&position| code.get_text(position) == "(")
            else {
                continue;
            };
            let literals = code
                .get_contents(open)
                .take_while(|&position| code.has_kind(position, TokenKind::Literal));
            let assembly: String =
                literals.map(|position| unquote(code.get_text(position))).collect();
            let assembly = assembly.replace("\\n", " ").replace("\\t", " ");
            let assembly = assembly.split_whitespace().collect::<Vec<_>>().join(" ");
            let is_for_amd = matches_any(&assembly, AMD_ASSEMBLY);
            let replacement = match self.platform {
                Platform::Amd(_) if is_for_amd => continue,
                Platform::Nvidia(_) if !is_for_amd => continue,
                _ if is_for_amd => {
                    let start: String = assembly.chars().take(60).collect();
                    let construct = format!("AMD's inline assembly (\"{start}\")");
                    self.format_mark(function, self.format_reason(position, &construct))
                }
                _ => match self.assembly.replace(position, output, &mut self.refusals.headers) {
                    Ok(()) => continue,
                    // It only keeps the compiler from moving code, and its constraints are AMD's.
                    Err(_)
                        if assembly.is_empty() && code.has_kind(open + 1, TokenKind::Literal) =>
                    {
                        "asm volatile(\"\" ::: \"memory\")".into()
                    }
                    Err(refusal) => {
                        let reason = self.format_reason(refusal.token, &refusal.description);
                        refusal.declarations + &self.format_mark(function, reason)
                    }
                },
            };
            output.replace(position..code.skip_token(open), replacement);
        }
    }

    fn format_mark(&mut self, function: usize, reason: String) -> String {
        format!("::__corral::refuse<{}>()", self.refusals.add_mark(function, reason))
    }

    fn format_reason(&self, position: usize, construct: &str) -> String {
        format!(
            "{}: {} can't run {construct}",
            self.file.format_location(position),
            self.platform.get_description()
        )
    }

    /// The reason against the first token of `range` that has one.
    fn find_first_reason(&self, mut range: Range<usize>) -> Option<String> {
        let code = &self.file.code;
        range.find_map(|position| {
            if code.find_launch_arguments(position).is_some() {
                return Some(format!(
                    "{}: a kernel can't launch another",
                    self.file.format_location(position)
                ));
            }
            if !code.has_kind(position, TokenKind::Word)
                || matches!(code.get_previous_text(position), "." | "->")
            {
                return None;
            }
            self.removed_names
                .get(code.get_text(position))
                .cloned()
                .or_else(|| self.find_reason(position))
        })
    }

    fn find_reason(&self, position: usize) -> Option<String> {
        let code = &self.file.code;
        let word = code.get_text(position);
        let is_qualifier =
            code.get_text(position + 1) == "::" && code.get_previous_text(position) != "::";
        let is_call = matches!(code.get_text(position + 1), "(" | "<");
        let format_missing = |construct: String| {
            format!("{}: the dialect lacks {construct}", self.file.format_location(position))
        };
        let reason = match self.platform {
            _ if self.unknown_names.contains(word) => format_missing(word.into()),
            _ if code.get_previous_text(position) == "::"
                && self.unknown_names.contains(&format!("::{word}")) =>
            {
                return Some(format_missing(
                    code.get_source_text(code.find_qualified_start(position)..position + 1),
                ));
            }
            _ if is_qualifier && is_one_of(word, LIBRARIES) => {
                format_missing(code.get_source_text(position..position + 3))
            }
            _ if is_qualifier
                && word == "cuda"
                && !matches_any(code.get_text(position + 2), LIBCUDACXX) =>
            {
                format_missing(code.get_source_text(position..position + 3))
            }
            _ if is_call
                && (matches_any(word, TEXTURES)
                    || word == "texture" && code.get_text(position + 3) == ",") =>
            {
                format_missing(format!("textures ({word})"))
            }
            _ if matches!(word.as_bytes()[0], b't' | b'c' | b'C' | b'_')
                && is_one_of(word, CLUSTERS) =>
            {
                format_missing(format!("clusters and tensor maps ({word})"))
            }
            Platform::Mock(_)
                if word == "malloc"
                    || word == "new"
                        && code.get_text(position + 1) != "("
                        && code.get_previous_text(position) != "operator" =>
            {
                self.format_reason(position, &format!("{word} in a kernel"))
            }
            _ if !word.starts_with("__") => return None,
            Platform::Amd(_) | Platform::Mock(_)
                if matches_any(word, NVIDIA_ONLY) && word != "__nvvm_get_smem_pointer" =>
            {
                self.format_reason(position, &format!("NVIDIA's intrinsic {word}"))
            }
            Platform::Nvidia(_) | Platform::Mock(_)
                if word.starts_with("__builtin_amdgcn_") && !headers::is_emulated(word) =>
            {
                self.format_reason(position, &format!("AMD's intrinsic {word}"))
            }
            _ => return None,
        };
        self.file.find_by_name(word).is_empty().then_some(reason)
    }
}
