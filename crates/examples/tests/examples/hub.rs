//! The downloader, against a server of the test's own on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread;
use std::time::Duration;

use corral_examples::hub::{Hub, Published};

use crate::command::assert_error;

const ABC: Published<'static> = Published {
    repository: "owner/name",
    revision: "1234",
    bytes: 3,
    sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
};
const OK_REPLY: &str = "200 OK\r\nContent-Length: 3\r\n\r\nabc";
const NOT_FOUND_REPLY: &str = "404 Not Found\r\nContent-Length: 0\r\n\r\n";
const NO_REPLY: &str = "";
const PARTIAL_BODY: &str = "200 OK\r\nContent-Length: 3\r\n\r\na";

/// A hub whose server sends `replies`, one per connection. After [`NO_REPLY`] or [`PARTIAL_BODY`]
/// it stalls until the client disconnects.
fn start_hub(cache: &Path, replies: &'static [&str]) -> Hub {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (reply, connection) in replies.iter().zip(listener.incoming()) {
            let mut connection = connection.unwrap();
            let lines = BufReader::new(&connection).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert!(request[0].starts_with("GET /owner/name/resolve/1234/model.safetensors"));
            if *reply != NO_REPLY {
                write!(connection, "HTTP/1.1 {reply}").unwrap();
            }
            if [NO_REPLY, PARTIAL_BODY].contains(reply) {
                _ = connection.read(&mut [0]);
            }
        }
    });
    Hub { endpoint, cache: cache.into(), timeout: Duration::from_secs(60) }
}

#[test]
fn downloads_once_and_again_when_the_copy_is_damaged() {
    const MOVED: &str = "302 Found\r\nLocation: /owner/name/resolve/1234/model.safetensors?moved\r\n\
                         Connection: close\r\nContent-Length: 0\r\n\r\n";
    let cache = tempfile::tempdir().unwrap();
    let directory = cache.path().join("owner/name");
    assert_eq!(start_hub(cache.path(), &[MOVED, OK_REPLY]).fetch(&ABC).unwrap(), b"abc");
    assert_eq!(start_hub(cache.path(), &[NOT_FOUND_REPLY]).fetch(&ABC).unwrap(), b"abc");
    fs::write(directory.join("model.safetensors"), "abd").unwrap();
    assert_eq!(start_hub(cache.path(), &[OK_REPLY]).fetch(&ABC).unwrap(), b"abc");
    assert_eq!(fs::read(directory.join("model.safetensors")).unwrap(), b"abc");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 1);
}

#[test]
fn a_failed_download_reports_its_cause_and_leaves_no_file() {
    let cache = tempfile::tempdir().unwrap();
    let fetch = |replies| start_hub(cache.path(), replies).fetch(&ABC);
    assert_error(fetch(&[NOT_FOUND_REPLY]), "404");
    assert_error(fetch(&["200 OK\r\nContent-Length: 3\r\n\r\nab"]), "stopped at 2 of 3 bytes");
    assert_error(fetch(&["200 OK\r\nContent-Length: 2\r\n\r\nab"]), "has 2 bytes, expected 3");
    assert_error(fetch(&["200 OK\r\nContent-Length: 6\r\n\r\n<html>"]), "more than 3 bytes");
    assert_error(fetch(&["200 OK\r\nContent-Length: 3\r\n\r\nabd"]), "SHA-256 is a52d159f");
    for replies in [&[NO_REPLY], &[PARTIAL_BODY]] {
        let stalled =
            Hub { timeout: Duration::from_millis(100), ..start_hub(cache.path(), replies) };
        assert_error(stalled.fetch(&ABC), "timeout");
    }
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
}

#[test]
fn a_cache_that_cannot_be_written_does_not_stop_the_run() {
    let not_a_directory = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(start_hub(not_a_directory.path(), &[OK_REPLY]).fetch(&ABC).unwrap(), b"abc");
}
