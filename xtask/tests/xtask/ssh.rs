//! `--ssh`, against a real sshd on loopback with keys made for the test.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use crate::fixture::{AWKWARD, ECHO, FAIL, Outcome, PASS, Scratch};

struct Server {
    sshd: Child,
    files: Scratch,
}

impl Server {
    fn start() -> Self {
        let files = Scratch::new();
        for key in ["host_key", "user_key"] {
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(files.path(key));
            assert!(keygen.status().expect("ssh-keygen is installed").success());
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let dir = files.path("").display().to_string();
        std::fs::create_dir(files.path("remote tmp")).unwrap();
        files.write("known_hosts", &format!("[127.0.0.1]:{port} {}", files.read("host_key.pub")));
        let server = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey \"{dir}host_key\"\nPidFile none\n\
             AuthorizedKeysFile \"{dir}user_key.pub\"\nStrictModes no\n\
             AuthenticationMethods publickey\nSetEnv \"TMPDIR={dir}remote tmp\"\n"
        );
        let client = format!(
            "HostName 127.0.0.1\nPort {port}\nIdentityFile \"{dir}user_key\"\nIdentitiesOnly yes\n\
             IdentityAgent none\nUserKnownHostsFile \"{dir}known_hosts\"\nBatchMode yes\n"
        );
        files.write("sshd_config", &server);
        files.write("ssh_config", &client);

        let mut command = Command::new(find_sshd());
        command.args(["-D", "-E"]).arg(files.path("log")).arg("-f").arg(files.path("sshd_config"));
        let mut server = Self { sshd: command.spawn().unwrap(), files };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(server.sshd.try_wait().unwrap().is_none(), "{}", server.files.read("log"));
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    /// Runs the suite over ssh, and checks that nothing stays behind there.
    fn test(&self, scratch: &Scratch, args: &[&str]) -> Outcome {
        let config = format!("--ssh-config={}", self.files.path("ssh_config").display());
        let outcome = scratch.test(&[&["--ssh=localhost", &config], args].concat());
        assert_eq!(self.files.path("remote tmp").read_dir().unwrap().count(), 0, "{outcome:#?}");
        outcome
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.sshd.kill();
        let _ = self.sshd.wait();
    }
}

/// sshd must be started by its full path.
fn find_sshd() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories
        .map(|directory| directory.join("sshd"))
        .find(|sshd| sshd.is_file())
        .expect("sshd is installed")
}

#[test]
#[ignore = "needs OpenSSH's sshd"]
fn the_suite_runs_there_and_its_reports_come_back() {
    let scratch = Scratch::with_suite(&[ECHO, r#"echo "<$A> from $SSH_CLIENT""#, PASS]);
    let filter = format!("--filter={AWKWARD}");
    let args = ["--report=out", "--runner=env 'A=x $y'", &filter];
    let outcome = Server::start().test(&scratch, &args);
    outcome.assert_prints(&format!("[--commit=abc123][--][{AWKWARD}]\n<x $y> from 127.0.0.1 "));
    assert!(outcome.stdout.ends_with("\n3 passed, 0 failed, 1 skipped\n"));
    for file in ["report.json", "junit.xml", "summary.md"] {
        assert_eq!(scratch.read(&format!("out/{file}")), format!("new {file}\n"));
    }
}

#[test]
#[ignore = "needs OpenSSH's sshd"]
fn a_failing_run_fails_and_still_brings_its_reports() {
    let scratch = Scratch::with_suite(&[ECHO, FAIL]);
    assert!(!Server::start().test(&scratch, &["--report=out"]).success);
    assert_eq!(scratch.read("out/report.json"), "new report.json\n");
}

#[test]
#[ignore = "needs OpenSSH's sshd"]
fn missing_devices_reports_and_keys_are_each_named() {
    let server = Server::start();
    let no_device = Scratch::with_suite(&["echo 'no libamdhip64' >&2; exit 2"]);
    server.test(&no_device, &["--report=out"]).assert_fails_with("no libamdhip64");

    let silent = Scratch::with_suite(&[PASS]);
    server.test(&silent, &["--report=out"]).assert_fails_with("cannot bring the reports back");

    server.files.write("user_key.pub", "");
    server.test(&silent, &[]).assert_fails_with("cannot copy the bundle to localhost");
}

#[test]
fn a_host_cannot_be_an_option() {
    Scratch::new().test(&["--ssh=-V"]).assert_fails_with("expected HOST");
}
