//! Compiler options, in nvcc's and hipcc's spellings.

use std::path::PathBuf;

use crate::lexer::is_one_of;
use crate::{Error, Language, Platform};

const FLUSH_SUBNORMALS: &str = "-fgpu-flush-denormals-to-zero";

/// Options that tune code: their spellings without leading dashes, then what NVRTC and Clang get.
/// The mock gets none.
#[rustfmt::skip]
const TUNING_EQUIVALENTS: &[(&str, &str, &str)] = &[
    // Not -ffast-math, which also assumes that no value is infinite or NaN.
    ("use_fast_math use-fast-math", "--use_fast_math", "-fgpu-flush-denormals-to-zero -fno-hip-fp32-correctly-rounded-divide-sqrt"),
    ("ffast-math", "--use_fast_math", "-ffast-math"),
    ("ftz=true fgpu-flush-denormals-to-zero", "--ftz=true", FLUSH_SUBNORMALS),
    ("ftz=false fno-gpu-flush-denormals-to-zero", "--ftz=false", "-fno-gpu-flush-denormals-to-zero"),
    ("fmad=false ffp-contract=off", "--fmad=false", "-ffp-contract=off"),
    // Clang has one switch for division and square root, so relaxing only one changes nothing.
    ("prec-div=true", "--prec-div=true", "-fhip-fp32-correctly-rounded-divide-sqrt"),
    ("prec-sqrt=true", "--prec-sqrt=true", "-fhip-fp32-correctly-rounded-divide-sqrt"),
];

/// Tuning options of one compiler, which the others do without. A name that ends in `=` takes a value.
const NVRTC_TUNING: &str = "G lineinfo generate-line-info device-debug disable-warnings restrict \
    extra-device-vectorization default-device device-as-default-execution-space device-int128 \
    maxrregcount= ftz= prec-div= prec-sqrt= fmad= dopt= rdc= relocatable-device-code= Xptxas= \
    ptxas-options= diag-suppress= split-compile=";
const CLANG_TUNING: &str = "O O0 O1 O2 O3 Os Oz Ofast g g0 g1 g2 g3 pedantic fno-fast-math \
    ffinite-math-only fno-finite-math-only funsafe-math-optimizations fno-math-errno \
    fno-signed-zeros fno-strict-aliasing funroll-loops fno-unroll-loops fno-exceptions fno-rtti \
    fPIC fgpu-rdc fno-gpu-rdc fgpu-approx-transcendentals fhip-fp32-correctly-rounded-divide-sqrt \
    fno-hip-fp32-correctly-rounded-divide-sqrt munsafe-fp-atomics mno-unsafe-fp-atomics \
    mwavefrontsize64 mno-wavefrontsize64 mcumode mno-cumode mcode-object-version= ffp-contract= \
    gpu-max-threads-per-block=";

/// Options that concern nvcc's driver or its host compiler, or that the dialect always has.
const IGNORED: &str = "w v verbose m64 expt-relaxed-constexpr expt-extended-lambda extended-lambda \
    Xcompiler= compiler-options= Xcudafe= Xfatbin= threads= default-stream= optimize= \
    static-global-template-stub=";

/// These go to a GPU's compiler, which knows whether it can follow them.
const ARCHITECTURE: &str = "arch= gpu-architecture= code= gpu-code= gencode= generate-code= \
    offload-arch= amdgpu-target= mcpu=";

