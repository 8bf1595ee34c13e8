//! Host-side ranges, for the trace and for vendors' profilers.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::CString;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::event::Value;
use super::event::{Args, Event, HOST_PROCESS, Time, TrackId};
use super::track::Track;
use super::{ATTACHED, STATE, Session, is_on};
use crate::backend::Profiler;
use crate::basics::{Mutex, Site, process, rank, unique_id};
use crate::engine::order::timeline::TimelineState;
use crate::engine::{Cache, PoolStats};

/// Keeps threads' numbers apart from streams'.
const FIRST_THREAD: u64 = 1 << 24;

/// In nanoseconds. See [`Scope::omit_if_quick`].
const MIN_DURATION: Time = 50_000;

static PROFILERS: RwLock<Vec<&'static dyn Profiler>> = RwLock::new(Vec::new());

/// The context that this thread's open scopes give to the work inside them.
#[derive(Clone, Copy)]
pub(super) struct Enclosing {
    /// The outermost call into Corral, and the innermost.
    calls: Option<[&'static str; 2]>,
    site: Option<Site>,
    /// The id of the graph that is being replayed, and the index of its subgraph.
    pub(super) graph: Option<(u64, usize)>,
}

thread_local! {
    pub(super) static ENCLOSING: Cell<Enclosing> =
        const { Cell::new(Enclosing { calls: None, site: None, graph: None }) };
    /// This thread's track number, and the id of the last session that recorded its name.
    static THREAD: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// Sends ranges to a vendor's profiler from now on.
pub(crate) fn attach_profiler(profiler: &'static dyn Profiler) {
    let mut profilers = PROFILERS.write();
    if !profilers.iter().any(|known| std::ptr::addr_eq(*known, profiler)) {
        profilers.push(profiler);
        STATE.fetch_or(ATTACHED, Relaxed);
    }
}

pub(super) fn get_thread_track(session: &Session) -> TrackId {
    let (known, named_session) = THREAD.get();
    let number = if known == 0 { FIRST_THREAD + unique_id() } else { known };
    if named_session != session.id {
        THREAD.set((number, session.id));
        let name = std::thread::current().name().unwrap_or("thread").to_string();
        session.add_events([Event::new_metadata("thread_name", (HOST_PROCESS, number), name)]);
    }
    (HOST_PROCESS, number)
}

/// A slice on this thread's track, until it is dropped. With tracing off, it is nothing.
#[must_use]
pub(crate) struct Scope(Option<Box<OpenScope>>, PhantomData<*const ()>);

struct OpenScope {
    session: Option<Arc<Session>>,
    title: (&'static str, Cow<'static, str>),
    start: Time,
    args: Args,
    outer: Enclosing,
    profilers: Vec<&'static dyn Profiler>,
    /// The track and sequence number that are complete when the scope ends.
    awaited: Option<(Arc<Track>, u64)>,
}

impl Scope {
    const OFF: Self = Self(None, PhantomData);

    /// A call into Corral, or a slow part of one. It is the reason for any blocking inside it.
    #[inline(always)]
    pub(crate) fn call(name: &'static str, site: Option<Site>) -> Self {
        if is_on() { Self::open_call(name, site) } else { Self::OFF }
    }

    #[cold]
    fn open_call(name: &'static str, site: Option<Site>) -> Self {
        let mut scope = Self::open("call", name.into());
        let outer = ENCLOSING.get();
        if scope.0.is_some() {
            let calls = Some([outer.calls.map_or(name, |[first, _]| first), name]);
            ENCLOSING.set(Enclosing { calls, site: outer.site.or(site), ..outer });
        }
        site.into_iter().for_each(|site| scope.set("site", || site.to_string()));
        scope
    }

    /// A user's range.
    pub(crate) fn range(name: &str) -> Self {
        if is_on() { Self::open("range", name.to_string().into()) } else { Self::OFF }
    }

    #[cold]
    pub(super) fn open(category: &'static str, name: Cow<'static, str>) -> Self {
        if process::is_forked() {
            return Self::OFF;
        }
        let profilers = PROFILERS.read().clone();
        for profiler in &profilers {
            profiler.push_range(&CString::new(name.replace('\0', " ")).expect("it has no NUL"));
        }
        let session = Session::current();
        let start = session.as_ref().map_or(0, |session| session.now());
        let title = (category, name);
        let args = Vec::new();
        let outer = ENCLOSING.get();
        let open = OpenScope { session, title, start, args, outer, profilers, awaited: None };
        Self(Some(Box::new(open)), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn set<T: Into<Value>>(&mut self, key: &'static str, value: impl FnOnce() -> T) {
        if let Some(open) = &mut self.0 {
            open.args.push((key, value().into()));
        }
    }

    pub(super) fn start(&self) -> Time {
        self.0.as_ref().map_or(0, |open| open.start)
    }

    /// Omits the scope from the trace if it is shorter than [`MIN_DURATION`]. It must contain no
    /// other slice.
    #[inline(always)]
    pub(crate) fn omit_if_quick(&mut self) {
        if let Some(open) = &mut self.0 {
            open.session.take_if(|session| session.now() - open.start < MIN_DURATION);
        }
    }
}

impl Drop for Scope {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open.close();
        }
    }
}

impl OpenScope {
    #[cold]
    #[allow(clippy::boxed_local, reason = "the caller is inlined, and should not unpack it")]
    fn close(self: Box<Self>) {
        ENCLOSING.set(self.outer);
        if process::is_forked() {
            return;
        }
        if let Some(session) = &self.session {
            let times = [self.start, session.now()];
            self.awaited.inspect(|(track, sequence)| track.mark_complete(*sequence, times[1]));
            session.add_events([Event::new_slice(
                self.title,
                get_thread_track(session),
                times,
                self.args,
            )]);
        }
        self.profilers.iter().for_each(|profiler| profiler.pop_range());
    }
}

/// A scope in which the host blocks on `target`: a stream's operation, or a described condition.
#[inline(always)]
pub(crate) fn begin_blocking(target: Result<(&TimelineState, u64), &'static str>) -> Scope {
    if is_on() { open_blocked(target) } else { Scope::OFF }
}

#[cold]
fn open_blocked(target: Result<(&TimelineState, u64), &'static str>) -> Scope {
    let Some(session) = Session::current() else { return Scope::OFF };
    if target.is_ok_and(|(stream, sequence)| !stream.is_pending(sequence)) {
        return Scope::OFF;
    }
    let mut scope = Scope::open("blocked", "blocked".into());
    let enclosing = ENCLOSING.get();
    scope.set("why", || match enclosing.calls {
        Some([outer, inner]) if outer != inner => format!("{outer}: {inner}"),
        Some([call, _]) => call.into(),
        None => "inside Corral".into(),
    });
    enclosing.site.into_iter().for_each(|site| scope.set("site", || site.to_string()));
    match target {
        Ok((stream, sequence)) => {
            let track = session.find_track(stream.id);
            let last = track.as_ref().and_then(|track| track.find_operation(sequence));
            scope.set("stream", || format!("stream {} of {}", stream.id, stream.device_name));
            scope.set("for", || last.map_or("earlier work".into(), |last| last.to_string()));
            scope.0.iter_mut().for_each(|open| open.awaited = track.clone().zip(Some(sequence)));
        }
        Err(other) => scope.set("for", || other),
    }
    scope
}

/// Counts a replay of one subgraph, and returns whether to run it node by node. `replays` holds the
/// id of the counting session, and its count.
#[cold]
pub(crate) fn begin_replay(
    graph: (u64, usize),
    replays: &Mutex<(u64, u64), rank::Leaf>,
    is_native: bool,
    site: Site,
) -> (Scope, bool) {
    let is_per_node = Session::current().is_some_and(|session| {
        let (session_id, count) = &mut *replays.lock();
        let is_first = std::mem::replace(session_id, session.id) != session.id;
        *count = if is_first { 0 } else { *count + u64::from(graph.1 == 0) };
        count.checked_rem(session.replay_period) == Some(0)
    });
    let mut scope = Scope::call("replay", Some(site));
    if scope.0.is_some() {
        ENCLOSING.set(Enclosing { graph: Some(graph), ..ENCLOSING.get() });
    }
    scope.set("graph", || format_graph_name(graph));
    if is_per_node && is_native {
        scope.set("note", || {
            "To show its nodes, this replay runs them one by one instead of as a graph. That is \
             slower, and branches do not overlap."
        });
    }
    (scope, is_per_node)
}

pub(super) fn format_graph_name((graph, subgraph): (u64, usize)) -> String {
    if subgraph == 0 {
        format!("graph {graph}")
    } else {
        format!("graph {graph}, part {}", subgraph + 1)
    }
}

/// Records a pool's statistics after a change. The caller holds no lock of the pool.
#[inline(always)]
pub(crate) fn record_pool_counters(pool: &Cache) {
    #[cold]
    fn add(pool: &Cache) {
        let Some(session) = Session::current() else { return };
        let PoolStats { in_use, reserved, .. } = pool.stats();
        let args = vec![("in use", in_use.into()), ("reserved", reserved.into())];
        let process = session.get_process_id(&pool.context.name);
        session.add_events([Event::new_counters(pool.name.clone(), process, session.now(), args)]);
    }
    if is_on() {
        add(pool);
    }
}
