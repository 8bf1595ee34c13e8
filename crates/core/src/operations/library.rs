//! Calls to a vendor's library as operations. BLAS and DNN each say how theirs is called.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hashlink::LruCache;

use super::warm_up::{self, ScratchLayout};
use crate::backend::{self, Origin, Region, blas};
use crate::basics::{ErrorKind, RawHandle, Result, Site, process};
use crate::engine::trace::Scope;
use crate::engine::{Context, Libraries, LibraryCall, Operation, Span, Step, Use, Uses, Work};
use crate::handles::Stream;

/// Libraries choose kernels by shape and by alignment up to this.
pub(super) const ALIGNMENT: u64 = 256;

/// The capacity of each cache that is keyed by a call's shapes.
pub(super) const MAX_CACHED_CALLS: usize = 4096;

/// A backend's description of one call to a library.
pub(super) trait VendorCall: Copy + PartialEq + Send + Sync + 'static {
    /// The backend's handle.
    type Native: ?Sized + Send;
    const LIBRARY: &str;

    /// Its debug form starts with the routine's name.
    fn op(&self) -> &dyn Debug;

    /// Its types and shapes, for a trace.
    fn describe_shapes(self) -> String;

    fn get_library_name(native: &Self::Native) -> &'static str;

    fn get_addresses_mut(&mut self) -> Vec<&mut u64>;

    /// Gives the scalars that do not choose a kernel a fixed value, and returns some of the sizes.
    fn drop_scalars(&mut self) -> [usize; 4];

    /// For a call that reads addresses from memory: each array of them in a warm-up, with the offset
    /// that they point to.
    fn address_tables(&self, _: &Step, _: &mut ScratchLayout) -> Vec<(Region, u64)> {
        Vec::new()
    }

    /// # Safety
    ///
    /// As for the backend's method of this name, here and below.
    unsafe fn create(
        stream: &dyn backend::Stream,
        raw: Option<RawHandle>,
    ) -> Result<Box<Self::Native>>;

    unsafe fn prepare(&self, handle: &mut Handle<Self>, context: &Context) -> Result<()>;

    unsafe fn run(
        &self,
        native: &mut Self::Native,
        workspace: Region,
        origin: &Origin<'_>,
    ) -> Result<()>;
}

/// All of a call that decides which kernels run: its shapes, types and alignments.
#[derive(PartialEq)]
pub(super) struct Key<C>([usize; 4], C);

impl<C: VendorCall> Key<C> {
    /// Addresses are reduced modulo `alignment`.
    pub(super) fn new(mut call: C, alignment: u64) -> Self {
        call.get_addresses_mut().into_iter().for_each(|address| *address %= alignment);
        Self(call.drop_scalars(), call)
    }
}

/// A key has no NaN, since it has no scalars.
impl<C: VendorCall> Eq for Key<C> {}

impl<C> Hash for Key<C> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// A library's handle. Fields drop in this order.
pub(super) struct Handle<C: VendorCall> {
    pub(super) native: Box<C::Native>,
    workspace: Region,
    /// The workspace that its calls share. The first plan that uses it gives its size.
    memory: Option<Box<dyn backend::Buffer>>,
    /// The calls that have run here once, so that they can be captured.
    warmed_up: LruCache<Key<C>, ()>,
}

impl<C: VendorCall> Handle<C> {
    /// # Safety
    ///
    /// `raw` is a handle as [`Stream::adopt_blas`] asks for, and the result is dropped before the
    /// stream.
    pub(super) unsafe fn new(
        context: &Context,
        stream: &Arc<dyn backend::Stream>,
        raw: Option<RawHandle>,
    ) -> Result<Self> {
        let _scope = Scope::call("create a library handle", None);
        // SAFETY: passed on from the caller.
        let native = context.call(|_| unsafe { C::create(&**stream, raw) })?;
        process::register_exit_and_fork_handlers();
        let warmed_up = LruCache::new(MAX_CACHED_CALLS);
        Ok(Self { native, workspace: Region::default(), memory: None, warmed_up })
    }

    /// The one in `libraries`, made on first use.
    #[inline]
    pub(super) fn of<'a>(libraries: &'a mut Libraries, context: &Context) -> Result<&'a mut Self> {
        if libraries.get::<Self>().is_none() {
            // SAFETY: `libraries` drops its handles before its stream.
            libraries.insert(unsafe { Self::new(context, &libraries.stream, None) }?);
        }
        Ok(libraries.get().expect("the handle was just inserted"))
    }

    /// Calls `plan_native`, which asks the backend about `call`. The call is checked, and no capture is
    /// open on the stream of a borrowed handle.
    #[inline]
    pub(super) fn plan_with<T>(
        &mut self,
        context: &Context,
        call: &C,
        plan_native: impl FnOnce(&mut C::Native) -> Result<T>,
    ) -> Result<T> {
        let mut scope = Scope::call("plan", None);
        let plan = context.call(|_| plan_native(&mut self.native));
        scope.set("routine", || Planned(*call, Region::default()).title());
        scope.omit_if_quick();
        plan
    }
}

