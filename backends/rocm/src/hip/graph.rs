//! Native graphs, built node by node.
//!
//! From HIP 7.18 on, branches run concurrently, in up to four [chains](Chains). Earlier releases
//! [mishandle them](super::bugs::HipBugs::mishandles_graph_branches), and get one chain with no empty
//! node. Library calls are captured straight into the graph, because 7.2 runs child graphs out of
//! order.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use corral_core::backend::{self, Copy, Fill, HostFn, Launch, Node, Origin, Place, downcast};
use corral_core::{Error, ErrorKind, Grid, Result};

use super::chains::Chains;
use super::{Gpu, Stream, pointer, work};
use crate::stack;
use crate::vendor::Handle;
use crate::vendor::hip::{
    hipExtent, hipGraphExec, hipGraphNode, hipGraphNode_t, hipHostNodeParams, hipMemcpy3DParms,
    hipMemsetParams, hipPitchedPtr, hipStreamCaptureMode, hipStreamCaptureStatus, ihipGraph,
};

/// Each update of a kernel node takes a few KiB of device memory, which HIP frees only with the
/// executable graph (<https://github.com/ROCm/rocm-systems/issues/11434>), and running out can
/// replay stale arguments (<https://github.com/ROCm/rocm-systems/issues/10021>). So after this many
/// updates, plus a few per node, `update` refuses and the core rebuilds the graph. The per-node
/// share keeps the cost of rebuilding constant per update.
const BASE_UPDATE_LIMIT: usize = 1024;
const UPDATES_PER_NODE: usize = 4;

/// HIP recurses once per node of a chain when it instantiates, so a graph of this many nodes is
/// instantiated on a thread with a larger stack.
const NODES_NEEDING_OWN_STACK: usize = 512;
const STACK_BYTES_PER_NODE: usize = 2048;

pub(super) struct Graph {
    /// Updates identify nodes by their handles in this graph, so it must outlive the executable.
    template: Template,
    /// Null until it is instantiated.
    pub(super) executable: Handle<hipGraphExec>,
    /// For each of the core's nodes, the HIP nodes that its successors must depend on. A captured
    /// library call may end in any number of them; anything else is one node.
    nodes: Vec<Vec<Handle<hipGraphNode>>>,
    chains: Chains,
    /// Each kernel node's current grid and arguments, by node index, to skip updates that change
    /// nothing.
    launches: HashMap<usize, (Grid, Vec<u8>)>,
    #[allow(clippy::vec_box, reason = "HIP holds each one's address")]
    callbacks: Vec<Box<HostFn>>,
    update_count: usize,
}

/// A `hipGraph_t`. It is null after an invalidated capture, for which HIP destroys the graph.
struct Template {
    gpu: Arc<Gpu>,
    raw: Handle<ihipGraph>,
}

impl Graph {
    pub(super) fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(hip, hipGraphCreate(&mut raw, 0)) }?;
        Ok(Self {
            template: Template { gpu: gpu.clone(), raw: Handle(raw) },
            executable: Handle(ptr::null_mut()),
            nodes: Vec::new(),
            chains: Chains::new(if gpu.bugs.mishandles_graph_branches { 1 } else { 4 }),
            launches: HashMap::new(),
            callbacks: Vec::new(),
            update_count: 0,
        })
    }

    /// The HIP dependencies of the next node, which follows the core's nodes `after`.
    fn resolve_dependencies(&mut self, after: &[usize]) -> Vec<hipGraphNode_t> {
        let after = self.chains.add(after);
        let mut dependencies: Vec<_> =
            after.iter().flat_map(|&index| &self.nodes[index]).map(|node| node.0).collect();
        // HIP refuses an edge that is given twice.
        dependencies.sort_unstable();
        dependencies.dedup();
        dependencies
    }

    fn create_host_params(&mut self, function: &HostFn) -> hipHostNodeParams {
        unsafe extern "C" fn invoke_callback(function: *mut c_void) {
            // SAFETY: this is one of the graph's boxes, and the graph outlives its replays.
            (unsafe { &*function.cast::<HostFn>() })();
        }
        self.callbacks.push(Box::new(function.clone()));
        let stored: &HostFn = &self.callbacks[self.callbacks.len() - 1];
        hipHostNodeParams {
            fn_: Some(invoke_callback),
            userData: ptr::from_ref(stored).cast_mut().cast(),
        }
    }
}

