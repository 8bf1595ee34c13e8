//! A preprocessed file, with its declarations indexed by name.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use crate::headers;
use crate::lexer::{Token, TokenKind, is_one_of};
use crate::preprocess::Preprocessed;
use crate::syntax::code::Code;
use crate::syntax::declarations::{self, Declaration, DeclarationKind, Space};

/// The start of the name of a function that asks for a template's instance.
pub(crate) const INSTANCE: &str = "__corral_instance_";

/// What the calls of the vendors' host APIs start with, before a capital.
const HOST_APIS: [&str; 8] = ["cuda", "cublas", "cudnn", "cufft", "nccl", "nvtx", "hip", "hipblas"];

const HOST_CLASSES: &str = "string string_view vector map unordered_map set ostream istream FILE";
const HOST_NAMESPACES: &str = "at c10 torch thrust";

#[derive(Debug)]
pub(crate) struct File {
    /// Its tokens have moved to `code`.
    pub source: Preprocessed,
    pub code: Code,
    pub declarations: Vec<Declaration>,
    by_name: HashMap<Rc<str>, Vec<usize>>,
    /// Whether it was written for nvcc or hipcc, and not for a run-time compiler.
    pub has_host_code: bool,
}

impl File {
    pub fn new(mut source: Preprocessed) -> Self {
        let code = Code::new(respell_attributes(std::mem::take(&mut source.tokens)));
        let mut declarations = declarations::split_declarations(&code);
        let mut by_name = HashMap::<_, Vec<_>>::new();
        let mut has_host_code =
            source.iter_skipped_includes().any(|include| headers::is_for_host(&include.name));
        for (index, declaration) in declarations.iter_mut().enumerate() {
            // If its name is uncertain, it is found by every word that might be it.
            let head = declaration.get_head();
            let is_uncertain = !code.contains_any(head.clone(), "operator =")
                && code.contains_any(head.clone(), "< > >>");
            let words =
                head.filter(|&position| is_uncertain && code.has_kind(position, TokenKind::Word));
            for name in declaration.names.iter().copied().chain(words) {
                by_name.entry(code.tokens[name].text.clone()).or_default().push(index);
            }
            if declaration.kind == DeclarationKind::Function
                && declaration.space == Space::Unmarked
                && has_host_statement(&code, declaration)
            {
                declaration.space = Space::Host;
            }
            has_host_code |= declaration.space == Space::Host;
        }
        let mut file = Self { source, code, declarations, by_name, has_host_code };
        file.inherit_spaces();
        file
    }

    /// An explicit instantiation need not repeat `__global__`, nor a member's definition `__device__`.
    fn inherit_spaces(&mut self) {
        for index in 0..self.declarations.len() {
            let declaration = &self.declarations[index];
            let (DeclarationKind::Function, Space::Unmarked) =
                (declaration.kind, declaration.space)
            else {
                continue;
            };
            let inherited = match declaration.names.first() {
                Some(_) if self.is_instantiation(declaration) => Space::Kernel,
                Some(&name) if self.code.get_previous_text(name) == "::" => Space::Device,
                _ => continue,
            };
            if self
                .find_by_name(self.get_name(index))
                .iter()
                .any(|&other| self.declarations[other].space == inherited)
            {
                self.declarations[index].space = inherited;
            }
        }
    }

    pub fn is_instantiation(&self, declaration: &Declaration) -> bool {
        self.code.get_text(declaration.specifiers) == "template"
    }

    /// Whether it is an explicit or partial specialization.
    pub fn is_specialization(&self, index: usize) -> bool {
        let declaration = &self.declarations[index];
        declaration.template.as_ref().is_some_and(|params| {
            params.is_empty()
                || declaration
                    .names
                    .first()
                    .is_some_and(|&name| self.code.get_text(name + 1) == "<")
        })
    }

    pub fn is_constexpr(&self, index: usize) -> bool {
        self.code.contains_any(self.declarations[index].get_head(), "constexpr consteval")
    }

    /// Whether it is a function that nvcc and hipcc compile only for the host.
    pub fn is_host_function(&self, index: usize) -> bool {
        let declaration = &self.declarations[index];
        let is_unmarked = declaration.space == Space::Unmarked && self.has_host_code;
        let has_device_overload = || {
            let overloads = self.find_by_name(self.get_name(index));
            overloads.iter().any(|&other| self.declarations[other].space == Space::Device)
        };
        declaration.kind == DeclarationKind::Function
            && (declaration.space == Space::Host || is_unmarked)
            && (!self.is_constexpr(index)
                || declaration.space == Space::Host && has_device_overload())
            && !self.is_deduction_guide(index)
    }

    /// Whether its signature names a class of the host's libraries, which no device code can match.
    pub fn takes_host_class(&self, index: usize) -> bool {
        let code = &self.code;
        self.declarations[index].get_signature().any(|position| {
            let is_standard = code.get_text(position.wrapping_sub(2)) == "std"
                || self.find_by_name(code.get_text(position)).is_empty();
            is_standard && is_one_of(code.get_text(position), HOST_CLASSES)
                || code.get_text(position + 1) == "::"
                    && is_one_of(code.get_text(position), HOST_NAMESPACES)
        })
    }

