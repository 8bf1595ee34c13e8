//! Downloading a model's file from Hugging Face, once.

use std::env;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use crate::cli;
use crate::weights::{Checkpoint, Weights};

/// One exact version of a repository's `model.safetensors`.
#[derive(Clone, Copy, Debug)]
pub struct Published<'a> {
    /// Such as `openai-community/gpt2`.
    pub repository: &'a str,
    /// The commit.
    pub revision: &'a str,
    /// The file's size.
    pub bytes: usize,
    /// The file's SHA-256, in lower-case hexadecimal.
    pub sha256: &'a str,
}

impl Published<'_> {
    /// Loads the weights through [the user's hub](Hub::from_environment).
    pub fn weights(&self) -> Result<Weights> {
        Checkpoint::new(Hub::from_environment()?.fetch(self)?, self.repository)
            .map(Weights::Trained)
    }

    fn verify(&self, contents: &[u8]) -> Result<()> {
        let size = contents.len();
        ensure!(size == self.bytes, "the file has {size} bytes, expected {}", self.bytes);
        let sha256 = hex::encode(Sha256::digest(contents));
        ensure!(sha256 == self.sha256, "the file's SHA-256 is {sha256}, expected {}", self.sha256);
        Ok(())
    }
}

/// A server, and the directory that keeps what came from it.
#[derive(Clone, Debug)]
pub struct Hub {
    /// The address before a repository's name.
    pub endpoint: String,
    /// Holds `OWNER/NAME/model.safetensors`.
    pub cache: PathBuf,
    /// The limit for resolving, for connecting, and for each read. A whole download has none.
    pub timeout: Duration,
}

impl Hub {
    /// Follows `HF_ENDPOINT`, `HF_HUB_DOWNLOAD_TIMEOUT` and `CORRAL_MODELS_DIR`.
    pub fn from_environment() -> Result<Self> {
        let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let directory =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = || directory("XDG_CACHE_HOME").or(Some(env::home_dir()?.join(".cache")));
        let cache = directory("CORRAL_MODELS_DIR")
            .or_else(|| Some(user_cache()?.join("corral/models")))
            .context("there is no home directory to keep models in; set CORRAL_MODELS_DIR")?;
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").unwrap_or("60".into());
        let seconds: u32 = seconds.trim().parse().with_context(|| {
            format!("HF_HUB_DOWNLOAD_TIMEOUT is {seconds:?}, not a whole number of seconds")
        })?;
        let endpoint = text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Ok(Self { endpoint, cache, timeout: Duration::from_secs(seconds.into()) })
    }

    /// The file's verified contents: from the cache, or else downloaded and put there.
    ///
    /// The model needs them in memory anyway, so nothing touches the disk until all has arrived and
    /// been verified. An interrupted download leaves no file.
    pub fn fetch(&self, file: &Published<'_>) -> Result<Vec<u8>> {
        let Published { repository, revision, bytes, .. } = *file;
        let directory = self.cache.join(repository);
        let path = directory.join("model.safetensors");
        if let Ok(contents) = fs::read(&path) {
            match file.verify(&contents) {
                Ok(()) => return Ok(contents),
                Err(cause) => eprintln!("{} is damaged: {cause}", path.display()),
            }
        }
        let endpoint = self.endpoint.trim_end_matches('/');
        let url = format!("{endpoint}/{repository}/resolve/{revision}/model.safetensors");
        eprintln!(
            "Downloading {repository} ({}) to {}",
            DecimalBytes(bytes as u64),
            directory.display()
        );
        let contents = self.download(&url, file).with_context(|| {
            format!("cannot download {url} (to use a copy of your own, pass --model DIR)")
        })?;
        if let Err(cause) = write_atomically(&directory, &path, &contents) {
            let path = path.display();
            eprintln!(
                "warning: cannot keep {path}: {cause}; set CORRAL_MODELS_DIR to another directory"
            );
        }
        Ok(contents)
    }

    fn download(&self, url: &str, file: &Published<'_>) -> Result<Vec<u8>> {
        let body = self.create_agent().get(url).call()?.into_body().into_reader();
        let template =
            "{wide_bar} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec} {eta}";
        let bar = cli::create_progress_bar(template, file.bytes as u64);
        // One extra byte detects an oversized response without downloading all of it.
        let limit = file.bytes + 1;
        let mut contents = Vec::with_capacity(limit);
        bar.wrap_read(body.take(limit as u64))
            .read_to_end(&mut contents)
            .with_context(|| format!("stopped at {} of {} bytes", contents.len(), file.bytes))?;
        ensure!(contents.len() < limit, "the file has more than {} bytes", file.bytes);
        file.verify(&contents)?;
        Ok(contents)
    }

    fn create_agent(&self) -> ureq::Agent {
        // ring builds much faster than the default provider, and the checksum verifies the file.
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, and nothing here is secret"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let timeout = Some(self.timeout);
        ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .build()
            .new_agent()
    }
}

/// Other processes see the whole file or none of it.
fn write_atomically(directory: &Path, path: &Path, contents: &[u8]) -> Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