const PREPROCESSOR: &str = "D= define-macro= U= undefine-macro= I= include-path= isystem= \
    system-include= iquote= include= pre-include= std= x=";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MacroOption {
    /// `NAME` or `NAME=VALUE`.
    Define(String),
    Undefine(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// The year of the C++ standard, from 17.
    pub standard: Option<u8>,
    pub language: Option<Language>,
    /// NVRTC's architecture, if an option changes it.
    pub architecture: Option<String>,
    pub macros: Vec<MacroOption>,
    pub quote_directories: Vec<PathBuf>,
    /// Those of `-I`, and then those of `-isystem`.
    pub include_directories: Vec<PathBuf>,
    system_directory_count: usize,
    pub pre_includes: Vec<String>,
    /// The remaining options, as the platform's compiler spells them.
    compiler_options: Vec<String>,
}

impl Options {
    pub fn parse(arguments: &[String], platform: &Platform) -> Result<Self, Error> {
        let mut options = Self::default();
        // nvcc's -Werror takes a value, and Clang's does not.
        let mut remaining =
            arguments.iter().map(String::as_str).filter(|argument| *argument != "all-warnings");
        while let Some(argument) = remaining.next() {
            let (name, mut value) = split_option(argument);
            let key = format!("{name}=");
            let tables = [PREPROCESSOR, ARCHITECTURE, IGNORED, NVRTC_TUNING, CLANG_TUNING];
            if value.is_none() && tables.iter().any(|table| is_one_of(&key, table)) {
                let missing = || format!("the compiler option {argument:?} needs a value");
                value = Some(remaining.next().ok_or_else(|| Error::InvalidOption(missing()))?);
            }
            match value {
                Some(value) if is_one_of(&key, PREPROCESSOR) => {
                    options.add_preprocessor_option(name, value).ok_or_else(|| {
                        Error::InvalidOption(format!(
                            "the compiler option {argument:?} has an invalid value: {value:?}"
                        ))
                    })?;
                }
                _ => options.add_compiler_option(argument, name, value, platform),
            }
        }
        Ok(options)
    }

    /// `None` if `value` is invalid.
    fn add_preprocessor_option(&mut self, name: &str, value: &str) -> Option<()> {
        let identifier = value.split(['=', '(']).next()?;
        let is_macro = identifier.starts_with(|c: char| !c.is_ascii_digit())
            && identifier.chars().all(|c| c == '_' || c.is_alphanumeric());
        match name {
            "D" | "define-macro" | "U" | "undefine-macro" if !is_macro => return None,
            "D" | "define-macro" => self.macros.push(MacroOption::Define(value.into())),
            "U" | "undefine-macro" => self.macros.push(MacroOption::Undefine(value.into())),
            "iquote" => self.quote_directories.push(std::path::absolute(value).ok()?),
            "include" | "pre-include" => self.pre_includes.push(value.into()),
            "x" => self.language = Some(value.parse().ok()?),
            "std" => {
                self.standard = Some(match value.split_once("++")?.1 {
                    // The dialect's headers need C++17.
                    "03" | "11" | "14" | "17" | "1z" => 17,
                    "20" | "2a" => 20,
                    "23" | "2b" => 23,
                    _ => return None,
                });
            }
            "isystem" | "system-include" => {
                self.include_directories.push(std::path::absolute(value).ok()?);
                self.system_directory_count += 1;
            }
            _ => {
                let index = self.include_directories.len() - self.system_directory_count;
                self.include_directories.insert(index, std::path::absolute(value).ok()?);
            }
        }
        Some(())
    }

    fn add_compiler_option(
        &mut self,
        argument: &str,
        name: &str,
        value: Option<&str>,
        platform: &Platform,
    ) {
        let key = if value.is_some() { format!("{name}=") } else { name.into() };
        let spelling = format!("{key}{}", value.unwrap_or_default());
        if is_one_of(&spelling, "use_fast_math use-fast-math") {
            self.macros.push(MacroOption::Define("__USE_FAST_MATH__".into()));
        }
        if is_one_of(&spelling, "G device-debug") {
            self.macros.push(MacroOption::Define("__CUDACC_DEBUG__".into()));
        }
        // nvcc's host compiler also preprocesses device code.
        if is_one_of(name, "Xcompiler compiler-options") {
            for (name, value) in value.unwrap_or_default().split([',', ' ']).map(split_option) {
                if let ("D" | "U" | "I", Some(value)) = (name, value) {
                    self.add_preprocessor_option(name, value);
                }
            }
        }
        let capability =
            value.filter(|_| is_one_of(name, "arch gpu-architecture")).and_then(|value| {
                value
                    .strip_prefix("sm_")
                    .or(value.strip_prefix("compute_"))?
                    .trim_end_matches(['a', 'f'])
                    .parse::<u32>()
                    .ok()
            });
        if let Some(capability) = capability.filter(|_| !matches!(platform, Platform::Nvidia(_))) {
            // The features of later GPUs are refused, so a file must not take their branches.
            return self
                .macros
                .push(MacroOption::Define(format!("__CUDA_ARCH__={}0", capability.min(89))));
        }
        let equivalents = TUNING_EQUIVALENTS.iter().find(|row| is_one_of(&spelling, row.0));
        // With a comma it would be `-Wl,` or the like, which is no warning.
        let is_warning = name.starts_with('W') && !argument.contains(',');
        let is_for_clang = is_warning || is_one_of(&key, CLANG_TUNING);
        let is_for_nvrtc = is_one_of(&key, NVRTC_TUNING);
        let is_architecture = is_one_of(&key, ARCHITECTURE);
        match (platform, equivalents) {
            (Platform::Nvidia(_), Some((_, options, _)))
            | (Platform::Amd(_), Some((.., options))) => {
                self.compiler_options.extend(options.split(' ').map(String::from));
            }
            (Platform::Mock(_), Some(_)) => {}
            (Platform::Mock(_), _) if is_for_clang || is_for_nvrtc || is_architecture => {}
            (Platform::Nvidia(_), _) if is_for_clang => {}
            (Platform::Amd(_), _) if is_for_nvrtc => {}
            _ if is_one_of(&key, IGNORED) => {}
            _ => {
                if is_one_of(name, "arch gpu-architecture") {
                    self.architecture = value.map(String::from);
                }
                let joined = value.filter(|value| !argument.ends_with(&format!("={value}")));
                self.compiler_options
                    .push(joined.map_or(argument.into(), |value| format!("{argument}={value}")));
            }
        }
    }

    /// The options for a compiler that gets preprocessed text.
    pub fn format_compiler_options(&self) -> Vec<String> {
        let standard =
            self.standard.filter(|&year| year > 17).map(|year| format!("-std=c++{year}"));
        standard.into_iter().chain(self.compiler_options.iter().cloned()).collect()
    }

    /// The options that give a GPU compiler's own preprocessor the same macros and files.
    pub fn format_preprocessor_options(&self, platform: &Platform) -> Vec<String> {
        let macros = self.macros.iter().map(|option| match option {
            MacroOption::Define(definition) => format!("-D{definition}"),
            MacroOption::Undefine(name) => format!("-U{name}"),
        });
        let directories = self.quote_directories.iter().chain(&self.include_directories);
        let directories = directories.map(|directory| format!("-I{}", directory.display()));
        let flag = if matches!(platform, Platform::Amd(_)) { "--include" } else { "--pre-include" };
        let pre_includes = self.pre_includes.iter().map(|name| format!("{flag}={name}"));
        macros.chain(directories).chain(pre_includes).collect()
    }
}

/// The name without its dashes, since nvcc takes one or two, and any attached value.
fn split_option(argument: &str) -> (&str, Option<&str>) {
    let Some(bare) = argument.strip_prefix("--").or(argument.strip_prefix('-')) else {
        return ("", None);
    };
    let has_attached_value =
        |name: &&str| bare.starts_with(name) && !bare[name.len()..].starts_with('=');
    match ["D", "U", "I", "isystem", "iquote"].into_iter().find(has_attached_value) {
        Some(name) => (name, Some(&bare[name.len()..]).filter(|value| !value.is_empty())),
        None => bare.split_once('=').map_or((bare, None), |(name, value)| (name, Some(value))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compiler_gets_the_tuning_options_that_it_knows() {
        let arguments =
            "-O3 -ftz true -maxrregcount 64 -Xcompiler -fPIC -Wall -ffp-contract=off -odd";
        let arguments: Vec<_> = arguments.split(' ').map(String::from).collect();
        for (platform, expected) in [
            (Platform::Nvidia("sm_90".into()), "--ftz=true -maxrregcount=64 --fmad=false -odd"),
            (
                Platform::Amd("gfx942".into()),
                "-O3 -fgpu-flush-denormals-to-zero -Wall -ffp-contract=off -odd",
            ),
            (Platform::Mock("gfx942".into()), "-odd"),
        ] {
            let options = Options::parse(&arguments, &platform).unwrap();
            assert_eq!(options.compiler_options.join(" "), expected);
        }
    }
}