impl Handle<blas::Call> {
    /// Plans `call`, and allocates the shared workspace if the call is the first to use it.
    #[inline]
    pub(super) fn plan(&mut self, context: &Context, call: &blas::Call) -> Result<blas::Plan> {
        // SAFETY: `plan_with` meets the conditions of the backend's `plan`.
        let plan = self.plan_with(context, call, |native| unsafe { native.plan(call) })?;
        if !plan.needs_own_workspace {
            self.ensure_workspace(context, plan.workspace_bytes)?;
        }
        Ok(plan)
    }

    /// As [`plan`](Self::plan) on the handle in `libraries`, with `None` if the library declines.
    #[inline]
    pub(super) fn try_plan(
        libraries: &mut Libraries,
        context: &Context,
        call: &blas::Call,
    ) -> Result<Option<blas::Plan>> {
        match Self::of(libraries, context)?.plan(context, call) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            plan => plan.map(Some),
        }
    }

    /// Gives a workspace to a handle that runs a call which another handle has planned.
    pub(super) fn prepare(&mut self, context: &Context, call: &blas::Call) -> Result<()> {
        if self.memory.is_some() {
            return Ok(());
        }
        let plan = self.plan(context, call)?;
        self.ensure_workspace(context, plan.workspace_bytes)
    }

    #[inline]
    fn ensure_workspace(&mut self, context: &Context, bytes: usize) -> Result<()> {
        if self.memory.is_none() && bytes > 0 {
            let memory = self.memory.insert(context.allocate_dedicated(bytes)?);
            self.workspace = Region::new(memory.address(), bytes);
        }
        Ok(())
    }
}

/// A call, with its workspace. That is empty if the handle's own is enough.
pub(super) struct Planned<C>(pub(super) C, pub(super) Region);

impl<C: VendorCall> Planned<C> {
    pub(super) fn create_step(call: C, uses: &[Use<'_>], workspace: &Span, site: Site) -> Step {
        let workspace_use = (workspace.len > 0).then(|| workspace.write());
        let uses: Uses<'_> = uses.iter().copied().chain(workspace_use).collect();
        Step::new(Self(call, workspace.region()), &uses, site)
    }
}

impl Planned<blas::Call> {
    /// A step with `scratch_bytes` of workspace of its own, or with zero, the handle's.
    pub(super) fn create_blas_step(
        stream: &Stream,
        call: blas::Call,
        uses: &[Use<'_>],
        scratch_bytes: usize,
        site: Site,
    ) -> Result<Step> {
        Ok(match scratch_bytes {
            0 => Step::new(Self(call, Region::default()), uses, site),
            bytes => Self::create_step(call, uses, &stream.allocate_scratch(bytes, site)?, site),
        })
    }
}

impl<C: VendorCall> Operation for Planned<C> {
    fn title(&self) -> String {
        let op = format!("{:?}", self.0.op());
        format!("{} {}", C::LIBRARY, op.split([' ', '(']).next().unwrap_or_default())
    }

    fn work(&self) -> Work<'_> {
        Work::Library(self)
    }
}

impl<C: VendorCall> LibraryCall for Planned<C> {
    fn prepare(&self, context: &Context, libraries: &mut Libraries) -> Result<()> {
        let handle = Handle::<C>::of(libraries, context)?;
        // SAFETY: the call is checked, and no capture is open on the stream of a borrowed handle.
        unsafe { self.0.prepare(handle, context) }
    }

    fn warm_up(&self, context: &Context, libraries: &mut Libraries, step: &Step) -> Result<()> {
        let handle = Handle::<C>::of(libraries, context)?;
        let key = Key::new(self.0, ALIGNMENT);
        if handle.warmed_up.get(&key).is_some() {
            return Ok(());
        }
        let workspace = self.1.len.max(handle.workspace.len);
        let _scope = Scope::call("warm up a library call", Some(step.site));
        warm_up::run(context, libraries, self.0, workspace, step)?;
        Handle::of(libraries, context)?.warmed_up.insert(key, ());
        Ok(())
    }

    #[inline]
    unsafe fn enqueue(&self, libraries: &mut Libraries, origin: &Origin<'_>) -> Result<()> {
        let handle = libraries.get::<Handle<C>>().expect("the call is prepared");
        let workspace = if self.1.len > 0 { self.1 } else { handle.workspace };
        // SAFETY: passed on from the caller. Calls that share the handle's workspace share a stream,
        // or in graphs a token.
        unsafe { self.0.run(&mut handle.native, workspace, origin) }
    }

    fn describe(&self) -> (String, String) {
        (self.title(), self.0.describe_shapes())
    }

    fn library(&self, libraries: &mut Libraries) -> &'static str {
        C::get_library_name(&libraries.get::<Handle<C>>().expect("the call is prepared").native)
    }
}
