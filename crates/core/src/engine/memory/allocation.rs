//! The memory behind a buffer and all its views.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::heap::{ALIGNMENT, Block};
use crate::backend::{self, Note, Region, Touch};
use crate::basics::{Access, Condvar, Memory, Mutex, Result, Site, ensure, error, process, rank};
use crate::engine::order::claims::Claims;
use crate::engine::order::history::History;
use crate::engine::order::queue::EagerEvents;
use crate::engine::trace;
use crate::engine::{Cache, Context, Frontier, HOST_ARENA, OpenDevice, Timeline, Use};

pub(crate) struct Allocation {
    pub(crate) region: Region,
    pub(crate) memory: Memory,
    /// The id of the owner's context, which every operation checks.
    pub(crate) device_id: u64,
    pub(crate) label: OnceLock<String>,
    pub(crate) site: Site,
    pub(crate) tracking: Mutex<Tracking, rank::Allocation>,
    /// Signalled when a claim that can be waited for ends.
    pub(crate) unclaimed: Condvar,
    pub(crate) backing: Backing,
    /// Declared last, so that the memory is released before the device can start to close.
    pub(crate) owner: Arc<Owner>,
}

pub(crate) struct Tracking {
    pub(crate) history: History<Timeline>,
    pub(crate) claims: Claims,
    pub(crate) eager_events: EagerEvents,
}

/// The objects that an allocation keeps alive. Each stream handle has its own, on separate cache
/// lines, so that threads do not contend on the device's reference count.
#[repr(align(128))]
pub(crate) struct Owner {
    context: Arc<Context>,
    /// The pool that most of its allocations come from.
    pub(crate) pool: Option<Arc<Cache>>,
    /// A user's buffer keeps its device open. The device's own, such as a workspace, must not.
    pub(crate) device: Option<Arc<OpenDevice>>,
}

pub(crate) enum Backing {
    Empty,
    /// A block of this cache, and its key among the live blocks. The cache is `None` if it is the
    /// owner's pool, which saves a reference count update.
    Pooled(Option<Arc<Cache>>, Block, usize),
    /// A whole allocation of the driver's, which can be exported and is never reused.
    Shareable(Box<dyn backend::Buffer>),
    /// Externally allocated memory, and the value that keeps it alive.
    Imported(Mutex<Box<dyn Any + Send>>),
}

impl Owner {
    pub(crate) fn user(device: &Arc<OpenDevice>, pool: Option<&Arc<Cache>>) -> Arc<Self> {
        let context = device.context.clone();
        let device = Some(device.clone());
        Arc::new(Self { context, pool: pool.cloned(), device })
    }

    pub(crate) fn internal(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), pool: None, device: None })
    }
}

impl Allocation {
    #[inline(always)]
    fn pool<'a>(&'a self, explicit_pool: &'a Option<Arc<Cache>>) -> &'a Cache {
        explicit_pool
            .as_ref()
            .or(self.owner.pool.as_ref())
            .expect("only the owner's pool is omitted")
    }

    /// Makes `label` visible to memory snapshots.
    pub(crate) fn set_pool_label(&self, label: &str) {
        if let Backing::Pooled(cache, block, key) = &self.backing {
            self.pool(cache).set_label(block, *key, label);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let backing = std::mem::replace(&mut self.backing, Backing::Empty);
        if process::is_forked() {
            return std::mem::forget(backing);
        }
        let context = &self.owner.context;
        if self.region.len > 0 {
            let imported = matches!(backing, Backing::Imported(_));
            context.native.note(&Note::Released { region: self.region, imported });
        }
        let last_uses = self.tracking.get_mut().history.take_frontier();
        match backing {
            Backing::Empty => {}
            Backing::Pooled(cache, block, key) => {
                let pool = self.pool(&cache);
                pool.free_block(block, key, last_uses);
                trace::record_pool_counters(pool);
            }
            Backing::Shareable(memory) => context.retire_memory(last_uses, memory),
            Backing::Imported(keep_alive) => context.retire_user_value(last_uses, keep_alive),
        }
    }
}

/// A range of an allocation's bytes.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// What to allocate.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) bytes: usize,
    /// A power of two.
    pub(crate) align: usize,
    pub(crate) site: Site,
}

