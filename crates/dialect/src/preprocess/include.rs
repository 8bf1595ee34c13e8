//! Resolves include names, in the order of GCC and Clang.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::source_files::TokenizedFile;
use super::{Preprocessor, Result, Settings, SystemInclude};
use crate::headers;
use crate::lexer::{Location, Token};

const MAX_INCLUDE_DEPTH: usize = 200;

thread_local! {
    /// The directives of the files that are built into this crate.
    static BUILT_IN_FILES: RefCell<HashMap<Origin, Rc<TokenizedFile>>> = RefCell::default();
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Main,
    /// An index into the headers that are held in memory.
    Memory(usize),
    /// The path as it was reached, since a symbolic link's own directory is searched, not its target's.
    Disk(PathBuf),
    Dialect(&'static str),
    Predefined,
}

impl Origin {
    pub fn is_built_in(&self) -> bool {
        matches!(self, Self::Dialect(_) | Self::Predefined)
    }

    /// What `#pragma once` compares.
    pub fn canonicalize(&self) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(path.canonicalize().unwrap_or_else(|_| path.clone())),
            other => other.clone(),
        }
    }
}

pub(super) struct HeaderName {
    pub name: String,
    pub is_quoted: bool,
}

/// A file that is being read.
pub(super) struct OpenFile {
    pub origin: Origin,
    pub contents: Rc<TokenizedFile>,
    /// The index of its next token.
    pub position: usize,
    /// The index of the include directory that it was found in, for `#include_next`.
    directory_index: Option<usize>,
    /// The file name that its tokens get, and what is added to their lines. `#line` changes both.
    pub name_index: u32,
    pub line_offset: u32,
}

impl OpenFile {
    /// `token` with the file and line that diagnostics show.
    pub fn relocate(&self, token: &Token) -> Token {
        let line = token.location.line.wrapping_add(self.line_offset);
        let location = Location { file: self.name_index, line, ..token.location };
        Token { location, origin: location, ..token.clone() }
    }
}

