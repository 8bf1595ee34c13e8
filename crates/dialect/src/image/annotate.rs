//! Works out an image's notes from the translation that it was made from.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::image::marks::{GRID_BARRIER, HOST_FUNCTION};
use crate::image::symbols::BARRIER_VARIABLE;
use crate::names::{self, Request};
use crate::slice::reach::Side;
use crate::slice::variables::Variable;
use crate::syntax::declarations::{DeclarationKind, Space, split_parameters};
use crate::{Marks, Notes, Translation, VariableNote};

/// The names by which a kernel gets to the barrier across the grid.
pub(crate) const GRID_NAMES: &str = "this_grid grid_group";

impl Translation {
    /// The notes for an image with these kernels. There are `marks` if it was made from
    /// [`render`](Self::render), and none if from the file as it is.
    pub fn collect_notes(&self, symbols: &[&str], marks: Option<&Marks>) -> Notes {
        let file = &self.file;
        let mut notes = Notes::default();
        let mut by_name = HashMap::<String, Vec<&str>>::new();
        for &symbol in symbols {
            by_name
                .entry(Request::new(&names::source_name(symbol)).get_base_name().into())
                .or_default()
                .push(symbol);
        }
        let users = std::cell::LazyCell::new(|| self.index_users());
        let find_symbols = |targets: Vec<usize>| {
            let names = self.find_reaching_kernels(targets, &users);
            names
                .into_iter()
                .filter_map(|name| by_name.get(name))
                .flatten()
                .copied()
                .collect::<Vec<_>>()
        };

        for index in file.iter_kernels().filter(|&index| {
            file.has_c_linkage(index) && by_name.contains_key(file.get_name(index))
        }) {
            let params = file.declarations[index]
                .params
                .map(|open| split_parameters(&file.code, file.code.get_contents(open)));
            let params = params.unwrap_or_default().into_iter().enumerate();
            let consts =
                params.filter(|(_, param)| names::points_to_const(&file.code, param.range.clone()));
            notes.kernels.entry(file.get_name(index).into()).or_default().const_params =
                consts.map(|(position, _)| position).collect();
        }

        let is_exported = |variable: &&Variable| match marks {
            Some(_) => self.plan.kept[variable.declaration].is_some(),
            None => !variable.is_static,
        };
        for Variable { symbol, is_constant, .. } in self.plan.variables.iter().filter(is_exported) {
            notes.variables.insert(symbol.clone(), VariableNote { is_constant: *is_constant });
        }

        let Some(Marks(marks)) = marks else { return notes };
        for (function, number) in BTreeSet::from_iter(marks) {
            let refusal = (*number as usize)
                .checked_sub(1)
                .and_then(|position| self.plan.refusals.marked.get(position));
            // A function that was not inlined may be called by any kernel that names it.
            let kernels = match refusal {
                _ if symbols.contains(&function.as_str()) => vec![function.as_str()],
                None if *number == HOST_FUNCTION => Vec::new(),
                Some(refusal) => find_symbols(vec![refusal.function]),
                None => find_symbols(
                    GRID_NAMES
                        .split(' ')
                        .filter_map(|name| users.get(name))
                        .flatten()
                        .copied()
                        .collect(),
                ),
            };
            for kernel in kernels {
                let note = notes.kernels.entry(kernel.into()).or_default();
                if let Some(refusal) = refusal {
                    note.refusal.get_or_insert_with(|| refusal.reason.clone());
                } else if *number == HOST_FUNCTION {
                    let name = &file.source.file_names[0];
                    note.refusal = Some(format!("{name}: a kernel can't call a host function"));
                } else if *number == GRID_BARRIER {
                    note.is_cooperative = true;
                    notes.variables.insert(BARRIER_VARIABLE.into(), VariableNote::default());
                }
            }
        }
        self.note_dropped_code(&mut notes);
        notes
    }

    /// Notes the kernels and launches that never got to the compiler.
    fn note_dropped_code(&self, notes: &mut Notes) {
        let file = &self.file;
        for (&index, reason) in &self.plan.refusals.removed {
            let is_requested = self.requests.is_empty()
                || self
                    .requests
                    .iter()
                    .any(|request| request.get_base_name() == file.get_name(index));
            if file.declarations[index].space == Space::Kernel && is_requested {
                let name =
                    [file.get_namespaces(index), vec![file.get_name(index)]].concat().join("::");
                notes.kernels.entry(name).or_default().refusal = Some(reason.clone());
            }
        }
        for include in file.source.system_includes.iter().filter(|include| include.is_unknown()) {
            let location = file.source.format_location(include.location);
            notes.warnings.push(format!(
                "{location}: {} was not found, and was taken to be for host code",
                include.name
            ));
        }
        let launches = BTreeSet::from_iter(&self.dropped.launches).into_iter();
        notes.warnings.extend(launches.map(|error| {
            format!("a launch was left out, with any instance that only it makes: {error}")
        }));
    }

    fn is_device_code(&self, index: usize) -> bool {
        matches!(self.plan.kept[index], Some(Side::Device | Side::Implicit))
            || self.plan.kept[index].is_some()
                && self.file.declarations[index].space == Space::Device
    }

    /// The device code that mentions each word.
    fn index_users(&self) -> HashMap<&str, Vec<usize>> {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (index, declaration) in self
            .file
            .declarations
            .iter()
            .enumerate()
            .filter(|(index, _)| self.is_device_code(*index))
        {
            let words = declaration
                .get_own_ranges(&self.file.code)
                .into_iter()
                .flat_map(|range| self.file.code.iter_words(range));
            HashSet::<&str>::from_iter(words)
                .into_iter()
                .for_each(|word| users.entry(word).or_default().push(index));
        }
        users
    }

    /// The names of the kernels that may reach one of `targets`.
    fn find_reaching_kernels(
        &self,
        mut targets: Vec<usize>,
        users: &HashMap<&str, Vec<usize>>,
    ) -> BTreeSet<&str> {
        let file = &self.file;
        let mut seen = HashSet::new();
        let mut kernels = BTreeSet::new();
        while let Some(index) = targets.pop() {
            let declaration = &file.declarations[index];
            if !seen.insert(index) {
                continue;
            }
            if declaration.space == Space::Kernel {
                kernels.insert(file.get_name(index));
            } else if declaration.kind == DeclarationKind::Function
                && file.get_name(index) == "operator"
                && file.get_class(index).is_none()
            {
                // No use of it names it.
                targets.extend(file.iter_kernels());
            } else {
                let names = declaration
                    .names
                    .iter()
                    .map(|&name| file.code.get_text(name))
                    .filter(|name| *name != "operator");
                targets.extend(
                    names
                        .filter_map(|name| users.get(name))
                        .flatten()
                        .chain(&file.get_class(index)),
                );
            }
        }
        // A template's instance may call what only its arguments name.
        let is_passed = seen.iter().any(|&index| {
            file.declarations[index].kind != DeclarationKind::Other
                && !self.is_named_by_device(index, users)
        });
        if is_passed {
            kernels.extend(
                file.iter_kernels()
                    .filter(|&index| file.declarations[index].is_template())
                    .map(|index| file.get_name(index)),
            );
        }
        kernels
    }

    /// Whether device code other than a declaration itself, and its members, names it.
    fn is_named_by_device(&self, index: usize, users: &HashMap<&str, Vec<usize>>) -> bool {
        let file = &self.file;
        let is_other = |&user: &usize| user != index && file.get_class(user) != Some(index);
        file.declarations[index].space == Space::Kernel
            || file.get_class(index).is_some()
            || users.get(file.get_name(index)).is_some_and(|users| users.iter().any(is_other))
    }
}
