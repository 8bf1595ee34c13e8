//! Interprocess events as lock files, for the HIP releases whose own IPC events report completion
//! as soon as they are recorded.
//!
//! Recording an event creates an empty, locked file in `/dev/shm`. A host function in the stream
//! then writes one byte and unlocks it. If the recording process dies, the kernel releases the lock
//! and the file is still empty, so waiters get an error instead of hanging.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use corral_core::backend::{self, IPC_HANDLE_BYTES, IpcHandle};
use corral_core::{Error, Result};

use crate::install::Environment;

/// The start of each file's name, including the version of this format. An IPC handle is the file's
/// name, padded with NULs.
const PREFIX: &str = "corral-event-1-";

/// One recording of an event, as the recording process holds it.
pub(super) struct LockFile {
    file: File,
    path: PathBuf,
    pub(super) handle: IpcHandle,
}

impl LockFile {
    pub(super) fn create(environment: &Environment) -> Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        // The time keeps names unique when containers share `/dev/shm` and reuse process ids.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let process = std::process::id();
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("{PREFIX}{process:x}-{count:x}-{time:x}");
        let mut handle = [0; IPC_HANDLE_BYTES];
        handle[..name.len()].copy_from_slice(name.as_bytes());

        let path = environment.system_path("dev/shm").join(name);
        let failed = |cause| error!(Driver, "cannot make the event {}: {cause}", path.display());
        let file = File::create_new(&path).map_err(failed)?;
        let lock_file = Self { file, path: path.clone(), handle };
        lock_file.file.lock().map_err(failed)?;
        Ok(lock_file)
    }

    /// Marks the event complete. If the byte cannot be written, waiters get an error.
    pub(super) fn signal(&self) {
        _ = (&self.file).write_all(&[1]);
        _ = self.file.unlock();
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// An event imported from another process's [`LockFile`].
pub(super) struct LockFileEvent(File);

impl LockFileEvent {
    /// Returns `None` if `handle` is one of HIP's own IPC handles.
    pub(super) fn open(environment: &Environment, handle: &IpcHandle) -> Option<Result<Self>> {
        let rest = handle.strip_prefix(PREFIX.as_bytes())?;
        let digits = rest.iter().take_while(|byte| byte.is_ascii_hexdigit() || **byte == b'-');
        let name: String = PREFIX.chars().chain(digits.map(|&byte| char::from(byte))).collect();
        let path = environment.system_path("dev/shm").join(name);
        Some(File::open(&path).map(Self).map_err(|cause| {
            error!(
                InvalidArgument,
                "cannot open the event {}: {cause}; its exporter must keep it, and share that directory",
                path.display()
            )
        }))
    }

    /// Once the file is unlocked, tells a completed event from an exporter that died.
    fn check_signaled(&self) -> Result<()> {
        let signaled = self.0.metadata().map_err(make_read_error)?.len() > 0;
        ensure!(signaled, Driver, "the process that exported the event ended before its work did");
        Ok(())
    }
}

// SAFETY: the byte is written only after the work before the event.
unsafe impl backend::Event for LockFileEvent {
    unsafe fn query(&self) -> Result<bool> {
        match self.0.try_lock_shared() {
            Ok(()) => self.check_signaled().map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(make_read_error(cause)),
        }
    }

    unsafe fn synchronize(&self) -> Result<()> {
        loop {
            match self.0.lock_shared() {
                Ok(()) => return self.check_signaled(),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(make_read_error(cause)),
            }
        }
    }
}

fn make_read_error(cause: io::Error) -> Error {
    error!(Driver, "cannot read another process's event: {cause}")
}
