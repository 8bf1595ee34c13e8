//! A C++ preprocessor.
//!
//! Neither hipRTC nor NVRTC hands out preprocessed source, and kernels are often made by macros, so
//! the dialect has its own. It reads the dialect's headers only to learn which macros exist: the real
//! compiler includes those headers, and expands their macros.

mod condition;
mod directives;
mod expand;
mod include;
mod source_files;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use crate::lexer::{Location, Token, tokenize};
use crate::options::{MacroOption, Options};
use crate::platform::HAS_LONG_64;
use crate::{Error, Input, Language, Platform, headers};
pub(crate) use condition::parse_integer;
use expand::{Macro, MacroOrigin, Pending};
use include::{OpenFile, Origin};
pub(crate) use source_files::SourceFiles;
pub use source_files::read_source;

type Result<T> = std::result::Result<T, Error>;
type MacroTable = foldhash::HashMap<Rc<str>, Rc<Macro>>;

/// The most tokens of a preprocessed file.
const MAX_OUTPUT_TOKENS: usize = 1 << 23;

/// The most tokens that are read or produced on the way, where macros may expand to nothing.
const MAX_INTERMEDIATE_TOKENS: usize = 1 << 25;

/// Macros on every platform. The real compiler expands them.
const KEYWORDS: &str = "__global__ __device__ __host__ __shared__ __constant__ __managed__ \
    __forceinline__ __noinline__ __launch_bounds__ __align__ __grid_constant__ assert";

/// The headers whose macros nvcc and hipcc define without an `#include`.
const IMPLICIT_HEADERS: [&str; 4] =
    ["corral/prelude.h", "corral/std/integers.h", "corral/std/math.h", "corral/std/library.h"];

/// All that decides the result, beside the file's own text.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    pub input: &'a Input<'a>,
    pub options: &'a Options,
    pub platform: &'a Platform,
    pub language: Language,
}

#[derive(Debug, Default)]
pub(crate) struct Preprocessed {
    pub tokens: Vec<Token>,
    /// The names that [`Location::file`] indexes.
    pub file_names: Vec<String>,
    /// The includes that did not lead to a file of the user's.
    pub system_includes: Vec<SystemInclude>,
    /// The header that defines each of the dialect's macros.
    pub macro_headers: HashMap<Rc<str>, &'static str>,
    /// The headers that are not plain UTF-8, by include name, and their text.
    pub decoded_headers: Vec<(String, String)>,
    /// The conditionals of the user's files that were evaluated.
    pub conditionals: Vec<EvaluatedConditional>,
    /// The predefined and dialect macros that those test, with their replacement lists.
    pub tested_macros: BTreeMap<Rc<str>, String>,
    /// The macros that were expanded after an unknown header, each with the length of the output then.
    pub late_expansions: Vec<(usize, Rc<str>)>,
    pub has_ndebug: bool,
    /// The error at which preprocessing stopped.
    pub error: Option<Error>,
}

#[derive(Debug)]
pub(crate) struct SystemInclude {
    pub name: String,
    /// The dialect's header for it. Without one, it was not found and is skipped.
    pub header: Option<&'static str>,
    pub location: Location,
}

impl SystemInclude {
    /// Whether it was not found, and its name does not say what it is for.
    pub fn is_unknown(&self) -> bool {
        self.header.is_none()
            && !headers::is_for_host(&self.name)
            && !headers::is_refused_library(&self.name)
    }
}

/// An `#if` with its `#elif` directives.
#[derive(Debug)]
pub(crate) struct EvaluatedConditional {
    pub location: Location,
    /// The identifiers of the conditions that were evaluated.
    pub names: Vec<Rc<str>>,
    /// Whether one of those conditions compares numbers.
    pub has_comparison: bool,
    /// The index of the branch that was taken.
    pub branch: usize,
    /// One of `names` that is no macro, and that a header could define. An include guard has none.
    pub undefined_name: Option<Rc<str>>,
    /// How many tokens of the output, and how many system includes, precede it.
    pub token_count: usize,
    pub include_count: usize,
    /// The tokens of all its branches, if it has an `undefined_name` and follows an unknown header.
    pub contents: Vec<Token>,
}

impl Preprocessed {
    /// `file:line`, as in a diagnostic.
    pub fn format_location(&self, location: Location) -> String {
        format!("{}:{}", self.file_names[location.file as usize], location.line)
    }

    /// The first system include whose name matches one of `patterns`.
    pub fn find_include(&self, patterns: &str) -> Option<&SystemInclude> {
        let mut includes = self.system_includes.iter();
        includes.find(|include| headers::matches_any(&include.name, patterns))
    }

    /// The system includes that the dialect has no header for.
    pub fn iter_skipped_includes(&self) -> impl Iterator<Item = &SystemInclude> {
        self.system_includes.iter().filter(|include| include.header.is_none())
    }
}

struct Preprocessor<'a> {
    settings: Settings<'a>,
    files: &'a mut SourceFiles,
    /// The macros of the current file.
    macros: MacroTable,
    /// The dialect's headers see the real compiler's macros and none of the user's, so they have a
    /// table of their own. This is whichever of the two is not current.
    inactive_macros: MacroTable,
    /// What `#pragma push_macro` saved.
    saved_macros: Vec<(String, Option<Rc<Macro>>)>,
    /// Tokens to read before the file's next, last first.
    pending: Vec<Pending>,
    /// The files being read, innermost last.
    stack: Vec<OpenFile>,
    /// The files that have `#pragma once`.
    included_once: HashSet<Origin>,
    file_indices: HashMap<String, u32>,
    /// The identifiers that the current conditional has evaluated.
    condition_names: Vec<Rc<str>>,
    /// Whether a header that [`SystemInclude::is_unknown`] was skipped.
    has_unknown_header: bool,
    counter: u32,
    intermediate_token_count: usize,
    /// How many macro arguments are being expanded within one another.
    argument_depth: usize,
    output: Preprocessed,
}

