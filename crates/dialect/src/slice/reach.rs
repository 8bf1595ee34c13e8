//! Decides which declarations are kept.
//!
//! A declaration is removed only if it can't change what a kernel means: it is an unrequested kernel, a
//! function that only the host can call, or a type or variable whose name no kept code has. Of the
//! host's functions, those that instantiate kernel templates are cut down and kept.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::host::Slicer;
use super::refusals::Refusals;
use super::templates::Templates;
use crate::emit::{Node, Output};
use crate::names::Request;
use crate::syntax::declarations::{Declaration, DeclarationKind, Space};
use crate::syntax::file::{File, INSTANCE};

/// Functions and traits that the language uses without naming them.
const IMPLIED_NAMES: [&str; 5] = ["begin", "end", "get", "tuple_size", "tuple_element"];

/// What a declaration is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    /// A kernel reaches it by name.
    Device,
    /// It instantiates a kernel, or such code needs it.
    Host,
    /// No kernel names it, but overload resolution or a specialization may select it.
    Implicit,
}

pub(crate) struct Reach<'a, 'b> {
    file: &'a File,
    refusals: &'b Refusals,
    output: &'b mut Output,
    /// The side of the declaration whose names are being followed.
    side: Side,
    /// For each declaration.
    pub kept: Vec<Option<Side>>,
    /// What is left of the host's functions and variables.
    pub sliced: HashMap<usize, Node>,
    pub templates: Templates<'a>,
    used_names: HashSet<(&'a str, Side)>,
    /// Functions that are used without being named, such as operators, by the types that they go with.
    by_type: HashMap<&'a str, Vec<usize>>,
    queue: Vec<usize>,
}

impl<'a, 'b> Reach<'a, 'b> {
    /// Finds what the kernels reach, and the host code that instantiates them.
    pub fn new(
        file: &'a File,
        refusals: &'b Refusals,
        requests: &'a [Request],
        output: &'b mut Output,
    ) -> Self {
        let mut reach = Self {
            file,
            refusals,
            output,
            side: Side::Device,
            kept: vec![None; file.declarations.len()],
            sliced: HashMap::new(),
            templates: Templates::default(),
            used_names: HashSet::new(),
            by_type: HashMap::new(),
            queue: Vec::new(),
        };
        reach.keep_kernels(requests);
        reach.keep_launchers(requests);
        reach
    }

    fn keep_kernels(&mut self, requests: &[Request]) {
        let file = self.file;
        for (index, declaration) in file.declarations.iter().enumerate() {
            if declaration.space == Space::Kernel {
                if requests.is_empty()
                    || requests.iter().any(|request| request.selects(file, index))
                {
                    self.keep(index);
                }
            } else if file.get_name(index) == "operator" && file.get_class(index).is_none() {
                self.index_by_type(index, declaration.get_signature());
            }
        }
        IMPLIED_NAMES.into_iter().for_each(|name| self.use_name(name));
        self.follow_names();
    }

    /// Keeps all else that device code could use.
    pub fn keep_implicit(&mut self, has_requests: bool) {
        let file = self.file;
        self.side = Side::Implicit;
        for (index, declaration) in file.declarations.iter().enumerate() {
            let has_primary = || {
                let others = file.find_by_name(file.get_name(index));
                others.iter().any(|&other| !file.is_specialization(other))
            };
            let is_needed = match (declaration.kind, declaration.space) {
                (DeclarationKind::Scope, _) | (_, Space::Kernel) => false,
                _ if file.get_class(index).is_some_and(|class| self.kept[class].is_none()) => false,
                (DeclarationKind::Function, _) => !file.is_host_function(index),
                _ if declaration.names.is_empty() => true,
                // A mistake in unused device code is reported, as the vendors' compilers do.
                (_, space) if !has_requests && (space == Space::Device || !file.has_host_code) => {
                    true
                }
                _ => file.is_specialization(index) && !has_primary(),
            };
            if is_needed {
                self.keep(index);
            }
        }
        self.follow_names();
        // The host's constructors, operators and virtual functions decide a class's layout and traits.
        for member in 0..file.declarations.len() {
            let has_class = file.get_class(member).is_some_and(|class| self.kept[class].is_some());
            if has_class && self.kept[member].is_none() && self.is_special(member) {
                self.side = Side::Host;
                self.keep(member);
            }
        }
        self.follow_names();
    }

