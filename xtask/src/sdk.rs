//! `cargo xtask sdk rocm`: Debian's ROCm packages in a directory, for machines with no ROCm.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::{self, quote};
use crate::{bundle, cargo};

#[derive(Debug, clap::Subcommand)]
pub enum Sdk {
    /// Debian's ROCm libraries and headers. Needs mmdebstrap, and about 7 GB while it works.
    Rocm(Rocm),
}

impl Sdk {
    pub fn run(&self) -> Result<()> {
        match self {
            Self::Rocm(rocm) => rocm.run(),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Rocm {
    /// The ROCm release.
    #[arg(long, default_value = "7.2", value_parser = parse_release, value_name = "6.4|7.2")]
    version: &'static Release,
    /// The directory to make [default: target/sdk/rocm-VERSION]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// A Debian mirror or snapshot [default: the one that this machine's apt uses]
    #[arg(long, value_name = "URL", value_parser = parse_mirror)]
    mirror: Option<String>,
    /// Accept Release files past their date, as a snapshot's are. Signatures are still checked.
    #[arg(long)]
    allow_expired: bool,
    /// Print the mmdebstrap command, and do nothing.
    #[arg(long)]
    dry_run: bool,
}

/// Where Debian keeps a release of ROCm.
#[derive(Debug)]
struct Release {
    version: &'static str,
    suite: &'static str,
    /// The packages whose names carry this release's sonames.
    libraries: &'static [&'static str],
}

const RELEASES: &[Release] = &[
    Release {
        version: "6.4",
        suite: "sid",
        libraries: &["libamdhip64-6", "libhiprtc6", "libhiprtc-builtins6", "librocblas4"],
    },
    Release {
        version: "7.2",
        suite: "experimental",
        libraries: &[
            "libamdhip64-7",
            "libhiprtc7",
            "libhiprtc-builtins7",
            "librocblas5",
            "libhipblaslt1",
            "libhipblaslt-dev",
            "libhipblas-common-dev",
            "librccl1",
            "librccl-dev",
            "librocm-core1",
        ],
    },
];

const COMMON_PACKAGES: &[&str] = &[
    "libamd-comgr3",
    "libhsa-runtime64-1",
    "libmiopen1",
    "libamd-comgr-dev",
    "libamdhip64-dev",
    "libhsa-runtime-dev",
    "librocblas-dev",
    "libmiopen-dev",
];

/// MIOpen compiles its kernels at run time, and they include the C++ standard library's headers.
/// Their own package is named after GCC's version, so this one selects the default version.
const CPP_HEADERS_PACKAGE: &str = "g++";

fn parse_release(version: &str) -> Result<&'static Release> {
    RELEASES.iter().find(|release| release.version == version).context("expected 6.4 or 7.2")
}

/// The URL goes into a line of sources.list, where a space would start another field.
fn parse_mirror(url: &str) -> Result<String> {
    let is_url = url.starts_with(|c: char| c.is_ascii_alphabetic()) && url.contains(":/");
    ensure!(is_url && !url.contains(char::is_whitespace), "expected a URL with no spaces");
    Ok(url.to_owned())
}

impl Rocm {
    fn run(&self) -> Result<()> {
        let version = self.version.version;
        let default = || cargo::get_workspace_root().join(format!("target/sdk/rocm-{version}"));
        let dir = std::path::absolute(self.dir.clone().unwrap_or_else(default))?;
        let mirror = self.mirror.clone().map_or_else(find_apt_mirror, Ok)?;
        let arguments = self.mmdebstrap_arguments(&mirror);
        if self.dry_run {
            println!("mmdebstrap {}", quote(&arguments)?);
            return Ok(());
        }
        let is_unused =
            !dir.exists() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_unused, "{} is in use; remove it, or name another with --dir", dir.display());

        // The directory appears whole or not at all.
        let parent = dir.parent().context("--dir has no parent directory")?;
        let partial = std::fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().prefix(".partial-").tempdir_in(parent))
            .with_context(|| format!("cannot write in {}", parent.display()))?;
        let root = partial.path().join("root");
        std::fs::create_dir(&root)?;
        run_mmdebstrap(&arguments, &root)?;
        let installed = read_hip_version(&root)?;
        ensure!(
            installed == version,
            "Debian {} now has ROCm {installed}, not {version}; give --mirror an older snapshot",
            self.version.suite
        );
        write_runner(&root.join("run"))?;
        std::fs::rename(&root, &dir).with_context(|| format!("cannot make {}", dir.display()))?;

        let runner = quote([dir.join("run").to_string_lossy()])?;
        println!("ROCm {version} is in {}. To use it:", dir.display());
        println!("  {runner} PROGRAM [ARGS]");
        println!("  cargo xtask test --backend rocm --runner {}", quote([&runner])?);
        println!("  cargo xtask bindgen --check --root {}", quote([dir.to_string_lossy()])?);
        Ok(())
    }

    fn mmdebstrap_arguments(&self, mirror: &str) -> Vec<String> {
        let Release { suite, libraries, .. } = self.version;
        let rocm_packages = libraries.iter().chain(COMMON_PACKAGES).map(|p| format!("{p}/{suite}"));
        let packages = rocm_packages.chain([CPP_HEADERS_PACKAGE.to_owned()]);
        let mut arguments = vec![
            "--variant=apt".to_owned(),
            "--format=tar".to_owned(),
            format!("--include={}", packages.collect::<Vec<_>>().join(",")),
            format!("--aptopt=APT::Default-Release \"{suite}\""),
            format!("--aptopt=Acquire::Check-Valid-Until \"{}\"", !self.allow_expired),
            "sid".to_owned(),
            "-".to_owned(),
            format!("deb {mirror} sid main"),
        ];
        if *suite != "sid" {
            arguments.push(format!("deb {mirror} {suite} main"));
        }
        arguments
    }
}

fn find_apt_mirror() -> Result<String> {
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]);
    let mirrors = process::read(&mut apt).unwrap_or_default();
    mirrors.lines().next().map(str::to_owned).context(
        "apt knows no Debian mirror here; name one with --mirror URL \
         (on Debian, `apt-get update` may be enough)",
    )
}

/// Going through tar leaves files that the caller owns, whichever way mmdebstrap became root.
fn run_mmdebstrap(arguments: &[String], root: &Path) -> Result<()> {
    let mut mmdebstrap = Command::new("mmdebstrap")
        .args(arguments)
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run mmdebstrap; install it and debian-archive-keyring")?;
    let archive = mmdebstrap.stdout.take().context("mmdebstrap's output is not piped")?;
    let members = ["./usr", "./etc/ld.so.cache"];
    let unpacked = process::run(bundle::make_tar_command(root, "-xf").args(members).stdin(archive));
    let status = mmdebstrap.wait()?;
    ensure!(
        status.success(),
        "mmdebstrap failed ({status}); if it says that a Release file has expired and the mirror \
         is a snapshot, pass --allow-expired"
    );
    unpacked
}

fn read_hip_version(root: &Path) -> Result<String> {
    let header = std::fs::read_to_string(root.join("usr/include/hip/hip_version.h"))
        .context("the packages hold no hip/hip_version.h")?;
    let part = |name| {
        let define = format!("#define HIP_VERSION_{name} ");
        let value = header.lines().find_map(|line| line.strip_prefix(&define));
        value.map(str::trim).with_context(|| format!("hip_version.h has no {name} version"))
    };
    Ok(format!("{}.{}", part("MAJOR")?, part("MINOR")?))
}

fn write_runner(path: &Path) -> Result<()> {
    std::fs::write(path, include_str!("sdk-run.sh"))?;
    #[cfg(unix)]
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}
