//! Native graphs.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use corral_core::backend::{Graph, HostFn, Launch, Node, Origin, Stream, downcast};
use corral_core::{Error, Result};

use crate::context::{Context, ContextGuard};
use crate::error::call;
use crate::module::CudaFunction;
use crate::stream::CudaStream;
use crate::sys::Handle;
use crate::sys::driver::*;
use crate::transfer::{copy_params, fill_params};

pub struct CudaGraph {
    context: Arc<Context>,
    /// Kept after instantiation, since updates identify nodes by their handles in it. Null after a
    /// failed capture.
    raw: Handle<CUgraph_st>,
    executable: Handle<CUgraphExec_st>,
    /// For each of the core's nodes, the driver's node that its successors depend on.
    nodes: Vec<Handle<CUgraphNode_st>>,
    /// The functions that the host nodes point to.
    callbacks: Vec<Arc<HostFn>>,
}

impl CudaGraph {
    pub fn create(context: &Arc<Context>) -> Result<Self> {
        let driver = context.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuGraphCreate(&mut raw, 0)) }?;
        Ok(Self {
            context: context.clone(),
            raw: Handle(raw),
            executable: Handle(ptr::null_mut()),
            nodes: Vec::new(),
            callbacks: Vec::new(),
        })
    }

    pub fn executable(&self) -> CUgraphExec {
        self.executable.0
    }

    /// The driver's nodes for `after`, without duplicates, which the driver refuses. They arise
    /// when a captured library call enqueued nothing, and so maps to its predecessor's node.
    fn resolve_dependencies(&self, after: &[usize]) -> Vec<CUgraphNode> {
        let mut nodes: Vec<_> = after.iter().map(|&index| self.nodes[index].0).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }
}

/// A list as the driver takes it: null when empty.
fn to_raw_list(nodes: &[CUgraphNode]) -> (*const CUgraphNode, usize) {
    (if nodes.is_empty() { ptr::null() } else { nodes.as_ptr() }, nodes.len())
}

/// Calls `apply` with a kernel node's parameters, which point into `launch`.
fn with_kernel_params(
    launch: &Launch<'_>,
    apply: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<()>,
) -> Result<()> {
    let function = downcast::<CudaFunction>(launch.function)?;
    let mut arguments = function.argument_pointers(launch.args);
    let blocks = launch.grid.blocks;
    let threads = launch.grid.threads;
    apply(&CUDA_KERNEL_NODE_PARAMS {
        func: function.raw(),
        gridDimX: blocks[0],
        gridDimY: blocks[1],
        gridDimZ: blocks[2],
        blockDimX: threads[0],
        blockDimY: threads[1],
        blockDimZ: threads[2],
        sharedMemBytes: launch.grid.shared_bytes as u32,
        kernelParams: if arguments.is_empty() { ptr::null_mut() } else { arguments.as_mut_ptr() },
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    })
}

/// Runs the `HostFn` at `data`.
unsafe extern "C" fn invoke_graph_callback(data: *mut c_void) {
    // SAFETY: the graph keeps it, and outlives its replays.
    let function = unsafe { &*data.cast::<HostFn>() };
    function();
}

/// The nodes that the next operation captured on `stream` would follow.
///
/// # Safety
///
/// The stream is live, and only this thread uses it.
unsafe fn get_capture_tail(
    driver: &ContextGuard<'_>,
    stream: CUstream,
) -> Result<Vec<CUgraphNode>> {
    let mut status = CU_STREAM_CAPTURE_STATUS_NONE;
    let mut id = 0;
    let mut graph = ptr::null_mut();
    let mut nodes = ptr::null();
    let mut edges = ptr::null();
    let mut count = 0;
    // SAFETY: the driver writes each output, and its list lasts until the stream's next call.
    unsafe {
        call!(
            driver,
            cuStreamGetCaptureInfo_v3(
                stream,
                &mut status,
                &mut id,
                &mut graph,
                &mut nodes,
                &mut edges,
                &mut count
            )
        )?;
        Ok(if nodes.is_null() { Vec::new() } else { slice::from_raw_parts(nodes, count).to_vec() })
    }
}

