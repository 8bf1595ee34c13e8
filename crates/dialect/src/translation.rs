//! The text for a platform's compiler, and its fallbacks for code that does not compile.

use std::collections::BTreeSet;

use crate::diagnostics::{self, DroppedCode};
use crate::emit::{prologue, writer};
use crate::image::GRID_NAMES;
use crate::lexer::tokenize;
use crate::missing_headers::check_missing_headers;
use crate::names::{self, Request};
use crate::slice::Plan;
use crate::syntax::file::{File, INSTANCE};
use crate::{Error, Language, Platform, Unit, headers};

/// A file, ready for a platform's compiler.
#[derive(Debug)]
pub struct Translation {
    platform: Platform,
    language: Language,
    options: Vec<String>,
    /// Whether the C++ standard is settled. Otherwise it is 17 until the file proves to need 20.
    has_standard: bool,
    pub(crate) file: File,
    pub(crate) requests: Vec<Request>,
    pub(crate) plan: Plan,
    pub(crate) dropped: DroppedCode,
    /// The vendors' names that the file uses and the dialect lacks, as far as is known.
    unknown_names: BTreeSet<String>,
    /// Whether HIP's header is included without the file's asking, as hipRTC does.
    has_implicit_hip_header: bool,
    uses_host_library: bool,
}

impl Translation {
    pub(crate) fn new(unit: Unit, kernels: &[String]) -> Result<Self, Error> {
        let Unit { platform, language, options, mut source, .. } = unit;
        let requests: Vec<_> =
            kernels.iter().map(|name| Request::new(&names::full_name(name))).collect();
        for (index, request) in
            requests.iter().enumerate().filter(|(_, request)| request.has_arguments())
        {
            let function =
                format!("void {INSTANCE}{index}() {{ auto kernel = {}; }}", request.function);
            source.tokens.extend(tokenize(&function, source.file_names.len() as u32));
            source.file_names.push(format!("the kernel {}", kernels[index]));
        }
        let file = File::new(source);
        check_requests(&file, &requests)?;
        let unknown_names = BTreeSet::new();
        let plan = Plan::new(&file, &platform, language, &requests, &unknown_names);
        check_missing_headers(&file, &plan.kept)?;
        Ok(Self {
            platform,
            language,
            has_standard: options.standard.is_some(),
            options: options.format_compiler_options(),
            file,
            requests,
            plan,
            dropped: DroppedCode::default(),
            unknown_names,
            has_implicit_hip_header: false,
            uses_host_library: false,
        })
    }

    /// Whether only the translation gives all that was asked for: the instances that host code makes,
    /// a subset of the kernels, static variables, or the barrier across the grid.
    pub fn is_required(&self) -> bool {
        let code = &self.file.code;
        !self.requests.is_empty()
            || self.plan.variables.iter().any(|variable| variable.is_static)
            || self.file.mentions(code.get_range(), GRID_NAMES)
            || code.get_range().any(|position| code.find_launch_arguments(position).is_some())
            || !self.file.find_by_name("main").is_empty()
    }

    /// The source to compile next. It includes nothing but [`headers::FILES`], and on the mock its own.
    pub fn render(&self) -> String {
        let mut headers = self.plan.headers.clone();
        headers.extend(self.has_implicit_hip_header.then_some("corral/hip.h"));
        let prologue =
            prologue::render(&self.file, &headers, self.language, self.uses_host_library);
        writer::render(&self.plan.output, &self.file, prologue)
    }

    /// The options that go with it.
    pub fn options(&self) -> &[String] {
        &self.options
    }

    /// Takes the log of a failed attempt, and returns whether [`render`](Self::render) has changed.
    pub fn recover(&mut self, log: &str) -> bool {
        if !self.has_standard && diagnostics::reports_cpp20_feature(log) {
            self.has_standard = true;
            self.options.push("-std=c++20".into());
            return true;
        }
        let lacks_hip_header = self.language == Language::Hip
            && !self.has_implicit_hip_header
            && !self.plan.headers.contains("corral/hip.h");
        if lacks_hip_header && diagnostics::reports_missing_operator(log) {
            self.has_implicit_hip_header = true;
            return true;
        }
        let known_count = self.unknown_names.len();
        self.unknown_names.extend(diagnostics::find_unknown_names(log));
        if self.unknown_names.len() > known_count {
            self.make_plan();
            return true;
        }
        diagnostics::select_fallbacks(&mut self.plan, log, &self.platform, &mut self.dropped)
    }

    /// On the mock, starts again with the host's standard library, if that may have what the file lacks.
    pub fn switch_to_host_library(&mut self, has_failed: bool) -> bool {
        let file = &self.file;
        let may_help = file.mentions(file.code.get_range(), "std")
            || file
                .source
                .iter_skipped_includes()
                .any(|include| headers::is_standard(&include.name));
        let is_needed = has_failed || !self.unknown_names.is_empty();
        if !matches!(self.platform, Platform::Mock(_))
            || self.uses_host_library
            || !may_help
            || !is_needed
        {
            return false;
        }
        self.uses_host_library = true;
        self.unknown_names.clear();
        self.make_plan();
        true
    }

    fn make_plan(&mut self) {
        self.plan = Plan::new(
            &self.file,
            &self.platform,
            self.language,
            &self.requests,
            &self.unknown_names,
        );
        self.dropped = DroppedCode::default();
    }

    /// The log of the last attempt, for the user, with what may have led to it.
    pub fn explain(&self, log: &str) -> String {
        let source = &self.file.source;
        let source_map = writer::build_source_map(&self.plan.output, &self.file);
        let dropped = self.dropped.declarations.iter();
        let dropped = dropped
            .map(|error| format!("left out as host code: {}", error.replace(": error:", ":")));
        let skipped =
            source.iter_skipped_includes().filter(|include| !headers::is_for_host(&include.name));
        let skipped = skipped.map(|include| {
            format!("{}: {} was not found", source.format_location(include.location), include.name)
        });
        let log = diagnostics::relocate_log(log, &source.file_names, &source_map);
        [log].into_iter().chain(dropped).chain(skipped).collect::<Vec<_>>().join("\n")
    }

    /// A message, if a template was requested and no instance of it is among `symbols`.
    pub fn find_missing_instance(&self, symbols: &[&str]) -> Option<String> {
        let is_missing = |request: &&Request| {
            let name = request.get_base_name();
            names::find(symbols.iter().copied(), name).is_empty()
                && !self
                    .file
                    .find_by_name(name)
                    .iter()
                    .any(|index| self.plan.refusals.removed.contains_key(index))
        };
        let name = self.requests.iter().find(is_missing)?.get_base_name();
        let cause =
            self.dropped.launches.last().map_or("name the template's arguments", String::as_str);
        Some(format!("{} gives no instance of {name}: {cause}", self.file.source.file_names[0]))
    }
}

fn check_requests(file: &File, requests: &[Request]) -> Result<(), Error> {
    let is_unknown =
        |request: &&Request| !file.iter_kernels().any(|index| request.selects(file, index));
    let Some(request) = requests.iter().find(is_unknown) else { return Ok(()) };
    let kernels: BTreeSet<_> = file.iter_kernels().map(|index| file.get_name(index)).collect();
    Err(Error::NoSuchKernel(format!(
        "{} has no kernel named {:?}; its {} include {:?}",
        file.source.file_names[0],
        request.function.replace(' ', ""),
        kernels.len(),
        Vec::from_iter(kernels.iter().take(12))
    )))
}