// SAFETY: each node is the work that its descriptor names, after at least the nodes given.
unsafe impl backend::Graph for Graph {
    unsafe fn add(&mut self, node: &Node<'_>, after: &[usize], _: &Origin<'_>) -> Result<()> {
        let _graphs_lock = self.template.gpu.libraries.lock_graphs();
        let hip = self.template.gpu.bind()?;
        let graph = self.template.raw.0;
        let host_fill = match node {
            // SAFETY: it becomes the fill's node.
            Node::Fill(fill) => unsafe { work::fill_on_host(&self.template.gpu, fill) },
            _ => None,
        };
        let node = &host_fill.as_ref().map_or(*node, Node::Host);
        let after = self.resolve_dependencies(after);
        if matches!(node, Node::Empty) && self.template.gpu.bugs.mishandles_graph_branches {
            // Within one chain, the next node can follow this one's predecessors directly.
            self.nodes.push(after.into_iter().map(Handle).collect());
            return Ok(());
        }
        let edges = after.as_ptr();
        let count = after.len();
        let mut raw = ptr::null_mut();
        let added = &raw mut raw;
        // SAFETY: `edges` holds `count` nodes of this graph, HIP copies each description now, and
        // what they point to outlives the graph.
        unsafe {
            match node {
                Node::Empty => call!(hip, hipGraphAddEmptyNode(added, graph, edges, count)),
                Node::Launch(launch) => work::with_kernel_node(launch, |kernel| {
                    self.launches.insert(self.nodes.len(), (launch.grid, launch.args.to_vec()));
                    call!(hip, hipGraphAddKernelNode(added, graph, edges, count, kernel))
                }),
                Node::Copy(copy) => match work::contiguous_bytes(copy) {
                    Some(bytes) => {
                        let to = pointer(copy.destination.address);
                        let from = pointer(copy.source.address);
                        let kind = work::get_copy_kind(copy);
                        call!(
                            hip,
                            hipGraphAddMemcpyNode1D(
                                added, graph, edges, count, to, from, bytes, kind
                            )
                        )
                    }
                    None => {
                        call!(
                            hip,
                            hipGraphAddMemcpyNode(
                                added,
                                graph,
                                edges,
                                count,
                                &create_copy_params(copy)
                            )
                        )
                    }
                },
                Node::Fill(fill) => {
                    call!(
                        hip,
                        hipGraphAddMemsetNode(
                            added,
                            graph,
                            edges,
                            count,
                            &create_memset_params(fill)
                        )
                    )
                }
                Node::Host(function) => {
                    call!(
                        hip,
                        hipGraphAddHostNode(
                            added,
                            graph,
                            edges,
                            count,
                            &self.create_host_params(function)
                        )
                    )
                }
                other => Err(Error::unsupported(format_args!("the graph node {other:?}"))),
            }
        }?;
        self.nodes.push(vec![Handle(raw)]);
        Ok(())
    }

    unsafe fn add_captured(
        &mut self,
        stream: &dyn backend::Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        after: &[usize],
    ) -> Result<()> {
        let stream: &Stream = downcast(stream)?;
        let _graphs_lock = stream.gpu.libraries.lock_graphs();
        let hip = stream.gpu.bind()?;
        let mut graph = self.template.raw.0;
        let after = self.resolve_dependencies(after);
        let edges = if after.is_empty() { ptr::null() } else { after.as_ptr() };
        // In any other mode, an allocation or a wait on some thread would invalidate the capture.
        let mode = hipStreamCaptureMode::hipStreamCaptureModeRelaxed;
        let raw = stream.raw.0;
        let count = after.len();
        // SAFETY: the stream is live and private, and `edges` holds `count` nodes of this graph.
        unsafe {
            call!(hip, hipStreamBeginCaptureToGraph(raw, graph, edges, ptr::null(), count, mode))
        }?;
        let tail = enqueue().and_then(|()| get_capture_tail(stream));
        // SAFETY: the capture began above, and ends once whatever happened.
        match unsafe { call!(hip, hipStreamEndCapture(raw, &mut graph)) } {
            // The capture was invalidated, which explains any error from the library call too. HIP
            // has destroyed the graph.
            Err(error) if error.kind() == ErrorKind::Capture => {
                self.template.raw = Handle(ptr::null_mut());
                return Err(error);
            }
            ended => self.nodes.push(tail.and_then(|tail| ended.map(|()| tail))?),
        }
        Ok(())
    }

    unsafe fn instantiate(&mut self) -> Result<()> {
        let _graphs_lock = self.template.gpu.libraries.lock_graphs();
        if self.template.gpu.bugs.mishandles_graph_branches {
            self.template.check_single_root()?;
        }
        let instantiate = || self.template.instantiate();
        self.executable = match self.template.len()? {
            ..NODES_NEEDING_OWN_STACK => instantiate(),
            nodes => stack::run_with_stack_size(nodes * STACK_BYTES_PER_NODE, instantiate),
        }?;
        Ok(())
    }

