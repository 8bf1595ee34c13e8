//! Compiles a program through the dialect, or with the vendor's own headers where those give it the
//! same meaning.

use corral_dialect::headers::CORRAL_H;
use corral_dialect::{Input, Marks, Notes, Platform, Translation, Unit, VendorBuild};

use super::Diagnostics;
use crate::backend::{Compiled, Compiler, Program};
use crate::basics::{Error, ErrorKind, Result, error};

/// Each attempt simplifies all the host code that failed in the last. Real files need two or three.
const MAX_ATTEMPTS: usize = 24;

const MAX_LOG_LINES: usize = 100;

/// An image, and the notes to append to it.
type AnnotatedImage = (Vec<u8>, Notes);

pub(super) fn preprocess(program: &Program, platform: Platform) -> Result<Unit> {
    let (directory, include_dirs) = program.include_dirs.split_at(program.has_directory.into());
    let input = Input {
        name: &program.name,
        has_path: program.has_path,
        directory: directory.first().map(|directory| directory.as_path()),
        language: program.language,
        text: &program.text,
        headers: &program.headers,
        include_dirs,
        defines: &program.defines,
        options: &program.options,
    };
    Unit::new(&input, platform).map_err(convert_error)
}

fn convert_error(error: corral_dialect::Error) -> Error {
    use corral_dialect::Error::*;
    match error {
        Source(reason) | AmbiguousLanguage(reason) => error!(Compile, "{reason}"),
        InvalidOption(reason) => error!(InvalidArgument, "{reason}"),
        Limit(reason) => error!(LimitExceeded, "{reason}"),
        NoSuchKernel(reason) => error!(NotFound, "{reason}"),
    }
}

/// Compiles `program` for a compiler that takes only the dialect's translations. Returns the image
/// with its notes.
#[doc(hidden)]
pub fn compile_through_dialect(
    compiler: &dyn Compiler,
    platform: Platform,
    program: &Program,
) -> Result<Vec<u8>> {
    compile(compiler, program, preprocess(program, platform)?, &[])
}

/// Compiles `program`, or only those of its `kernels` if any are named.
pub(super) fn compile(
    compiler: &dyn Compiler,
    program: &Program,
    unit: Unit,
    kernels: &[String],
) -> Result<Vec<u8>> {
    let is_mock = matches!(compiler.platform(), Some(Platform::Mock(_)));
    let user_files = if is_mock { list_user_files(program, &unit) } else { Vec::new() };
    let attempts =
        Attempts { compiler, program, user_files, vendor_build: unit.get_vendor_build() };
    let (mut image, notes) = match unit.translate(kernels) {
        Ok(translation) => attempts.compile_best(translation),
        // The vendor's compiler may have a header that the dialect lacks.
        Err(error @ corral_dialect::Error::Source(_)) => attempts
            .compile_as_written(None)
            .and_then(Result::ok)
            .ok_or_else(|| convert_error(error)),
        Err(error) => Err(convert_error(error)),
    }
    .map_err(truncate_log)?;
    for warning in &notes.warnings {
        tracing::warn!(source = program.name, warning);
    }
    notes.append_to(&mut image);
    Ok(image)
}

/// The name and text of each file that `unit` may have lines of.
fn list_user_files(program: &Program, unit: &Unit) -> Vec<(String, String)> {
    let in_memory = program.headers.iter().filter(|(_, text)| text != CORRAL_H).cloned();
    let on_disk = unit
        .iter_dependencies()
        .filter_map(|(path, text)| Some((path.to_string_lossy().into(), text?.into())));
    in_memory.chain(on_disk).chain([(program.name.clone(), program.text.clone())]).collect()
}

struct Attempts<'a> {
    compiler: &'a dyn Compiler,
    program: &'a Program,
    /// For the mock, whose findings quote them.
    user_files: Vec<(String, String)>,
    vendor_build: Option<VendorBuild>,
}

