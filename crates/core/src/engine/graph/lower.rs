//! Lowers recorded nodes to a native graph.

use std::ops::Range;
use std::sync::Arc;

use super::recording::RecordedNode;
use crate::backend;
use crate::basics::Result;
use crate::engine::callback::Replays;
use crate::engine::trace::Scope;
use crate::engine::{Context, LibraryCall, Operation, Work};

/// A native graph, and the resources that must outlive it.
pub(super) struct Lowered {
    pub(super) native: Box<dyn backend::Graph>,
    /// They keep their kernels loaded.
    launches: Vec<Arc<dyn Operation>>,
    libraries: Vec<Arc<()>>,
    pub(super) callbacks: Vec<Arc<Replays>>,
}

/// Lowers one subgraph, unless it is empty. This may wait for the device and drop user values, so
/// the caller must hold no lock.
pub(super) fn lower_subgraph(
    context: &Context,
    nodes: &[RecordedNode],
    edges: &[Vec<usize>],
    subgraph: Range<usize>,
) -> Result<Option<Lowered>> {
    if subgraph.is_empty() {
        return Ok(None);
    }
    let _span = tracing::debug_span!("instantiate", nodes = subgraph.len()).entered();
    let mut scope = Scope::call("instantiate a graph", None);
    scope.set("nodes", || subgraph.len());
    // SAFETY: the caller has checked for native graphs, and retires this one behind its replays.
    let native = context.call(|device| unsafe { device.create_graph() })?;

    let mut graph =
        Lowered { native, launches: Vec::new(), libraries: Vec::new(), callbacks: Vec::new() };
    for index in subgraph.clone() {
        // Stream order already places a subgraph after the earlier ones.
        let predecessors =
            edges[index].iter().filter_map(|earlier| earlier.checked_sub(subgraph.start));
        let result =
            add_node(context, &mut graph, &nodes[index], &predecessors.collect::<Vec<_>>());
        let site = nodes[index].step.site;
        result.map_err(|error| {
            error.context(format_args!("adding the operation from {site} to a graph"))
        })?;
    }
    // SAFETY: every node has been added.
    context.call(|_| unsafe { graph.native.instantiate() })?;
    Ok(Some(graph))
}

fn add_node(
    context: &Context,
    graph: &mut Lowered,
    node: &RecordedNode,
    predecessors: &[usize],
) -> Result<()> {
    let host_fn;
    let work = match node.step.work() {
        Work::Node(work) => work,
        Work::Callback(callback) => {
            host_fn = callback.create_graph_fn(graph.callbacks.push_mut(Arc::default()).clone());
            backend::Node::Host(&host_fn)
        }
        Work::Library(call) => {
            return capture_library_call(context, graph, node, call, predecessors);
        }
        _ => unreachable!("a subgraph holds no other kind of work"),
    };
    if matches!(work, backend::Node::Launch(_)) {
        graph.launches.push(node.step.operation.clone());
    }
    context.call(|_| {
        // SAFETY: the operation is checked, the edges order it, and the graph's owner holds its
        // memory.
        node.step.with_origin(|origin| unsafe { graph.native.add(&work, predecessors, origin) })
    })
}

/// Library calls have no node of their own, so only they use the driver's capture.
fn capture_library_call(
    context: &Context,
    graph: &mut Lowered,
    RecordedNode { step, handles, .. }: &RecordedNode,
    call: &dyn LibraryCall,
    predecessors: &[usize],
) -> Result<()> {
    let handles = handles.as_ref().expect("library calls are recorded with their handles");
    let mut libraries = handles.borrow(context)?;
    call.prepare(context, &mut libraries)?;
    call.warm_up(context, &mut libraries, step)?;
    let stream = libraries.stream.clone();
    // SAFETY: the call is prepared, and is only captured here.
    let mut enqueue = || step.with_origin(|origin| unsafe { call.enqueue(&mut libraries, origin) });
    // SAFETY: the stream is private, and idle since its warm-up.
    let captured = context
        .call(|_| unsafe { graph.native.add_captured(&*stream, &mut enqueue, predecessors) });
    if let Err(error) = captured {
        handles.discard(libraries, context);
        return Err(error.context(
            "the driver's capture failed (other code's synchronous calls can void it; recording \
             can be tried again)",
        ));
    }
    libraries.token = handles.token.get().cloned();
    graph.libraries.push(libraries.graphs.clone());
    Ok(())
}