    unsafe fn update(&mut self, index: usize, launch: &Launch<'_>, _: &Origin<'_>) -> Result<()> {
        let (grid, args) = (self.launches.get_mut(&index))
            .ok_or_else(|| error!(InvalidArgument, "node {index} is not a kernel"))?;
        if *grid == launch.grid && args == launch.args {
            return Ok(());
        }
        if self.update_count >= BASE_UPDATE_LIMIT + UPDATES_PER_NODE * self.nodes.len() {
            return Err(Error::unsupported("more updates of one executable graph"));
        }
        self.update_count += 1;
        let hip = self.template.gpu.bind()?;
        let node = self.nodes[index][0].0;
        // SAFETY: the node is the template's, no replay is pending, and HIP copies the arguments.
        work::with_kernel_node(launch, |kernel| unsafe {
            call!(hip, hipGraphExecKernelNodeSetParams(self.executable.0, node, kernel))
        })?;
        *grid = launch.grid;
        launch.args.clone_into(args);
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let raw = self.executable.0;
        if !raw.is_null() {
            // SAFETY: it is live, and no replay is pending.
            self.template.gpu.destroy(|hip| unsafe { call!(hip, hipGraphExecDestroy(raw)) });
        }
    }
}

impl Template {
    /// The number of HIP nodes. A captured library call may add many.
    fn len(&self) -> Result<usize> {
        let hip = self.gpu.bind()?;
        let mut count = 0;
        // SAFETY: the graph is live, and with no array it writes only the count.
        unsafe { call!(hip, hipGraphGetNodes(self.raw.0, ptr::null_mut(), &mut count)) }?;
        Ok(count)
    }

    /// Only a captured library call that forks can add a root to one chain. The core then replays
    /// the graph's operations one by one.
    fn check_single_root(&self) -> Result<()> {
        let hip = self.gpu.bind()?;
        let mut root_count = 0;
        // SAFETY: the graph is live, and with no array it writes only the count.
        unsafe { call!(hip, hipGraphGetRootNodes(self.raw.0, ptr::null_mut(), &mut root_count)) }?;
        ensure!(root_count < 2, Unsupported, "a graph with {root_count} roots needs ROCm 10.3");
        Ok(())
    }

    fn instantiate(&self) -> Result<Handle<hipGraphExec>> {
        let hip = self.gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the graph is live, and it writes one handle.
        unsafe { call!(hip, hipGraphInstantiateWithFlags(&mut raw, self.raw.0, 0)) }?;
        Ok(Handle(raw))
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        if !self.raw.0.is_null() {
            // SAFETY: the graph is live, and is not used again.
            self.gpu.destroy(|hip| unsafe { call!(hip, hipGraphDestroy(self.raw.0)) });
        }
    }
}

/// The nodes that a capturing stream's next work would depend on. If it was given no work, they are
/// those that the capture began after.
fn get_capture_tail(stream: &Stream) -> Result<Vec<Handle<hipGraphNode>>> {
    let hip = stream.gpu.bind()?;
    let raw = stream.raw.0;
    let mut status = hipStreamCaptureStatus::hipStreamCaptureStatusNone;
    let id = ptr::null_mut();
    let graph = ptr::null_mut();
    let mut nodes = ptr::null();
    let mut count = 0;
    // SAFETY: each output pointer is null or valid. The list belongs to the stream, and is valid
    // until the stream is next used.
    unsafe {
        call!(
            hip,
            hipStreamGetCaptureInfo_v2(raw, &mut status, id, graph, &mut nodes, &mut count)
        )?;
        Ok((0..count).map(|index| Handle(*nodes.add(index))).collect())
    }
}

fn create_copy_params(copy: &Copy) -> hipMemcpy3DParms {
    // `xsize` and `ysize` stay zero, so that HIP assumes no shape for the allocation, which many
    // pooled buffers share.
    let end = |endpoint: Place| hipPitchedPtr {
        ptr: pointer(endpoint.address),
        pitch: endpoint.pitch,
        xsize: 0,
        ysize: 0,
    };
    hipMemcpy3DParms {
        srcPtr: end(copy.source),
        dstPtr: end(copy.destination),
        extent: hipExtent { width: copy.row_bytes, height: copy.rows, depth: 1 },
        kind: work::get_copy_kind(copy),
        ..Default::default()
    }
}

fn create_memset_params(fill: &Fill) -> hipMemsetParams {
    hipMemsetParams {
        dst: pointer(fill.address),
        elementSize: fill.element_bytes as u32,
        width: fill.count,
        height: 1,
        pitch: 0,
        value: fill.value,
    }
}