    /// Whether it is a template, also by a parameter of type `auto`.
    pub fn is_generic(&self, index: usize) -> bool {
        let declaration = &self.declarations[index];
        declaration.is_template()
            || declaration
                .params
                .is_some_and(|open| self.code.contains_any(self.code.get_contents(open), "auto"))
    }

    /// `Name(...) -> Name<...>;`
    pub fn is_deduction_guide(&self, index: usize) -> bool {
        let declaration = &self.declarations[index];
        declaration.body.is_none()
            && declaration.params.is_some_and(|open| {
                let arrow = self.code.skip_token(open);
                self.code.get_text(arrow) == "->"
                    && self.code.get_text(arrow + 1) == self.get_name(index)
            })
    }

    /// The declarations that give this name, in any scope.
    pub fn find_by_name(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// A declaration's first name.
    pub fn get_name(&self, index: usize) -> &str {
        self.declarations[index].names.first().map_or("", |&name| self.code.get_text(name))
    }

    /// The class that a declaration is a member of.
    pub fn get_class(&self, index: usize) -> Option<usize> {
        self.declarations[index]
            .parent
            .filter(|&parent| self.declarations[parent].kind == DeclarationKind::Class)
    }

    /// The scopes and classes around a declaration, from the innermost.
    pub fn iter_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.declarations[index].parent, |&inner| {
            self.declarations[inner].parent
        })
    }

    /// The namespaces around a declaration, from the outermost. An anonymous one is empty.
    pub fn get_namespaces(&self, index: usize) -> Vec<&str> {
        let mut path = Vec::new();
        for head in self.iter_ancestors(index).map(|scope| self.declarations[scope].get_head()) {
            if let Some(keyword) = self.code.find_any(head.clone(), "namespace") {
                let names: Vec<_> = self.code.iter_words(keyword + 1..head.end).collect();
                path.splice(..0, if names.is_empty() { vec![""] } else { names });
            }
        }
        path
    }

    pub fn has_c_linkage(&self, index: usize) -> bool {
        let starts = self
            .iter_ancestors(index)
            .chain([index])
            .map(|index| self.declarations[index].range.start);
        starts.into_iter().any(|start| self.code.join_tokens(start..start + 2) == "extern \"C\"")
    }

    pub fn iter_kernels(&self) -> impl Iterator<Item = usize> {
        let is_kernel = |&index: &usize| self.declarations[index].space == Space::Kernel;
        (0..self.declarations.len()).filter(is_kernel)
    }

    /// `file:line` of a token.
    pub fn format_location(&self, position: usize) -> String {
        self.source.format_location(self.code.tokens[position].location)
    }

    pub fn mentions(&self, range: Range<usize>, patterns: &str) -> bool {
        self.code.iter_words(range).any(|word| headers::matches_any(word, patterns))
    }
}

/// Replaces `__attribute__((shared))` and the like with the keywords that the vendors define as them.
fn respell_attributes(mut tokens: Vec<Token>) -> Vec<Token> {
    const LENGTH: usize = 6;
    let mut kept_count = 0;
    let mut position = 0;
    while position < tokens.len() {
        let keyword = match &tokens[position..] {
            [attribute, _, open, name, close, _, ..]
                if attribute.is("__attribute__") && open.is("(") && close.is(")") =>
            {
                is_one_of(&name.text, "global device host shared constant")
                    .then(|| format!("__{}__", name.text))
            }
            _ => None,
        };
        tokens.swap(kept_count, position);
        position += if keyword.is_some() { LENGTH } else { 1 };
        if let Some(keyword) = keyword {
            tokens[kept_count].text = keyword.into();
        }
        kept_count += 1;
    }
    tokens.truncate(kept_count);
    tokens
}

/// Whether a function does what only the host can.
fn has_host_statement(code: &Code, function: &Declaration) -> bool {
    let calls_api = |position: usize| {
        let suffixes =
            HOST_APIS.iter().filter_map(|prefix| code.get_text(position).strip_prefix(prefix));
        // hipCadd and its kin are complex arithmetic.
        let is_api = |rest: &str| {
            rest.starts_with(char::is_uppercase)
                && !headers::matches_any(rest, "Ca* Cc* Cd* Cf* Ci* Cm* Cr* Cs* Conj*")
        };
        code.get_text(position + 1) == "(" && suffixes.into_iter().any(is_api)
    };
    function
        .names
        .iter()
        .any(|&name| code.get_text(name) == "main" || code.get_text(name).starts_with(INSTANCE))
        || function.range.clone().any(|position| {
            calls_api(position)
                || code.find_launch_arguments(position).is_some()
                || code.get_previous_text(position) == "::"
                    && is_one_of(code.get_text(position), "cout cerr")
        })
}
