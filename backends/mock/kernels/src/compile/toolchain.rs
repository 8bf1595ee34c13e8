//! Finding and running the host's C++ compiler.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use corral_core::{Error, ErrorKind, Result};

use super::compile_error;
use crate::image::Target;

const OVERRIDE: &str = "CORRAL_CXX";
const CANDIDATES: [&str; 3] = ["c++", "g++", "clang++"];

/// What a GPU's compiler does, or lets kernels get away with.
const LANGUAGE: &str = "-w -Wno-narrowing -I. -U_FORTIFY_SOURCE -Ulinux -Uunix -fPIC \
    -fsigned-char -fno-strict-aliasing -fno-math-errno \
    -ffp-contract=off -fno-finite-loops -fno-delete-null-pointer-checks -fno-threadsafe-statics";
/// A section for each symbol shows what a kernel reaches; probes keep a large frame in its stack.
const CODE: &str = "-pipe -fvisibility=hidden -ffunction-sections -fdata-sections \
    -ftls-model=local-dynamic -fstack-clash-protection -fno-stack-protector -fno-sanitize-recover=all";
/// On Arm, libgcc's atomic functions bring a constructor, and an image may have none.
const HOST_CODE: &str = if cfg!(target_arch = "aarch64") { "-mno-outline-atomics" } else { "" };
const UNCHECKED: &str = "-O2 -fsanitize=integer-divide-by-zero";
/// The sanitizers' own libraries are never linked: `include/mock/checks.h` receives their calls.
/// Findings get their lines from those calls' return addresses, and the least debug information.
const CHECKED: &str = "-O1 -g1 -fno-optimize-sibling-calls \
    -fsanitize=thread,integer-divide-by-zero,bounds,alignment,return,unreachable";

/// The ABI versions here and in [`CLANG`] leave a template's constraints out of its symbol.
const GCC: &str = "-fabi-version=17 -fwhole-program -fno-gnu-unique -fno-diagnostics-show-caret -fmax-errors=300 \
    -fdiagnostics-column-unit=byte -ftrack-macro-expansion=0";
/// The checks must see the source's loads and no others, so none may be hoisted out of a condition.
const GCC_CHECKED: &str = "--param=tsan-instrument-func-entry-exit=0 \
    --param=tsan-distinguish-volatile=1 -fno-tree-loop-im -fno-tree-cselim";
const CLANG: &str = "-fclang-abi-compat=16 -fno-caret-diagnostics -ferror-limit=300";
const CLANG_CHECKED: &str = "-mllvm -tsan-instrument-func-entry-exit=0 \
    -mllvm -tsan-distinguish-volatile -mllvm -tsan-instrument-read-before-write";

const LINK: &str = "-shared -nostdlib -Wl,--gc-sections,-z,noexecstack,-T,link.ld -lm -lgcc";

/// The instruction set that kernels are compiled for on this host.
pub(crate) fn processor() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("fma")
    {
        return "x86-64-v3";
    }
    std::env::consts::ARCH
}

#[derive(Debug)]
pub(super) struct Toolchain {
    program: PathBuf,
    pub version: String,
    pub is_clang: bool,
}

impl Toolchain {
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Toolchain>> = OnceLock::new();
        let chosen = || std::env::var_os(OVERRIDE).filter(|name| !name.is_empty());
        FOUND.get_or_init(|| Self::search(chosen())).as_ref().map_err(Error::clone)
    }

    fn search(chosen: Option<OsString>) -> Result<Self> {
        let names = chosen.map_or_else(|| CANDIDATES.map(OsString::from).into(), |name| vec![name]);
        names.iter().find_map(|name| Self::probe(name.as_ref())).ok_or_else(|| {
            let message = format!(
                "the mock needs a C++ compiler for kernel source, and could run none of {names:?}. \
                 Install g++ 12 or clang++ 16 or later, or set {OVERRIDE} to the path of one. \
                 Kernels written as Rust closures need no compiler"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn probe(name: &Path) -> Option<Self> {
        // It will run in another directory.
        let is_path = name.components().count() > 1;
        let program = if is_path { std::path::absolute(name).ok()? } else { name.into() };
        let output = Command::new(&program).arg("--version").env("LC_ALL", "C").output().ok()?;
        let version = String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned();
        let is_clang = version.contains("clang");
        output.status.success().then_some(Self { program, version, is_clang })
    }

    pub fn make_compile_command(
        &self,
        directory: &Path,
        target: &Target,
        standard: &str,
        source: &str,
        object: &str,
    ) -> Command {
        let mut command = self.command(directory);
        command.arg(format!("-std=gnu++{standard}")).args(LANGUAGE.split_whitespace());
        command.args(if self.is_clang { CLANG } else { GCC }.split_whitespace());
        if target.processor != std::env::consts::ARCH {
            command.arg(format!("-march={}", target.processor));
        }
        command.arg(format!("-DCORRAL_MOCK_WAVE_WIDTH={}", target.wave_width));
        command.arg(format!("-D__CORRAL_CHECKS={}", u8::from(target.checks)));
        let flags = match (target.checks, self.is_clang) {
            (false, _) => [CODE, UNCHECKED, ""],
            (true, false) => [CODE, CHECKED, GCC_CHECKED],
            (true, true) => [CODE, CHECKED, CLANG_CHECKED],
        };
        command.args(flags.iter().chain([&HOST_CODE]).flat_map(|flags| flags.split_whitespace()));
        // The image must not depend on the scratch directory's name.
        let map = ["-fdebug-prefix-map=".as_ref(), directory.as_os_str(), "=.".as_ref()];
        command.env("PWD", directory).arg(OsString::from_iter(map));
        command.args(["-c", source, "-o", object]);
        command
    }

    pub fn link(&self, directory: &Path, objects: &[&str], library: &str) -> Result<()> {
        let mut command = self.command(directory);
        self.run(command.args(objects).args(["-o", library]).args(LINK.split_whitespace()))
            .map(drop)
    }

    fn command(&self, directory: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(directory)
            .stdin(Stdio::null())
            .env("LC_ALL", "C")
            .env("TMPDIR", directory);
        // These would change the output behind the cache's back, or write files.
        for name in ["CPATH", "CPLUS_INCLUDE_PATH", "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"] {
            command.env_remove(name);
        }
        command
    }

    pub fn run(&self, command: &mut Command) -> Result<Vec<u8>> {
        let program = self.program.display();
        let output = command.output().map_err(|error| {
            Error::new(ErrorKind::Driver, format!("running the C++ compiler {program}: {error}"))
        })?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let log = String::from_utf8_lossy(&output.stderr);
        Err(compile_error(format!("{program} failed ({}):\n{log}", output.status)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_compiler_says_what_was_tried_and_what_to_do() {
        let error = Toolchain::search(Some("no-such-compiler".into())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        let message = error.to_string();
        assert!(message.contains("no-such-compiler") && message.contains(OVERRIDE), "{message}");
    }
}
