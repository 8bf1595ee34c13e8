//! An open device: its streams and pools, and which memory it can reach.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::streams::Streams;
use crate::basics::{Access, Memory, Mutex, Result, Site, error, rank};
use crate::engine::{Cache, ClaimHolder, Context, HOST_ARENA, Lease, Owner, Request, Span, Use};

/// Dropping the last reference closes the device.
pub(crate) struct OpenDevice {
    pub(crate) context: Arc<Context>,
    /// Only the teardown takes this.
    pub(super) resources: Option<Resources>,
    /// User state, which may hold a handle to the device.
    pub(crate) states: TypeMap,
}

/// The device's internal resources. None keeps the device open. Fields drop in this order.
pub(crate) struct Resources {
    pub(crate) default_stream: OnceLock<Arc<Lease>>,
    pub(crate) streams: Streams,
    /// Per-device state of the operations, such as their kernels.
    pub(crate) states: TypeMap,
    /// By the peer's context id.
    pub(crate) routes: Mutex<HashMap<u64, Route>, rank::Leaf>,
    pub(crate) pool: Arc<Cache>,
    pub(crate) scratch: Arc<Cache>,
    pub(crate) pinned: Arc<Cache>,
    /// Pinned staging memory for transfers of host slices.
    pub(crate) staging: Arc<Cache>,
}

/// At most one value of each type.
#[derive(Default)]
pub(crate) struct TypeMap(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl TypeMap {
    /// `init` runs with no lock held. If threads race, all get the value of the first to finish.
    pub(crate) fn get_or_try_init<T: Any + Send + Sync>(
        &self,
        init: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let key = TypeId::of::<T>();
        let cached = self.0.lock().get(&key).cloned();
        let value = match cached {
            Some(value) => value,
            None => {
                let created: Arc<dyn Any + Send + Sync> = Arc::new(init()?);
                self.0.lock().entry(key).or_insert_with(|| created.clone()).clone()
            }
        };
        Ok(value.downcast().expect("values are keyed by their type"))
    }

    pub(crate) fn clear(&self) {
        let values = std::mem::take(&mut *self.0.lock());
        drop(values);
    }
}

/// How a device's copies reach a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerRoute {
    /// Peer access is on: copies go straight there, and kernels may take the peer's buffers.
    Direct,
    /// Copies go through pinned host memory.
    #[non_exhaustive]
    Staged {
        /// Why they do.
        reason: String,
    },
}

#[derive(Clone)]
pub(crate) enum Route {
    Known(PeerRoute),
    /// The given thread is changing the driver's setting, and may test it. Other threads use staged
    /// copies meanwhile.
    Changing(ClaimHolder),
}

impl OpenDevice {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        let resources = Some(Resources {
            default_stream: OnceLock::new(),
            streams: Streams::default(),
            states: TypeMap::default(),
            routes: Mutex::default(),
            pool: Cache::new(&context, Memory::Device, "main pool".into()),
            scratch: Cache::new(&context, Memory::Device, "scratch pool".into()),
            pinned: Cache::new(&context, Memory::Pinned, "pinned pool".into()),
            staging: Cache::new(&context, Memory::Pinned, "staging pool".into()),
        });
        resources.iter().for_each(|resources| resources.staging.set_caching(true));
        Arc::new(Self { context, resources, states: TypeMap::default() })
    }

    #[inline]
    pub(crate) fn resources(&self) -> &Resources {
        self.resources.as_ref().expect("the teardown starts after the last handle is gone")
    }

    /// Allocates one byte that represents state without a buffer. Operations declare an access to
    /// it in order to be serialized.
    pub(crate) fn create_token(&self, label: &str, site: Site) -> Result<Span> {
        let owner = Owner::internal(&self.context);
        let pool = &self.resources().scratch;
        let token = Span::pooled(owner, pool, HOST_ARENA, Request::bytes(1, site))?;
        _ = token.allocation.label.set(label.into());
        token.allocation.set_pool_label(label);
        Ok(token)
    }

    /// Fails unless this device can access all of `uses`. Returns whether any is on another device.
    #[inline]
    pub(crate) fn check_accessible(&self, uses: &[Use<'_>]) -> Result<bool> {
        let mut has_remote_use = false;
        for Use { span, access } in uses {
            if span.allocation.device_id != self.context.id {
                has_remote_use = true;
                self.check_remote_accessible(span)?;
                self.record_transfer(span, *access);
            }
        }
        Ok(has_remote_use)
    }

    #[cold]
    fn record_transfer(&self, span: &Span, access: Access) {
        let owner = &span.context().health;
        // A write may also read.
        owner.aborts.record_transfer_to(&self.context.health.aborts, Some(&span.allocation));
        if access == Access::Write {
            self.context.health.aborts.record_transfer_to(&owner.aborts, None);
        }
    }

    #[cold]
    fn check_remote_accessible(&self, span: &Span) -> Result<()> {
        let owner = span.context();
        owner.health.check()?;
        let same_backend = self.context.shares_backend(owner);
        if same_backend && span.is_pinned() {
            return Ok(());
        }
        match self.resources().routes.lock().get(&owner.id) {
            Some(Route::Known(PeerRoute::Direct)) => return Ok(()),
            Some(Route::Changing(thread)) if *thread == ClaimHolder::this_thread() => return Ok(()),
            _ => {}
        }
        let device_name = &self.context.name;
        let owner_name = &owner.name;
        let peer_hint = if same_backend { ", or enable peer access" } else { "" };
        Err(error!(
            WrongDevice,
            "{span} are on {owner_name}, but the stream is on {device_name}; copy them over{peer_hint}"
        ))
    }
}