    /// Has a function kept with any of the file's types that `range` names. Returns those types.
    fn index_by_type(&mut self, function: usize, range: Range<usize>) -> Vec<&'a str> {
        let file = self.file;
        let is_type = |&index: &usize| {
            let declaration = &file.declarations[index];
            declaration.kind == DeclarationKind::Class
                || file.code.contains_any(declaration.get_head(), "enum")
        };
        let words = file.code.iter_words(range);
        let types: Vec<_> =
            words.filter(|word| file.find_by_name(word).iter().any(is_type)).collect();
        types.iter().for_each(|name| self.by_type.entry(name).or_default().push(function));
        types
    }

    fn keep_launchers(&mut self, requests: &'a [Request]) {
        let file = self.file;
        // Launches are irrelevant to a template whose requests all give its arguments.
        let needs_launches = |name: &&str| {
            requests.is_empty()
                || requests
                    .iter()
                    .any(|request| request.get_base_name() == *name && !request.has_arguments())
        };
        let templates = file.iter_kernels().filter(|&index| file.declarations[index].is_template());
        let templates = templates.filter(|&index| self.kept[index].is_some());
        self.templates.kernels =
            templates.map(|index| file.get_name(index)).filter(needs_launches).collect();
        self.templates.requested = requests.iter().map(Request::get_base_name).collect();

        let mut roots = Vec::new();
        let mut users = HashMap::<&str, Vec<usize>>::new();
        for (index, declaration) in file.declarations.iter().enumerate() {
            let is_host = matches!(declaration.space, Space::Host | Space::Unmarked)
                && matches!(declaration.kind, DeclarationKind::Function | DeclarationKind::Other)
                && self.kept[index].is_none();
            if file.get_name(index).starts_with(INSTANCE) {
                roots.push(index);
            } else if is_host && !self.templates.kernels.is_empty() {
                for word in file.code.iter_words(declaration.range.clone()) {
                    users.entry(word).or_default().push(index);
                }
            }
        }
        let mut names = Vec::from_iter(self.templates.kernels.iter().copied());
        while let Some(name) = names.pop() {
            for user in users.remove(name).unwrap_or_default() {
                let scopes: Vec<_> = [user].into_iter().chain(file.iter_ancestors(user)).collect();
                if !scopes.iter().any(|&index| file.is_generic(index)) {
                    roots.extend(scopes.into_iter().rev());
                    continue;
                }
                let classes = match file.declarations[user].names[..] {
                    [name] if file.code.get_previous_text(name) == "::" => {
                        self.index_by_type(user, file.declarations[user].specifiers..name)
                    }
                    _ => Vec::new(),
                };
                let launchers = scopes.into_iter().map(|index| file.get_name(index)).chain(classes);
                let launchers = launchers.filter(|name| !matches!(*name, "" | "operator"));
                names.extend(launchers.filter(|name| self.templates.launchers.insert(name)));
            }
        }

        self.templates.find_generic_lambda(&file.code);
        self.side = Side::Host;
        roots.into_iter().for_each(|index| self.keep(index));
        self.follow_names();
    }

    fn keep(&mut self, index: usize) {
        let declarations = &self.file.declarations;
        let declaration = &declarations[index];
        let is_removed = self.refusals.removed.contains_key(&index);
        // Host code may be all that names a functor, or a function, that it gives to a kernel template.
        let members = declaration.children.iter().map(|&member| &declarations[member]);
        let has_device_code = members.chain([declaration]).any(|part| part.space == Space::Device);
        let side = match self.side {
            Side::Host if has_device_code && !is_removed => Side::Device,
            side => side,
        };
        if declaration.kind == DeclarationKind::Scope || side != Side::Host && is_removed {
            return;
        }
        if self.kept[index].is_none_or(|kept| kept == Side::Host && side == Side::Device) {
            self.kept[index] = Some(side);
            self.sliced.remove(&index);
            self.queue.push(index);
        }
    }