// SAFETY: each node is the driver's node of the same meaning, with every edge that was asked for.
unsafe impl Graph for CudaGraph {
    unsafe fn add(&mut self, node: &Node<'_>, after: &[usize], _: &Origin<'_>) -> Result<()> {
        let dependencies = self.resolve_dependencies(after);
        let (after, count) = to_raw_list(&dependencies);
        let graph = self.raw.0;
        let context = self.context.raw();
        let driver = self.context.enter()?;
        let mut added = ptr::null_mut();
        let output = &raw mut added;
        // SAFETY: the driver copies the parameters, and `self` keeps what a host node points at.
        unsafe {
            match node {
                Node::Empty => call!(driver, cuGraphAddEmptyNode(output, graph, after, count)),
                Node::Launch(launch) => with_kernel_params(launch, |params| {
                    call!(driver, cuGraphAddKernelNode_v2(output, graph, after, count, params))
                }),
                Node::Copy(copy) => {
                    let params = copy_params(copy);
                    call!(
                        driver,
                        cuGraphAddMemcpyNode(output, graph, after, count, &params, context)
                    )
                }
                Node::Fill(fill) => {
                    let params = fill_params(fill);
                    call!(
                        driver,
                        cuGraphAddMemsetNode(output, graph, after, count, &params, context)
                    )
                }
                Node::Host(function) => {
                    let stored = Arc::new(HostFn::clone(function));
                    let data = Arc::as_ptr(&stored).cast_mut().cast();
                    self.callbacks.push(stored);
                    let params =
                        CUDA_HOST_NODE_PARAMS { fn_: Some(invoke_graph_callback), userData: data };
                    call!(driver, cuGraphAddHostNode(output, graph, after, count, &params))
                }
                other => Err(Error::unsupported(format_args!("the graph node {other:?}"))),
            }
        }?;
        self.nodes.push(Handle(added));
        Ok(())
    }

    // Captures straight into this graph, with no child graph, so that a linear graph stays linear.
    unsafe fn add_captured(
        &mut self,
        stream: &dyn Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        after: &[usize],
    ) -> Result<()> {
        let dependencies = self.resolve_dependencies(after);
        let (after, count) = to_raw_list(&dependencies);
        let stream = CudaStream::get_raw(stream)?;
        let graph = self.raw.0;
        // Any stricter mode would forbid other threads to allocate meanwhile.
        let mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        let driver = self.context.enter()?;
        // SAFETY: the stream is idle and private, and the capture ends on every path.
        let (tail_nodes, end_result) = unsafe {
            let edges = ptr::null();
            call!(driver, cuStreamBeginCaptureToGraph(stream, graph, after, edges, count, mode))?;
            let tail_nodes = enqueue().and_then(|()| get_capture_tail(&driver, stream));
            (tail_nodes, call!(driver, cuStreamEndCapture(stream, &mut ptr::null_mut())))
        };
        if end_result.is_err() {
            // It is not documented whether an invalidated capture destroys its graph, so leak it.
            self.raw = Handle(ptr::null_mut());
        }
        let tail_nodes = tail_nodes?;
        end_result?;
        let mut tail = tail_nodes.first().copied().unwrap_or(ptr::null_mut());
        if tail_nodes.len() != 1 {
            let (after, count) = to_raw_list(&tail_nodes);
            // SAFETY: these are nodes of this graph, and it writes one handle.
            unsafe { call!(driver, cuGraphAddEmptyNode(&mut tail, graph, after, count)) }?;
        }
        self.nodes.push(Handle(tail));
        Ok(())
    }

    unsafe fn instantiate(&mut self) -> Result<()> {
        let driver = self.context.enter()?;
        let mut executable = ptr::null_mut();
        // SAFETY: the graph is live, and it writes one handle.
        unsafe { call!(driver, cuGraphInstantiateWithFlags(&mut executable, self.raw.0, 0)) }?;
        self.executable = Handle(executable);
        Ok(())
    }

    unsafe fn update(&mut self, index: usize, launch: &Launch<'_>, _: &Origin<'_>) -> Result<()> {
        let executable = self.executable.0;
        let node = self.nodes[index].0;
        let driver = self.context.enter()?;
        // SAFETY: the node is a kernel of this graph. Replays already enqueued keep their values.
        with_kernel_params(launch, |params| unsafe {
            call!(driver, cuGraphExecKernelNodeSetParams_v2(executable, node, params))
        })
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if !self.executable.0.is_null() {
            // SAFETY: this is the handle's last use, and no replay is pending.
            self.context.release(|driver| unsafe { driver.cuGraphExecDestroy(self.executable.0) });
        }
        if !self.raw.0.is_null() {
            // SAFETY: this is the handle's last use.
            self.context.release(|driver| unsafe { driver.cuGraphDestroy(self.raw.0) });
        }
    }
}