pub(crate) fn preprocess(settings: Settings<'_>, files: &mut SourceFiles) -> Preprocessed {
    let mut preprocessor = Preprocessor {
        settings,
        files,
        macros: MacroTable::default(),
        inactive_macros: MacroTable::default(),
        saved_macros: Vec::new(),
        pending: Vec::new(),
        stack: Vec::new(),
        included_once: HashSet::new(),
        file_indices: HashMap::new(),
        condition_names: Vec::new(),
        has_unknown_header: false,
        counter: 0,
        intermediate_token_count: 0,
        argument_depth: 0,
        output: Preprocessed::default(),
    };
    preprocessor.intern_file_name(settings.input.name);
    let outcome = preprocessor.predefine().and_then(|()| preprocessor.read_main_file());
    Preprocessed { error: outcome.err(), ..preprocessor.output }
}

impl Preprocessor<'_> {
    fn predefine(&mut self) -> Result<()> {
        let Settings { input, options, platform, language } = self.settings;
        // HIP for an NVIDIA GPU is compiled by nvcc too.
        let is_nvcc = language == Language::Cuda || platform.get_amd_processor().is_none();
        let version = match options.standard {
            None | Some(17) => "201703L",
            Some(20) => "202002L",
            Some(_) => "202302L",
        };
        let mut common = format!("__cplusplus={version}");
        for (name, is_defined) in [
            (" __CORRAL_NVCC", is_nvcc),
            (" __CORRAL_LLP64", !HAS_LONG_64),
            (" __LP64__", HAS_LONG_64),
            (" __CORRAL_ARM_HOST", cfg!(target_arch = "aarch64")),
        ] {
            common += if is_defined { name } else { "" };
        }
        let native = match platform {
            Platform::Mock(_) => {
                common += &format!(" CORRAL_MOCK_WAVE_WIDTH={}", platform.get_wave_width());
                String::new()
            }
            _ => platform.format_architecture_macros(false),
        };
        for macros in [native, platform.format_architecture_macros(is_nvcc)] {
            std::mem::swap(&mut self.macros, &mut self.inactive_macros);
            for definition in common.split(' ').chain(macros.split_whitespace()) {
                self.define_option(definition, MacroOrigin::Predefined)?;
            }
        }
        for keyword in KEYWORDS.split_whitespace() {
            self.define(&tokenize(keyword, 0), Location::default(), MacroOrigin::Dialect)?;
        }
        self.read_built_in_file(Origin::Predefined)?;
        for header in IMPLICIT_HEADERS.into_iter().chain(is_nvcc.then_some("corral/cuda.h")) {
            self.read_dialect_header(header)?;
        }
        for (name, value) in input.defines {
            self.define_option(&format!("{name}={value}"), MacroOrigin::User)?;
        }
        for option in &options.macros {
            match option {
                MacroOption::Define(definition) => {
                    self.define_option(definition, MacroOrigin::User)?
                }
                MacroOption::Undefine(name) => _ = self.macros.remove(name.as_str()),
            }
        }
        Ok(())
    }

    /// Takes `NAME` or `NAME=VALUE`.
    fn define_option(&mut self, definition: &str, origin: MacroOrigin) -> Result<()> {
        let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
        self.define(&tokenize(&format!("{name} {value}"), 0), Location::default(), origin)
    }

    fn read_main_file(&mut self) -> Result<()> {
        for name in &self.settings.options.pre_includes {
            self.include_before_main_file(name)?;
            self.read_open_files()?;
        }
        self.open(Origin::Main, None, Location::default())?;
        self.read_open_files()?;
        self.output.has_ndebug = self.macros.contains_key("NDEBUG");
        Ok(())
    }

    fn read_open_files(&mut self) -> Result<()> {
        while let Some(token) = self.next_expanded(false)? {
            if self.output.tokens.len() == MAX_OUTPUT_TOKENS {
                let message = format!("the file has more than {MAX_OUTPUT_TOKENS} tokens");
                return Err(self.make_limit_error(token.location, &message));
            }
            self.output.tokens.push(token);
        }
        Ok(())
    }

    fn intern_file_name(&mut self, name: &str) -> u32 {
        *self.file_indices.entry(name.into()).or_insert_with(|| {
            self.output.file_names.push(name.into());
            self.output.file_names.len() as u32 - 1
        })
    }

    fn make_error(&self, location: Location, message: impl std::fmt::Display) -> Error {
        let line = self.output.format_location(location);
        Error::Source(match location.column {
            0 => format!("{line}: error: {message}"),
            column => format!("{line}:{column}: error: {message}"),
        })
    }

    fn make_limit_error(&self, location: Location, message: &str) -> Error {
        Error::Limit(format!("{}: {message}", self.output.format_location(location)))
    }

    /// Bounds the work, since a few lines of macros or includes can double their output repeatedly.
    fn count_tokens(&mut self, count: usize, location: Location) -> Result<()> {
        self.intermediate_token_count += count;
        if self.intermediate_token_count > MAX_INTERMEDIATE_TOKENS {
            let message = format!(
                "macros and includes produce more than {MAX_INTERMEDIATE_TOKENS} intermediate tokens"
            );
            return Err(self.make_limit_error(location, &message));
        }
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod oracle_tests;
#[cfg(test)]
mod tests;
