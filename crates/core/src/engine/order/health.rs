//! The per-device state that every stream checks before it calls the driver.

use std::sync::{Arc, OnceLock};

use super::aborts::Aborts;
use super::remote::RemoteWork;
use crate::basics::{Error, ErrorKind, Result, process};

pub(crate) struct Health {
    /// The first `DeviceLost` error, so that every caller gets the same one.
    lost: OnceLock<Error>,
    pub(crate) aborts: Arc<Aborts>,
    pub(crate) remote: Arc<RemoteWork>,
}

impl Health {
    pub(crate) fn new(remote: Arc<RemoteWork>) -> Self {
        Self { lost: OnceLock::new(), aborts: Arc::default(), remote }
    }

    /// Fails if the device must not be called from here.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        process::check_driver_allowed()?;
        self.lost.get().map_or(Ok(()), |lost| Err(lost.clone()))
    }

    pub(crate) fn lost_error(&self) -> Option<&Error> {
        self.lost.get()
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// Returns `result`, and records it if it is a `DeviceLost` error.
    #[inline]
    pub(crate) fn watch<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error.kind() {
            ErrorKind::DeviceLost => self.lost.get_or_init(|| error).clone(),
            _ => error,
        })
    }
}