impl Request {
    pub(crate) fn bytes(bytes: usize, site: Site) -> Self {
        Self { bytes, align: ALIGNMENT, site }
    }

    pub(crate) fn array<T>(len: usize, site: Site) -> Result<Self> {
        let size = element_size::<T>()?;
        let bytes = len.checked_mul(size).ok_or_else(|| {
            error!(OutOfMemory, "{len} elements of {size} bytes do not fit in the address space")
        })?;
        Ok(Self { bytes, align: ALIGNMENT.max(align_of::<T>()), site })
    }
}

pub(crate) fn element_size<T>() -> Result<usize> {
    let name = std::any::type_name::<T>();
    ensure!(size_of::<T>() > 0, InvalidArgument, "a buffer cannot hold the zero-sized type {name}");
    Ok(size_of::<T>())
}

impl Span {
    /// The whole of a new allocation.
    #[inline(always)]
    pub(crate) fn new(
        owner: Arc<Owner>,
        memory: Memory,
        region: Region,
        (backing, inherited): (Backing, Frontier),
        site: Site,
    ) -> Self {
        if region.len > 0 {
            let imported = matches!(backing, Backing::Imported(_));
            owner.context.native.note(&Note::Assigned { region, site, imported });
        }
        // `Arc::new` would build it on the stack, and copying it is much of an allocation's time.
        let uninitialized = Arc::<Allocation>::new_uninit();
        let history = History::new(region.len, inherited);
        let tracking =
            Tracking { history, claims: Claims::default(), eager_events: EagerEvents::default() };
        let allocation = Allocation {
            region,
            memory,
            device_id: owner.context.id,
            label: OnceLock::new(),
            site,
            tracking: Mutex::new(tracking),
            unclaimed: Condvar::default(),
            backing,
            owner,
        };
        // SAFETY: nothing else knows the new `Arc`, and this writes all of it.
        let allocation = unsafe {
            Arc::as_ptr(&uninitialized).cast_mut().cast::<Allocation>().write(allocation);
            uninitialized.assume_init()
        };
        Self { allocation, offset: 0, len: region.len }
    }

    /// Allocates from `cache`, in the arena of the timeline `stream`.
    #[inline]
    pub(crate) fn pooled(
        owner: Arc<Owner>,
        cache: &Arc<Cache>,
        stream: u64,
        Request { bytes, align, site }: Request,
    ) -> Result<Self> {
        cache.context.health.check()?;
        let (address, backing) = if bytes == 0 {
            (0, (Backing::Empty, Frontier::default()))
        } else {
            let ((block, mut last_uses), key) =
                cache.take(bytes.saturating_add(align - ALIGNMENT), stream, site)?;
            trace::record_pool_counters(cache);
            if stream == HOST_ARENA {
                // A host access reports the errors of every stream in this frontier, so finished
                // streams are removed.
                last_uses.forget_finished();
            }
            let address = (block.address + align as u64 - 1) & !(align as u64 - 1);
            let is_main = owner.pool.as_ref().is_some_and(|main| Arc::ptr_eq(main, cache));
            (address, (Backing::Pooled((!is_main).then(|| cache.clone()), block, key), last_uses))
        };
        Ok(Self::new(owner, cache.memory, Region::new(address, bytes), backing, site))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.allocation.owner.context
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.allocation.region.address + self.offset as u64
    }

    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.len
    }

    #[inline]
    pub(crate) fn region(&self) -> Region {
        Region::new(self.address(), self.len)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.allocation.memory == Memory::Pinned
    }

    /// A part of this span. The caller has checked the range against user input.
    pub(crate) fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { allocation: self.allocation.clone(), offset: self.offset + offset, len }
    }

    #[inline]
    pub(crate) fn read(&self) -> Use<'_> {
        Use { span: self, access: Access::Read }
    }

    #[inline]
    pub(crate) fn write(&self) -> Use<'_> {
        Use { span: self, access: Access::Write }
    }
}

impl Use<'_> {
    #[inline]
    pub(crate) fn to_touch(self) -> Touch {
        Touch { region: self.span.region(), access: self.access }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bytes {:?} of ", self.range())?;
        match self.allocation.label.get() {
            Some(label) => write!(f, "{label:?}"),
            None => write!(f, "the buffer at {:#x}", self.allocation.region.address),
        }
    }
}
