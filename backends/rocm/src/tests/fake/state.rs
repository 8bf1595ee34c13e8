//! The state of the fake driver.

use std::collections::{HashMap, HashSet};
use std::ffi::c_void;
use std::thread::{self, ThreadId};

use crate::vendor::hip::hipHostFn_t;

/// An operation enqueued on a stream. Handles and addresses are integers.
#[derive(Clone, Debug)]
pub(crate) enum Work {
    Nothing,
    Launch { args: Vec<u8> },
    Copy { to: usize, from: usize, bytes: usize, rows: usize, pitches: [usize; 2] },
    Fill { to: usize, value: Vec<u8>, count: usize },
    Host { function: hipHostFn_t, data: usize },
    Record { event: usize },
    Wait { event: usize },
    WaitValue { counter: usize, value: u64 },
    Library { function: &'static str },
    Graph(Vec<Work>),
}

pub(crate) struct Object {
    pub(crate) kind: &'static str,
    pub(crate) device: i32,
    /// Of an allocation, or of the workspace that a rocBLAS handle was given.
    pub(crate) bytes: usize,
    /// Of a graph or an executable.
    pub(crate) nodes: Vec<Work>,
    /// Of a graph: the handles of the nodes that were added with no dependency.
    pub(super) roots: Vec<usize>,
    /// Of a library handle.
    pub(crate) stream: usize,
}

#[derive(Default)]
pub(crate) struct State {
    /// gfx942 unless set.
    pub(crate) architecture: Option<&'static str>,
    /// HIP 7.2 unless set.
    pub(crate) version: Option<i32>,
    /// The text of `.info/version`. With no HIP version set, it is 7.2.4.
    pub(crate) rocm_version: Option<&'static str>,
    /// What the compiler yields: `axpy` unless set.
    pub(crate) compiled: Option<Vec<u8>>,
    /// The workspace bytes that rocBLAS reports for any routine.
    pub(crate) blas_workspace_bytes: usize,
    /// The rocBLAS handles that are in a workspace size query.
    pub(super) queried: HashSet<usize>,
    /// Whether events report that their work is pending.
    pub(crate) busy: bool,
    pub(crate) corrupts_peer_copies: bool,
    pub(crate) live: HashMap<usize, Object>,
    /// The host memory behind each allocation, by its address.
    storage: HashMap<usize, Vec<u8>>,
    /// All that ran, with its stream.
    pub(crate) work: Vec<(usize, Work)>,
    /// API misuse that a real driver would fail or crash on.
    pub(crate) violations: Vec<String>,
    /// The active captures by stream. An invalidated capture is `None`.
    pub(crate) captures: HashMap<usize, Option<Vec<Work>>>,
    /// By stream: the graph that it captures into, and the handle of the node that will hold that.
    pub(super) captured_nodes: HashMap<usize, (usize, Box<usize>)>,
    /// Whether to invalidate the next capture, as a synchronous call from other code would.
    pub(crate) invalidates_next_capture: bool,
    /// The most bytes that one executable graph has been charged for updates.
    pub(crate) peak_update_bytes: usize,
    /// For each node that was added to any graph, the nodes before it.
    pub(crate) edges: Vec<Vec<usize>>,
    /// The flags of each event that was created.
    pub(crate) event_flags: Vec<u32>,
    /// What every wait and query returns, as after a fault.
    pub(crate) fault: Option<u32>,
    pub(crate) peers: Vec<(i32, i32)>,
    current: HashMap<ThreadId, i32>,
    handles: usize,
}

impl State {
    pub(super) fn current(&self) -> i32 {
        self.current.get(&thread::current().id()).copied().unwrap_or(0)
    }

    pub(super) fn set_current(&mut self, device: i32) {
        self.current.insert(thread::current().id(), device);
    }

    fn insert(&mut self, id: usize, kind: &'static str, bytes: usize) {
        let device = self.current();
        self.live.insert(
            id,
            Object { kind, device, bytes, nodes: Vec::new(), roots: Vec::new(), stream: 0 },
        );
    }