    fn follow_names(&mut self) {
        let file = self.file;
        while let Some(index) = self.queue.pop() {
            let declaration = &file.declarations[index];
            let side = self.kept[index].unwrap_or(self.side);
            self.side = side;
            let nodes = match self.slice_host_code(index) {
                Some(node) => vec![self.sliced.entry(index).or_insert(node).clone()],
                None => declaration.get_own_ranges(&file.code).map(Node::Tokens).into(),
            };
            // A host function that nothing calls needs no prototype, unless it is a member.
            let is_definition = self.sliced.contains_key(&index) && declaration.body.is_some();
            let mut words = self.output.find_words(&file.code, &nodes);
            words.retain(|word| {
                !(is_definition
                    && declaration.names.contains(word)
                    && file.code.get_previous_text(*word) != "::")
            });
            // A pragma is one token, and may name constants, as in `#pragma unroll STEPS`.
            let is_separator =
                |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !"_$".contains(c);
            let names =
                words.into_iter().flat_map(|word| file.code.get_text(word).split(is_separator));
            names.filter(|name| !name.is_empty()).for_each(|name| self.use_name(name));
            for &member in &declaration.children {
                for member_side in [side, Side::Host] {
                    self.side = member_side;
                    let is_named = self.used_names.contains(&(file.get_name(member), member_side));
                    if member_side == side && self.goes_with_class(member)
                        || is_named && self.may_keep(member)
                    {
                        self.keep(member);
                    }
                }
            }
        }
    }

    fn slice_host_code(&mut self, index: usize) -> Option<Node> {
        let file = self.file;
        let declaration = &file.declarations[index];
        if self.side != Side::Host || declaration.space == Space::Device {
            return None;
        }
        let mut slicer = Slicer::new(&file.code, self.output, &self.templates);
        let Declaration { range, names, .. } = declaration;
        match (declaration.kind, file.get_class(index)) {
            _ if file.is_deduction_guide(index) => None,
            (DeclarationKind::Function, class) => {
                Some(slicer.slice_function(declaration, class.is_some()))
            }
            (DeclarationKind::Other, None) => {
                Some(slicer.slice_global(range.start..range.end - 1, names))
            }
            _ => None,
        }
    }

    fn use_name(&mut self, name: &'a str) {
        if name == "operator" || !self.used_names.insert((name, self.side)) {
            return;
        }
        let file = self.file;
        let operators = self.by_type.get(name).cloned().unwrap_or_default();
        for &index in file.find_by_name(name).iter().chain(&operators) {
            let has_class = file.get_class(index).is_none_or(|class| self.kept[class].is_some());
            if has_class && self.may_keep(index) {
                self.keep(index);
            }
        }
        // A class that device code has kept may have an `operator()` that launches.
        if self.side == Side::Host && self.templates.launchers.contains(name) {
            let classes = file.find_by_name(name).iter();
            let members = classes.flat_map(|&class| &file.declarations[class].children);
            members.for_each(|&member| self.keep(member));
        }
    }

    /// Whether using its name is a reason to keep a declaration.
    fn may_keep(&self, index: usize) -> bool {
        let file = self.file;
        match (self.side, file.declarations[index].space) {
            (_, Space::Kernel) => false,
            (Side::Host, _) => true,
            _ if !file.is_host_function(index) => true,
            (_, Space::Host) => false,
            // It is device code to a run-time compiler, unless it is the host's version of a device
            // function or a kernel's launcher.
            _ if file.get_name(index) == "operator" => !file.takes_host_class(index),
            _ => {
                let overloads = file.find_by_name(file.get_name(index));
                overloads.iter().all(|&other| file.declarations[other].space == Space::Unmarked)
            }
        }
    }

    /// Whether a member is a constructor, a destructor, an operator or virtual.
    fn is_special(&self, member: usize) -> bool {
        let file = self.file;
        let name = file.get_name(member);
        name == "operator"
            || file.get_class(member).is_some_and(|class| file.get_name(class) == name)
            || file.code.contains_any(file.declarations[member].get_head(), "virtual")
    }

    /// Whether a member is kept with its class, whatever names are used.
    fn goes_with_class(&self, member: usize) -> bool {
        let file = self.file;
        let declaration = &file.declarations[member];
        let is_special = self.is_special(member);
        match self.side {
            _ if declaration.kind != DeclarationKind::Function => true,
            Side::Host => is_special,
            _ if file.is_host_function(member)
                && (declaration.space == Space::Host || file.takes_host_class(member)) =>
            {
                false
            }
            Side::Device => is_special,
            Side::Implicit => is_special || !file.is_host_function(member),
        }
    }
}