impl Attempts<'_> {
    fn compile_best(&self, mut translation: Translation) -> Result<AnnotatedImage> {
        let is_preferred = self.vendor_build.as_ref().is_some_and(|build| build.is_preferred);
        if is_preferred
            && !translation.is_required()
            && let Some(outcome) = self.compile_as_written(Some(&translation))
        {
            return match outcome {
                Err(vendor_error) if vendor_error.kind() == ErrorKind::Compile => self
                    .compile_translation(&mut translation)
                    .map_err(|dialect_error| select_error(dialect_error, vendor_error)),
                outcome => outcome,
            };
        }
        let outcome = self.compile_translation(&mut translation);
        let first_problem = match &outcome {
            Ok((_, notes)) => {
                Diagnostics::new(notes).refused().next().map(|(_, reason)| reason.to_owned())
            }
            Err(error) if error.kind() == ErrorKind::Compile => {
                let log = error.to_string();
                find_error_lines(&log).next().or(log.lines().last()).map(String::from)
            }
            Err(_) => None,
        };
        let Some(first_problem) = first_problem else { return outcome };
        // The compiler's own headers may have what the dialect lacks, such as textures.
        if let Some(vendor_outcome) = self.compile_as_written(Some(&translation)) {
            return vendor_outcome.or(outcome);
        }
        if translation.switch_to_host_library(outcome.is_err())
            && let Ok((image, mut notes)) = self.compile_translation(&mut translation)
            && (outcome.is_err() || Diagnostics::new(&notes).refused().len() == 0)
        {
            notes.warnings.push(format!(
                "this is outside the dialect, so a GPU's compiler may refuse it: {first_problem}"
            ));
            return Ok((image, notes));
        }
        outcome
    }

    /// `None` if the compiler would give the file another meaning.
    fn compile_as_written(
        &self,
        translation: Option<&Translation>,
    ) -> Option<Result<AnnotatedImage>> {
        let build = self.vendor_build.as_ref()?;
        let mut program = Program { options: build.options.clone(), ..self.program.clone() };
        // Compilers differ in the encodings that they read.
        let decoded =
            build.decoded_headers.iter().filter(|(name, _)| super::source::is_header_name(name));
        program.headers.extend(decoded.cloned());
        Some(self.compiler.compile(&program).and_then(|Compiled { image, .. }| match translation {
            Some(translation) => self.attach_notes(image, translation, None),
            None => Ok((image, Notes::default())),
        }))
    }

    fn compile_translation(&self, translation: &mut Translation) -> Result<AnnotatedImage> {
        let mut program = Program {
            name: self.program.name.clone(),
            headers: self.user_files.clone(),
            is_translated: true,
            ..Program::default()
        };
        let mut attempts = 1..MAX_ATTEMPTS;
        loop {
            program.text = translation.render();
            program.options = translation.options().to_vec();
            let error = match self.compiler.compile(&program) {
                Ok(Compiled { image, marks }) => {
                    return self.attach_notes(image, translation, Some(&marks));
                }
                Err(error) if error.kind() == ErrorKind::Compile => error,
                Err(error) => return Err(error),
            };
            let log = error.to_string();
            tracing::trace!(source = program.text, log, "an attempt to compile failed");
            if attempts.next().is_none() || !translation.recover(&log) {
                return Err(error.with_message(translation.explain(&log)));
            }
        }
    }

    fn attach_notes(
        &self,
        image: Vec<u8>,
        translation: &Translation,
        marks: Option<&Marks>,
    ) -> Result<AnnotatedImage> {
        let kernels = self.compiler.inspect(&image)?;
        let symbols: Vec<_> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
        let notes = translation.collect_notes(&symbols, marks);
        let diagnostics = Diagnostics::new(&notes);
        let is_refused =
            |symbol: &&str| notes.kernels.get(*symbol).is_some_and(|note| note.refusal.is_some());
        if symbols.iter().all(is_refused) && diagnostics.refused().len() > 0 {
            let lines = diagnostics
                .refused()
                .map(|(kernel, reason)| format!("\n{kernel} is refused: {reason}"));
            return Err(error!(
                Compile,
                "{} has no kernel that can run:{}",
                self.program.name,
                lines.collect::<String>()
            ));
        }
        if let Some(reason) = translation.find_missing_instance(&symbols) {
            return Err(error!(Compile, "{reason}"));
        }
        Ok((image, notes))
    }
}

fn truncate_log(error: Error) -> Error {
    let log = error.to_string();
    match log.lines().count().saturating_sub(MAX_LOG_LINES) {
        0 => error,
        omitted_count => {
            let start: Vec<_> = log.lines().take(MAX_LOG_LINES).collect();
            error.with_message(format!("{}\n({omitted_count} more lines)", start.join("\n")))
        }
    }
}

fn find_error_lines(log: &str) -> impl Iterator<Item = &str> {
    log.lines().filter(|line| line.contains("error:") || line.contains("error #"))
}

/// Selects the more useful of two compile errors: `vendor_error` if it has fewer errors and is not
/// about a missing header.
fn select_error(dialect_error: Error, vendor_error: Error) -> Error {
    let dialect_log = dialect_error.to_string();
    let vendor_log = vendor_error.to_string();
    let lacks_header =
        ["fatal error", "catastrophic error"].iter().any(|marker| vendor_log.contains(marker));
    let is_shorter = (1..find_error_lines(&dialect_log).count())
        .contains(&find_error_lines(&vendor_log).count());
    if is_shorter && !lacks_header { vendor_error } else { dialect_error }
}
