//! Running a bundle on another machine, which needs only a POSIX shell and `tar`.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::bundle::{self, Bundle, DIRECTORY};
use crate::process::{self, quote};
use crate::report_files::FILE_NAMES;
use crate::suite::{SUITE, Suite};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Another machine")]
pub struct Remote {
    /// Run the suite on this machine, named as for ssh, and bring the reports back.
    #[arg(long = "ssh", value_name = "HOST", requires = "backend", value_parser = parse_host)]
    pub host: Option<String>,
    /// A configuration file for ssh, in place of ~/.ssh/config.
    #[arg(long = "ssh-config", value_name = "FILE", requires = "host")]
    config: Option<PathBuf>,
}

fn parse_host(text: &str) -> Result<String> {
    ensure!(!text.is_empty() && !text.starts_with('-'), "expected HOST, USER@HOST or ssh://…");
    Ok(text.to_owned())
}

impl Remote {
    pub fn run(&self, host: &str, bundle: &Bundle, suite: &Suite) -> Result<bool> {
        let name = format!("corral-{:016x}", RandomState::new().hash_one(std::process::id()));
        let session = Session { host, config: self.config.as_deref(), name };
        session.upload(bundle).with_context(|| format!("cannot copy the bundle to {host}"))?;

        let verdict = session.run_suite(bundle, suite);
        let fetched = match &suite.report {
            Some(directory) if verdict.is_ok() => session.fetch_reports(directory),
            _ => Ok(()),
        };
        if let Err(error) = session.clean_up() {
            eprintln!(
                "warning: {} is left in {host}'s temporary directory: {error:#}",
                session.name
            );
        }
        fetched.with_context(|| format!("cannot bring the reports back from {host}"))?;
        verdict
    }
}

/// A scratch directory on the other machine.
#[derive(Debug)]
struct Session<'a> {
    host: &'a str,
    config: Option<&'a Path>,
    name: String,
}

impl Session<'_> {
    /// A command that runs `script` there, with `$dir` naming the scratch directory. The login shell
    /// may be of any kind, so all it does is start `sh`.
    fn make_command(&self, script: &str) -> Result<Command> {
        let script = format!(r#"dir="${{TMPDIR:-/tmp}}/{}"; {script}"#, self.name);
        let mut ssh = Command::new("ssh");
        if let Some(config) = self.config {
            ssh.arg("-F").arg(config);
        }
        // A machine that a GPU fault takes down must end the run rather than hang it.
        ssh.args(["-T", "-o", "ServerAliveInterval=30", "--", self.host]);
        ssh.arg(quote(["sh", "-c", &script])?).stdin(Stdio::null());
        Ok(ssh)
    }

    fn upload(&self, bundle: &Bundle) -> Result<()> {
        eprintln!("copying the bundle to {}", self.host);
        let script =
            r#"mkdir -m 700 "$dir" || exit; tar -C "$dir" -xzf - || { rm -rf "$dir"; exit 1; }"#;
        process::run(self.make_command(script)?.stdin(File::open(bundle.archive())?))
    }

    fn run_suite(&self, bundle: &Bundle, suite: &Suite) -> Result<bool> {
        let runner = quote(suite.runner())?;
        let report = if suite.report.is_some() { r#"--report "$dir/report""# } else { "" };
        let arguments = quote(suite.list_arguments(bundle.commit())?)?;
        let script = format!(r#"exec {runner} "$dir/{DIRECTORY}/{SUITE}" {report} {arguments}"#);
        suite.judge(&mut self.make_command(&script)?)
    }

    fn fetch_reports(&self, directory: &Path) -> Result<()> {
        let script = format!(r#"tar -C "$dir/report" -cf - {}"#, quote(FILE_NAMES)?);
        let mut archive = tempfile::tempfile()?;
        process::run(self.make_command(&script)?.stdout(archive.try_clone()?))?;
        archive.rewind()?;
        process::run(bundle::make_tar_command(directory, "-xf").args(FILE_NAMES).stdin(archive))
    }

    fn clean_up(&self) -> Result<()> {
        process::run(self.make_command(r#"rm -rf "$dir""#)?.stdout(Stdio::null()))
    }
}