impl Preprocessor<'_> {
    pub(super) fn include(
        &mut self,
        header: HeaderName,
        is_next: bool,
        location: Location,
    ) -> Result<()> {
        if self.is_in_dialect() {
            // The mock's own layer is not here, and defines nothing that a file may test.
            let found = headers::find(&header.name);
            return found.map_or(Ok(()), |path| self.open(Origin::Dialect(path), None, location));
        }
        let found = self.find_header(&header, is_next);
        let name = header.name;
        match found {
            Some((Origin::Dialect(path), _)) => {
                self.output.system_includes.push(SystemInclude {
                    name,
                    header: Some(path),
                    location,
                });
                self.read_dialect_header(path)
            }
            Some((origin, directory_index)) => {
                let decoded_text = self.load(&origin, location)?.decoded_text.clone();
                self.output.decoded_headers.extend(decoded_text.map(|text| (name, text)));
                self.open(origin, directory_index, location)
            }
            None => {
                let include = SystemInclude { name, header: None, location };
                self.has_unknown_header |= include.is_unknown();
                self.output.system_includes.push(include);
                Ok(())
            }
        }
    }

    /// `-include name`, which searches the working directory first.
    pub(super) fn include_before_main_file(&mut self, name: &str) -> Result<()> {
        let path = std::path::absolute(name).ok().filter(|path| path.is_file());
        let name = path.map_or(name.into(), |path| path.to_string_lossy().into_owned());
        let location = Location { line: 1, ..Location::default() };
        self.include(HeaderName { name, is_quoted: true }, false, location)
    }

    pub(super) fn is_in_dialect(&self) -> bool {
        self.stack.last().is_some_and(|file| matches!(file.origin, Origin::Dialect(_)))
    }

    /// Adds a header's macros to the user's.
    pub(super) fn read_dialect_header(&mut self, path: &'static str) -> Result<()> {
        std::mem::swap(&mut self.macros, &mut self.inactive_macros);
        let outcome = self.read_built_in_file(Origin::Dialect(path));
        std::mem::swap(&mut self.macros, &mut self.inactive_macros);
        outcome
    }

    pub(super) fn read_built_in_file(&mut self, origin: Origin) -> Result<()> {
        let outer_files = std::mem::take(&mut self.stack);
        self.open(origin, None, Location::default())?;
        while self.next_from_file()?.is_some() {}
        self.stack = outer_files;
        Ok(())
    }

    /// Returns the file, and the index of the include directory that has it.
    pub(super) fn find_header(
        &mut self,
        header: &HeaderName,
        is_next: bool,
    ) -> Option<(Origin, Option<usize>)> {
        let Settings { input, options, .. } = self.settings;
        let name = Path::new(&header.name);
        let find_in_memory = |name: &Path| {
            let name = normalize(name);
            let mut headers = input.headers.iter();
            let index =
                headers.position(|(known, text)| name == *known && text != headers::CORRAL_H);
            index.map(Origin::Memory)
        };
        let find_on_disk = |directory: &Path| {
            let path = directory.join(name);
            path.is_file().then_some(Origin::Disk(path))
        };
        let current = self.stack.last();
        let find_beside = || match current.map(|file| &file.origin) {
            _ if name.is_absolute() => find_on_disk(name),
            _ if !header.is_quoted => find_in_memory(name),
            Some(Origin::Disk(path)) => {
                path.parent().and_then(find_on_disk).or_else(|| find_in_memory(name))
            }
            Some(Origin::Memory(index)) => {
                let beside = Path::new(&input.headers[*index].0).with_file_name(name);
                find_in_memory(&beside).or_else(|| find_in_memory(name))
            }
            _ => find_in_memory(name).or_else(|| input.directory.and_then(find_on_disk)),
        };
        let dialect = headers::find(&header.name).map(Origin::Dialect);
        let is_system_name = dialect.is_some() || headers::is_for_host(&header.name);
        // An SDK's own headers need the vendor's compiler, so the dialect's replace them.
        let is_replaced = |directory: &Path| {
            (is_system_name || headers::is_refused_library(&header.name))
                && ["cuda_fp16.h", "hip/hip_runtime.h", "cuda/std/version"]
                    .iter()
                    .any(|header| directory.join(header).exists())
        };
        let first_index = match current.and_then(|file| file.directory_index) {
            Some(index) if is_next => index + 1,
            _ if header.is_quoted => 0,
            _ => options.quote_directories.len(),
        };
        let directories = options.quote_directories.iter().chain(input.include_dirs);
        let mut directories =
            directories.chain(&options.include_directories).enumerate().skip(first_index);
        let found = (if is_next { None } else { find_beside() })
            .map(|origin| (origin, None))
            .or_else(|| {
                directories.find_map(|(index, directory)| {
                    Some((
                        find_on_disk(directory).filter(|_| !is_replaced(directory))?,
                        Some(index),
                    ))
                })
            })
            .or_else(|| {
                // The main file's directory is also searched for <name>, after the system's.
                let directory = input.directory.filter(|_| !is_system_name && !is_next);
                Some((dialect.or_else(|| directory.and_then(find_on_disk))?, None))
            });
        if let Some((Origin::Disk(path), _)) = &found {
            self.files.dependencies.entry(path.clone()).or_default();
        }
        found
    }

    pub(super) fn open(
        &mut self,
        origin: Origin,
        directory_index: Option<usize>,
        location: Location,
    ) -> Result<()> {
        if self.included_once.contains(&origin.canonicalize()) {
            return Ok(());
        }
        if self.stack.len() > MAX_INCLUDE_DEPTH {
            let message = format_args!("includes nest more than {MAX_INCLUDE_DEPTH} deep");
            return Err(self.make_error(location, message));
        }
        let contents = self.load(&origin, location)?;
        let name_index = match &origin {
            Origin::Main | Origin::Predefined => 0,
            Origin::Memory(index) => self.intern_file_name(&self.settings.input.headers[*index].0),
            Origin::Dialect(path) => self.intern_file_name(path),
            Origin::Disk(path) => self.intern_file_name(&path.to_string_lossy()),
        };
        if let Some((location, message)) = &contents.nesting_error {
            return Err(self.make_error(Location { file: name_index, ..*location }, message));
        }
        // Finding a file costs far more than reading a token.
        self.count_tokens(256, location)?;
        let file =
            OpenFile { origin, contents, position: 0, directory_index, name_index, line_offset: 0 };
        self.stack.push(file);
        Ok(())
    }

    fn load(&mut self, origin: &Origin, location: Location) -> Result<Rc<TokenizedFile>> {
        if let Some(contents) = self.files.tokenized.get(origin) {
            return Ok(contents.clone());
        }
        let load_built_in = |text| {
            BUILT_IN_FILES.with_borrow_mut(|files| {
                let tokenize = || Rc::new(TokenizedFile::from_directives(text));
                files.entry(origin.clone()).or_insert_with(tokenize).clone()
            })
        };
        let contents = match origin {
            Origin::Dialect(path) => load_built_in(headers::get_text(path)),
            Origin::Predefined => load_built_in(include_str!("predefined.h")),
            Origin::Main => TokenizedFile::new(self.settings.input.text).into(),
            Origin::Memory(index) => {
                TokenizedFile::new(&self.settings.input.headers[*index].1).into()
            }
            Origin::Disk(path) => Rc::new(self.files.read(path).map_err(|cause| {
                self.make_error(location, format_args!("cannot read {}: {cause}", path.display()))
            })?),
        };
        self.files.tokenized.insert(origin.clone(), contents.clone());
        Ok(contents)
    }
}

/// Resolves `.` and `..` in the name of a header that is held in memory.
fn normalize(name: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in name.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normalized.file_name().is_some() => _ = normalized.pop(),
            _ => normalized.push(component),
        }
    }
    normalized
}