    /// A new handle of the current device.
    pub(super) fn create<T>(&mut self, kind: &'static str) -> *mut T {
        // HIP keeps the lowest values for its default streams.
        self.handles = self.handles.max(2) + 1;
        self.insert(self.handles, kind, 0);
        std::ptr::without_provenance_mut(self.handles)
    }

    pub(super) fn destroy<T>(&mut self, kind: &'static str, handle: *mut T) {
        if self.live.remove(&handle.addr()).is_none_or(|object| object.kind != kind) {
            self.violations.push(format!("{handle:?} was destroyed, but is no live {kind}"));
        }
    }

    /// A live object, whose device must be current.
    pub(super) fn object<T>(&mut self, handle: *mut T) -> &mut Object {
        let current = self.current();
        let object = self.live.get_mut(&handle.addr()).expect("the handle is live");
        if object.device != current {
            let Object { kind, device, .. } = object;
            self.violations.push(format!("a {kind} of device {device} was used on {current}"));
        }
        object
    }

    pub(super) fn allocate(&mut self, kind: &'static str, bytes: usize) -> *mut c_void {
        // A zeroed `Vec` touches no page. With a stricter alignment, the allocator would clear all.
        let mut storage = vec![0u8; bytes + 256];
        let memory = storage.as_mut_ptr().map_addr(|address| address.next_multiple_of(256));
        self.insert(memory.expose_provenance(), kind, bytes);
        self.storage.insert(memory.addr(), storage);
        memory.cast()
    }

    pub(super) fn free(&mut self, kind: &'static str, memory: *mut c_void) {
        self.destroy(kind, memory);
        self.storage.remove(&memory.addr());
    }

    /// The device that holds an address, unless it is pinned.
    fn find_owner(&self, address: usize) -> Option<i32> {
        let mut memory = self.live.iter().filter(|(_, object)| object.kind == "memory");
        let allocation =
            memory.find(|&(&start, object)| (start..start + object.bytes).contains(&address));
        allocation.map(|(_, object)| object.device)
    }

    pub(super) fn enqueue<T>(&mut self, stream: *mut T, work: Work) {
        self.object(stream);
        match self.captures.get_mut(&stream.addr()) {
            Some(capture) => capture.iter_mut().for_each(|nodes| nodes.push(work.clone())),
            None => self.run(stream.addr(), work),
        }
    }

    /// Invalidates every capture, as a synchronous HIP call does.
    pub(crate) fn invalidate_captures(&mut self) {
        self.captures.values_mut().for_each(|capture| *capture = None);
    }

    fn run(&mut self, stream: usize, work: Work) {
        let pointer_to = std::ptr::with_exposed_provenance_mut::<u8>;
        // SAFETY: the addresses lie in live allocations, and a host function is given its own data.
        unsafe {
            match &work {
                Work::Graph(nodes) => {
                    return nodes.iter().for_each(|node| self.run(stream, node.clone()));
                }
                &Work::Copy { to, from, bytes, rows, pitches } => {
                    for row in 0..rows {
                        pointer_to(to + row * pitches[0])
                            .copy_from(pointer_to(from + row * pitches[1]), bytes);
                    }
                    let owners = self.find_owner(to).zip(self.find_owner(from));
                    if self.corrupts_peer_copies && owners.is_some_and(|(a, b)| a != b) {
                        *pointer_to(to + bytes / 2) ^= 1;
                    }
                }
                Work::Fill { to, value, count } => {
                    let bytes = value.repeat(*count);
                    pointer_to(*to).copy_from(bytes.as_ptr(), bytes.len());
                }
                Work::Host { function, data } => function.unwrap()(pointer_to(*data).cast()),
                _ => {}
            }
        }
        self.work.push((stream, work));
    }

    /// The kinds of all that has not been destroyed.
    pub(crate) fn leaks(&self) -> Vec<&'static str> {
        self.live.values().map(|object| object.kind).collect()
    }
}
