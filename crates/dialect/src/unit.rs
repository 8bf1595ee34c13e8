//! A file in its language, preprocessed for one platform.

use std::path::Path;

use crate::headers::matches_any;
use crate::language::detect_language;
use crate::lexer::{Token, TokenKind};
use crate::options::Options;
use crate::preprocess::{Preprocessed, Settings, SourceFiles, preprocess};
use crate::{Error, Input, Language, Platform, Translation};

/// A file's language must not depend on the backend, so it is detected as if for this processor.
const DETECTION_PROCESSOR: &str = "gfx942";

/// The predefined macros that NVRTC defines as nvcc does.
const NVRTC_MACROS: &str = "__cplusplus __CUDACC__ __NVCC__ __CUDA_ARCH* __CUDACC_VER* __LP64__ \
    __global__ __device__ __host__ __shared__ __constant__ __forceinline__ __launch_bounds__ __align__ \
    INFINITY NAN NULL assert";

const CPP20_HEADERS: &str = "concepts compare span ranges cuda/std/concepts";

/// A preprocessed file, with all that decides its image.
#[derive(Debug)]
pub struct Unit {
    pub(crate) platform: Platform,
    pub(crate) language: Language,
    pub(crate) options: Options,
    pub(crate) source: Preprocessed,
    files: SourceFiles,
}

/// How a GPU's compiler can compile a file as it was written, with its own headers.
#[derive(Clone, Debug)]
pub struct VendorBuild {
    /// The compiler's options.
    pub options: Vec<String>,
    /// The headers that are not plain UTF-8, by include name, and their text.
    pub decoded_headers: Vec<(String, String)>,
    /// Whether to try it before the translation, if the file has no host code.
    pub is_preferred: bool,
    /// Whether the compiler reads no other files than [`Unit::iter_dependencies`] and its own.
    pub has_known_dependencies: bool,
}

impl Unit {
    /// Decides the file's language, and reads it and its includes.
    pub fn new(input: &Input<'_>, platform: Platform) -> Result<Self, Error> {
        let mut options = Options::parse(input.options, &platform)?;
        let platform = match (platform, &options.architecture) {
            (Platform::Nvidia(_), Some(architecture)) => Platform::Nvidia(architecture.clone()),
            (platform, _) => platform,
        };
        let mut files = SourceFiles::default();
        let language = match input.language.or(options.language) {
            Some(language) => Ok(language),
            None => {
                let platform = &Platform::Amd(DETECTION_PROCESSOR.into());
                detect_language(input.has_path.then_some(input.name), |language| {
                    preprocess(
                        Settings { input, options: &options, platform, language },
                        &mut files,
                    )
                })
            }
        };
        // On an NVIDIA GPU, both languages mean the same.
        let language = language.or_else(|error| {
            platform.get_amd_processor().map_or(Ok(Language::Cuda), |_| Err(error))
        })?;
        let mut run = |options: &Options| {
            preprocess(Settings { input, options, platform: &platform, language }, &mut files)
        };
        let mut source = run(&options);
        if options.standard.is_none() && needs_cpp20(&source) {
            options.standard = Some(20);
            source = run(&options);
        }
        if let Some(error @ Error::Limit(_)) = source.error {
            return Err(error);
        }
        Ok(Self { platform, language, options, source, files })
    }

    /// Each file on disk that the preprocessor found, with its text if it was read.
    pub fn iter_dependencies(&self) -> impl Iterator<Item = (&Path, Option<&str>)> {
        self.files.dependencies.iter().map(|(path, text)| (path.as_path(), text.as_deref()))
    }

    /// Whether preprocessing reached the end of the file, and found or knew every header.
    pub fn is_complete(&self) -> bool {
        self.source.error.is_none()
            && !self.source.system_includes.iter().any(|include| include.is_unknown())
    }

    /// `None` if the platform's compiler would give the file another meaning.
    pub fn get_vendor_build(&self) -> Option<VendorBuild> {
        let source = &self.source;
        let mut options = self.options.format_compiler_options();
        let tests_any = |patterns| {
            source
                .conditionals
                .iter()
                .flat_map(|test| &test.names)
                .any(|name| matches_any(name, patterns))
        };
        let is_for_runtime_compiler = tests_any("__CUDACC_RTC__ __HIPCC_RTC__");
        let is_preferred = match (&self.platform, self.language) {
            (Platform::Nvidia(_), _) if is_for_runtime_compiler => true,
            (Platform::Nvidia(_), _) => {
                // The file must take the branches that it takes under nvcc.
                let tested = source.tested_macros.iter();
                let missing: Vec<_> =
                    tested.filter(|(name, _)| !matches_any(name, NVRTC_MACROS)).collect();
                options.extend(missing.iter().map(|(name, value)| format!("-D{name}={value}")));
                missing.is_empty()
            }
            // The dialect knows only the default wave width, and not which intrinsics a GPU has.
            (Platform::Amd(_), Language::Hip) => {
                options.iter().any(|option| option == "-mwavefrontsize64")
                    || tests_any("__builtin_amdgcn_*")
            }
            _ => return None,
        };
        options.extend(self.options.format_preprocessor_options(&self.platform));
        Some(VendorBuild {
            options,
            decoded_headers: source.decoded_headers.clone(),
            is_preferred,
            has_known_dependencies: source.error.is_none()
                && (!is_for_runtime_compiler || self.files.dependencies.is_empty()),
        })
    }

    /// Translates the file, or only the `kernels` with these C++ names if there are any.
    pub fn translate(mut self, kernels: &[String]) -> Result<Translation, Error> {
        self.source.error.take().map_or_else(|| Translation::new(self, kernels), Err)
    }
}

/// Whether a file has syntax or headers that C++17 lacks, so that it has no meaning there.
fn needs_cpp20(source: &Preprocessed) -> bool {
    let is_word = |token: &Token| token.kind == TokenKind::Word;
    let is_defaulted_equality = |declaration: &[Token]| {
        declaration.last().is_some_and(|last| last.is("default"))
            && declaration
                .array_windows()
                .any(|[keyword, name]| keyword.is("operator") && name.is("=="))
    };
    source.find_include(CPP20_HEADERS).is_some()
        || source.tokens.split(|token| token.is(";") || token.is("}")).any(is_defaulted_equality)
        || source.tokens.array_windows().any(|[previous, token, next, after_next]| {
            match &*token.text {
                "concept" => previous.is(">") && is_word(next),
                "requires" => {
                    is_word(next) || next.is("(") && (previous.is(">") || previous.is(")"))
                }
                "consteval" | "constinit" => is_word(next),
                "using" => next.is("enum"),
                "<=>" => true,
                // A lambda's template parameters: two words in a row are no operand.
                "<" => {
                    previous.is("]")
                        && is_word(next)
                        && is_word(after_next)
                        && !matches_any(&after_next.text, "and or")
                        && !next.is("sizeof")
                }
                _ => false,
            }
        })
}
