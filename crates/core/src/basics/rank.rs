//! The lock order, which debug builds check at every acquisition.
//!
//! A mutex has its rank in its type. A thread may block on a mutex only if that rank is listed after
//! the rank of every mutex that the thread holds. `try_lock` cannot deadlock, so it may take any rank.
//!
//! Ranks up to [`TimelineEvents`] may be held while enqueueing through a driver. No lock is held
//! across a wait for the device, a driver's free or user code, except for [`CallbackBody`],
//! [`GraphReplay`], and the locks of a communicator that is connecting to its peers.

/// A position in the lock order.
pub(crate) trait Rank {
    const INDEX: usize;
    /// Whether a thread may hold several mutexes of this rank. The caller orders those.
    const IS_NESTABLE: bool;
}

macro_rules! define_ranks {
    ($($(#[$doc:meta])+ $name:ident: $is_nestable:literal,)+) => {
        enum Index { $($name),+ }

        #[cfg(debug_assertions)]
        const NAMES: &[&str] = &[$(stringify!($name)),+];

        $(
            $(#[$doc])+
            pub(crate) enum $name {}

            impl Rank for $name {
                const INDEX: usize = Index::$name as usize;
                const IS_NESTABLE: bool = $is_nestable;
            }
        )+
    };
}

// Outermost first. The flag is `IS_NESTABLE`.
define_ranks! {
    /// A host callback's closure, held while it runs.
    CallbackBody: false,
    /// A graph with composite operations, held for a whole replay. User code that runs during the
    /// replay may replay another graph.
    GraphReplay: true,
    /// The event of an `EventFuture`, held while it is queried and dropped.
    FutureEvent: false,
    /// The process's table of open devices.
    OpenDevices: false,
    /// A graph's nodes and instances.
    GraphState: false,
    /// The node list of a recording.
    Recording: false,
    /// A communicator's submissions.
    Communicator: false,
    /// A device's pending local collectives. Several are locked in order of context id.
    LocalGroups: true,
    /// A stream's queue. Several are locked in order of timeline id.
    Queue: true,
    /// An allocation's history and claims. Several are locked in order of address.
    Allocation: true,
    /// The default: a cache or lookup table, under which buffers and modules may be dropped.
    Table: false,
    /// A communicator's pending groups.
    Watchdog: false,
    /// A timeline's recorded events.
    TimelineEvents: false,
    /// A pool's heap and statistics.
    Pool: false,
    /// One shard of a pool.
    PoolShard: false,
    /// Held while a trace reads timestamps from the devices.
    TraceResolve: false,
    /// One stream's traced operations.
    TraceTrack: false,
    /// A trace's table of tracks.
    TraceTracks: false,
    /// A trace's list of devices.
    TraceDevices: false,
    /// A trace's file.
    TraceFile: false,
    /// Plain data, under which nothing is locked except by dropping an event or a timeline.
    Leaf: false,
    /// A timeline's reusable events. Dropping a recorded event locks this.
    SpareEvents: false,
}

cfg_select! {
    debug_assertions => {
        use std::cell::Cell;

        thread_local! {
            /// How many mutexes of each rank this thread holds. It has no destructor, so it neither
            /// allocates nor becomes unavailable at thread exit.
            static HELD_COUNTS: [Cell<u32>; NAMES.len()] =
                const { [const { Cell::new(0) }; NAMES.len()] };
        }

        /// Records, until it is dropped, that this thread holds a mutex of one rank.
        pub(super) struct HeldRank(usize);

        impl HeldRank {
            pub(super) fn new<R: Rank>() -> Self {
                HELD_COUNTS.with(|counts| counts[R::INDEX].update(|count| count + 1));
                Self(R::INDEX)
            }
        }

        impl Drop for HeldRank {
            fn drop(&mut self) {
                HELD_COUNTS.with(|counts| counts[self.0].update(|count| count - 1));
            }
        }

        /// Runs `callback` as on a thread that holds nothing. A synchronous backend runs a host
        /// callback inside the enqueue, and a callback may not submit work.
        pub(crate) fn run_with_no_held_ranks<T>(callback: impl FnOnce() -> T) -> T {
            let saved = HELD_COUNTS.with(|counts| counts.each_ref().map(Cell::take));
            let _restore = std::mem::DropGuard::new(saved, |saved| {
                HELD_COUNTS.with(|counts| counts.iter().zip(saved).for_each(|(count, saved)| count.set(saved)));
            });
            callback()
        }

        /// Panics if blocking on a mutex of rank `R` would violate the lock order.
        #[track_caller]
        pub(super) fn check_order<R: Rank>() {
            let mut forbidden = R::INDEX + usize::from(R::IS_NESTABLE)..NAMES.len();
            let held = HELD_COUNTS.with(|counts| forbidden.find(|index| counts[*index].get() > 0));
            // A second panic would abort the process, and hide the first.
            if let Some(held) = held.filter(|_| !std::thread::panicking()) {
                panic!(
                    "lock order violation: locking rank {} while holding rank {}",
                    NAMES[R::INDEX],
                    NAMES[held]
                );
            }
        }
    }
    _ => {
        /// Zero-sized in release builds.
        pub(super) struct HeldRank;

        impl HeldRank {
            #[inline(always)]
            pub(super) fn new<R: Rank>() -> Self {
                Self
            }
        }

        #[inline(always)]
        pub(crate) fn run_with_no_held_ranks<T>(callback: impl FnOnce() -> T) -> T {
            callback()
        }

        #[inline(always)]
        pub(super) fn check_order<R: Rank>() {
            let _ = (R::INDEX, R::IS_NESTABLE);
        }
    }
}
