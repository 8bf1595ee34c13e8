//! The backends that specs can name.

use std::sync::{Arc, LazyLock};

use crate::backend::Backend;
use crate::basics::mutex::Mutex;
use crate::basics::{BackendInfo, Result, ensure, process, rank};

/// A backend that is registered by being linked in. `corral-gpu` does this for its features.
#[doc(hidden)]
#[derive(Debug)]
pub struct Linked(pub fn() -> Arc<dyn Backend>);

inventory::collect!(Linked);

static BACKENDS: LazyLock<Mutex<Vec<Arc<dyn Backend>>, rank::Leaf>> =
    LazyLock::new(|| Mutex::new(inventory::iter::<Linked>().map(|linked| linked.0()).collect()));

/// The most preferred first.
pub(crate) fn list_backends() -> Vec<Arc<dyn Backend>> {
    let mut all = BACKENDS.lock().clone();
    all.sort_by_cached_key(|backend| {
        (!backend.is_gpu(), std::cmp::Reverse(backend.preference()), backend.name().to_owned())
    });
    all
}

pub(crate) fn iter_names(backend: &dyn Backend) -> impl Iterator<Item = &str> {
    std::iter::once(backend.name()).chain(backend.aliases().iter().copied())
}

/// Lets [`Device::open`](crate::Device::open) find `backend` by its name and aliases.
///
/// Names are lower-case letters, digits, `-` and `_`, and must be free. Registering the same object
/// again does nothing.
pub fn register(backend: Arc<dyn Backend>) -> Result<()> {
    let mut all = BACKENDS.lock();
    if all.iter().any(|existing| Arc::ptr_eq(existing, &backend)) {
        return Ok(());
    }
    for name in iter_names(&*backend) {
        let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
        ensure!(
            !name.is_empty() && name.chars().all(is_allowed),
            InvalidArgument,
            "the backend name {name:?} must be lower-case letters, digits, '-' and '_'"
        );
        let mut taken =
            all.iter().flat_map(|existing| iter_names(&**existing)).chain(["auto", "gpu"]);
        ensure!(
            !taken.any(|existing| existing == name),
            InvalidArgument,
            "the name {name:?} is taken"
        );
    }
    all.push(backend);
    Ok(())
}

/// What every backend finds on this machine. This cannot fail: a backend with no devices says why.
///
/// ```
/// for backend in corral_gpu::backends() {
///     assert!(!backend.devices.is_empty() || backend.reason.is_some());
/// }
/// ```
pub fn backends() -> Vec<BackendInfo> {
    if let Err(error) = process::check_driver_allowed() {
        let reason = Some(error.to_string());
        let unavailable = |backend: Arc<dyn Backend>| BackendInfo {
            name: backend.name().to_owned(),
            reason: reason.clone(),
            ..BackendInfo::default()
        };
        return list_backends().into_iter().map(unavailable).collect();
    }
    let found = list_backends().iter().map(|backend| backend.probe()).collect();
    process::register_exit_and_fork_handlers();
    found
}
