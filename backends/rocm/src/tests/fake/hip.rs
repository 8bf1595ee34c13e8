//! The default behaviour of the fake HIP.

use std::ffi::c_void;

use super::state::Object;
use super::{Mocks, State, Work, write_text};
use crate::vendor::hip::*;

/// What HIP was seen to spend on one update of a kernel node.
const UPDATE_BYTES: usize = 5 << 10;

pub(super) fn set_behavior(mocks: &mut Mocks) {
    set_device_behavior(mocks);
    set_stream_behavior(mocks);
    set_graph_behavior(mocks);
}

fn set_device_behavior(mocks: &mut Mocks) {
    set_behavior!(mocks.hip, mocks.state, |state| {
        expect_hipGetLastError() => ();
        expect_hipGetErrorString(_) => ();
        expect_hipRuntimeGetVersion(version) => *version = state.version.unwrap_or(70253211);
        expect_hipDriverGetVersion(version) => *version = 70253211;
        expect_hipGetDeviceCount(count) => *count = 2;
        expect_hipSetDevice(device) => state.set_current(device);
        expect_hipGetDevicePropertiesR0600(out, device) => *out = create_properties(state, device);
        expect_hipDeviceGetPCIBusId(out, _, device) => {
            write_text(out, &format!("0000:C{device}:00.0"));
        };
        expect_hipDeviceGetStreamPriorityRange(lowest, highest) => (*lowest, *highest) = (1, -1);
        expect_hipMemGetInfo(free, total) => (*free, *total) = (100 << 30, 192 << 30);
        expect_hipDeviceCanAccessPeer(can_access, device, peer) => {
            *can_access = (device != peer).into();
        };
        expect_hipDeviceEnablePeerAccess(peer, _) => {
            let pair = (state.current(), peer);
            let was_on = state.peers.contains(&pair);
            state.peers.push(pair);
            if was_on { 704u32 } else { 0 }
        };
        expect_hipDeviceDisablePeerAccess(peer) => {
            let pair = (state.current(), peer);
            if state.peers.extract_if(.., |on| *on == pair).count() == 0 { 705u32 } else { 0 }
        };
        expect_hipMalloc(out, bytes) => *out = state.allocate("memory", bytes);
        expect_hipExtMallocWithFlags(out, bytes, _) => *out = state.allocate("memory", bytes);
        expect_hipFree(memory) => state.free("memory", memory);
        expect_hipHostMalloc(out, bytes, _) => *out = state.allocate("pinned memory", bytes);
        expect_hipHostFree(memory) => state.free("pinned memory", memory);
        expect_hipIpcGetMemHandle(out, _) => (*out).reserved.fill(7);
        expect_hipIpcOpenMemHandle(out, _, _) => *out = state.allocate("shared memory", 4096);
        expect_hipIpcCloseMemHandle(memory) => state.free("shared memory", memory);
        expect_hipMemGetAddressRange(base, bytes, address) => {
            *base = address;
            *bytes = state.object(address).bytes;
        };
        expect_hipModuleLoadData(out, _) => *out = state.create("module");
        expect_hipModuleUnload(module) => state.destroy("module", module);
        // A function is its module, so that a launch can check both.
        expect_hipModuleGetFunction(out, module, _) => {
            state.object(module);
            *out = module.cast();
        };
        expect_hipModuleGetGlobal(address, bytes, module, _) => {
            state.object(module);
            *address = module.cast();
            *bytes = 4;
        };
        expect_hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(out, _, threads, _) => {
            *out = 2048 / threads;
        };
    });
}

fn set_stream_behavior(mocks: &mut Mocks) {
    set_behavior!(mocks.hip, mocks.state, |state| {
        expect_hipStreamCreateWithPriority(out, _, _) => *out = state.create("stream");
        expect_hipExtStreamCreateWithCUMask(out, _, _) => *out = state.create("stream");
        expect_hipStreamDestroy(stream) => state.destroy("stream", stream);
        expect_hipStreamGetDevice(stream, out) => *out = state.live[&stream.addr()].device;
        expect_hipStreamSynchronize(stream) => wait(state, stream);
        expect_hipEventCreateWithFlags(out, flags) => {
            state.event_flags.push(flags);
            *out = state.create("event");
        };
        expect_hipEventDestroy(event) => state.destroy("event", event);
        expect_hipEventQuery(_) => state.fault.unwrap_or(if state.busy { 600 } else { 0 });
        expect_hipEventElapsedTime(out, _, _) => *out = 1.5;
        expect_hipIpcGetEventHandle(out, _) => (*out).reserved.fill(9);
        expect_hipIpcOpenEventHandle(out, _) => *out = state.create("event");
        expect_hipEventRecord(event, stream) => {
            state.object(event);
            state.enqueue(stream, Work::Record { event: event.addr() });
        };
        expect_hipStreamWaitEvent(stream, event, _) => {
            state.enqueue(stream, Work::Wait { event: event.addr() });
        };
        expect_hipStreamWaitValue64(stream, counter, value, _, _) => {
            state.enqueue(stream, Work::WaitValue { counter: counter.expose_provenance(), value });
        };
        expect_hipModuleLaunchKernel(function, _, _, _, _, _, _, _, stream, _, extra) => {
            state.object(function);
            state.enqueue(stream, launch(extra));
        };
        expect_hipModuleLaunchCooperativeKernel(function, _, _, _, _, _, _, _, stream, _) => {
            state.object(function);
            state.enqueue(stream, Work::Launch { args: Vec::new() });
        };
        expect_hipMemcpyAsync(to, from, bytes, _, stream) => {
            state.enqueue(stream, copy(to, from, bytes, 1, [0; 2]));
        };
        expect_hipMemcpy2DAsync(to, to_pitch, from, from_pitch, bytes, rows, _, stream) => {
            state.enqueue(stream, copy(to, from, bytes, rows, [to_pitch, from_pitch]));
        };
        expect_hipMemsetD8Async(to, value, count, stream) => {
            state.enqueue(stream, fill(to, value.into(), 1, count));
        };
        expect_hipMemsetD16Async(to, value, count, stream) => {
            state.enqueue(stream, fill(to, value.into(), 2, count));
        };
        expect_hipMemsetD32Async(to, value, count, stream) => {
            state.enqueue(stream, fill(to, value as u32, 4, count));
        };
        expect_hipLaunchHostFunc(stream, function, data) => {
            state.enqueue(stream, Work::Host { function, data: data.expose_provenance() });
        };
    });
}

fn set_graph_behavior(mocks: &mut Mocks) {
    set_behavior!(mocks.hip, mocks.state, |state| {
        expect_hipGraphCreate(out, _) => *out = state.create("graph");
        expect_hipGraphDestroy(graph) => state.destroy("graph", graph);
        expect_hipGraphAddEmptyNode(out, graph, after, count) => {
            *out = add_node(state, graph, (after, count), Work::Nothing);
        };
        expect_hipGraphAddKernelNode(out, graph, after, count, parameters) => {
            *out = add_node(state, graph, (after, count), axpy_node(&*parameters));
        };
        expect_hipGraphAddMemcpyNode1D(out, graph, after, count, to, from, bytes, _) => {
            *out = add_node(state, graph, (after, count), copy(to, from, bytes, 1, [0; 2]));
        };
        expect_hipGraphAddMemcpyNode(out, graph, after, count, parameters) => {
            let hipMemcpy3DParms { dstPtr: to, srcPtr: from, extent, .. } = *parameters;
            let work = copy(to.ptr, from.ptr, extent.width, extent.height, [to.pitch, from.pitch]);
            *out = add_node(state, graph, (after, count), work);
        };
        expect_hipGraphAddMemsetNode(out, graph, after, count, parameters) => {
            let hipMemsetParams { dst, value, elementSize: size, width, .. } = *parameters;
            *out = add_node(state, graph, (after, count), fill(dst, value, size as usize, width));
        };
        expect_hipGraphAddHostNode(out, graph, after, count, parameters) => {
            let data = (*parameters).userData.expose_provenance();
            let work = Work::Host { function: (*parameters).fn_, data };
            *out = add_node(state, graph, (after, count), work);
        };
        expect_hipStreamBeginCaptureToGraph(stream, graph, after, _, count, _) => {
            // What is captured becomes one node.
            let node = add_node(state, graph, (after, count), Work::Nothing);
            state.captured_nodes.insert(stream.addr(), (graph.addr(), Box::new(node.addr())));
            let is_invalid = std::mem::take(&mut state.invalidates_next_capture);
            state.captures.insert(stream.addr(), (!is_invalid).then(Vec::new));
        };
        expect_hipStreamGetCaptureInfo_v2(stream, _, _, _, nodes, count) => {
            *nodes = (&raw const *state.captured_nodes[&stream.addr()].1).cast();
            *count = 1;
        };
        expect_hipStreamEndCapture(stream, out) => {
            let (graph, node) = state.captured_nodes.remove(&stream.addr()).unwrap();
            *out = std::ptr::without_provenance_mut(graph);
            match state.captures.remove(&stream.addr()).unwrap() {
                Some(nodes) => {
                    state.object(*out).nodes[*node - 1] = Work::Graph(nodes);
                    0
                }
                None => {
                    state.destroy("graph", *out);
                    901u32
                }
            }
        };
        expect_hipGraphGetNodes(graph, _, count) => *count = state.object(graph).nodes.len();
        expect_hipGraphGetRootNodes(graph, out, count) => {
            let roots = &state.object(graph).roots;
            *count = roots.len();
            if !out.is_null() {
                out.copy_from(roots.as_ptr().cast(), roots.len());
            }
        };
        expect_hipGraphInstantiateWithFlags(out, graph, _) => {
            *out = state.create("executable");
            state.object(*out).nodes = state.object(graph).nodes.clone();
        };
        expect_hipGraphExecDestroy(executable) => state.destroy("executable", executable);
        expect_hipGraphExecKernelNodeSetParams(executable, node, parameters) => {
            let executable = state.object(executable);
            executable.nodes[node.addr() - 1] = axpy_node(&*parameters);
            executable.bytes += UPDATE_BYTES;
            state.peak_update_bytes = executable.bytes.max(state.peak_update_bytes);
        };
        expect_hipGraphLaunch(executable, stream) => {
            let nodes = state.object(executable).nodes.clone();
            state.enqueue(stream, Work::Graph(nodes));
        };
    });
}

fn wait<T>(state: &mut State, handle: *mut T) -> u32 {
    if !handle.is_null() {
        state.object(handle);
    }
    state.fault.unwrap_or(0)
}

fn create_properties(state: &State, device: i32) -> hipDeviceProp_tR0600 {
    let mut properties = hipDeviceProp_tR0600 {
        totalGlobalMem: 192 << 30,
        sharedMemPerBlock: 64 << 10,
        cooperativeLaunch: 1,
        warpSize: 64,
        maxThreadsPerBlock: 1024,
        maxThreadsDim: [1024; 3],
        maxGridSize: [i32::MAX, 65535, 65535],
        clockRate: 2_100_000,
        multiProcessorCount: 304,
        memoryPoolsSupported: 1,
        integrated: (state.architecture == Some("gfx1151")).into(),
        ..Default::default()
    };
    let architecture = state.architecture.unwrap_or("gfx942:sramecc+:xnack-");
    // SAFETY: both fields hold 256 bytes.
    unsafe {
        write_text(properties.name.as_mut_ptr(), "Fake Instinct");
        write_text(properties.gcnArchName.as_mut_ptr(), architecture);
    }
    properties.uuid.bytes.fill((b'a' + device as u8) as _);
    properties
}

/// # Safety
///
/// `after` holds `count` nodes.
unsafe fn add_node(
    state: &mut State,
    graph: hipGraph_t,
    (after, count): (*const hipGraphNode_t, usize),
    work: Work,
) -> hipGraphNode_t {
    // SAFETY: the caller vouches for the list.
    let mut edges: Vec<_> = (0..count).map(|i| unsafe { *after.add(i) }.addr() - 1).collect();
    edges.sort_unstable();
    state.edges.push(edges);
    let Object { nodes, roots, .. } = state.object(graph);
    nodes.push(work);
    roots.extend((count == 0).then_some(nodes.len()));
    std::ptr::without_provenance_mut(nodes.len())
}

/// # Safety
///
/// `extra` is null, or as `hipModuleLaunchKernel` takes it.
unsafe fn launch(extra: *mut *mut c_void) -> Work {
    // SAFETY: the caller vouches for the five entries, and for the buffer and size among them.
    unsafe {
        let Some(extra) = extra.cast::<[*mut c_void; 5]>().as_ref() else {
            return Work::Launch { args: Vec::new() };
        };
        assert_eq!([extra[0], extra[2], extra[4]].map(|tag| tag.addr()), [1, 2, 3]);
        Work::Launch {
            args: std::slice::from_raw_parts(extra[1].cast(), *extra[3].cast()).to_vec(),
        }
    }
}

/// # Safety
///
/// The node is a launch of `axpy`.
unsafe fn axpy_node(node: &hipKernelNodeParams) -> Work {
    assert!(node.extra.is_null(), "with `extra`, HIP gives the kernel no heap");
    let mut args = vec![0; 24];
    for (index, (offset, size)) in [(0, 4), (8, 8), (16, 8)].into_iter().enumerate() {
        // SAFETY: the caller vouches for three pointers, to arguments of these sizes.
        let value =
            unsafe { std::slice::from_raw_parts(node.kernelParams.add(index).read().cast(), size) };
        args[offset..][..size].copy_from_slice(value);
    }
    Work::Launch { args }
}

fn copy(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    rows: usize,
    pitches: [usize; 2],
) -> Work {
    Work::Copy { to: to.addr(), from: from.addr(), bytes, rows, pitches }
}

fn fill(to: *mut c_void, value: u32, size: usize, count: usize) -> Work {
    Work::Fill { to: to.addr(), value: value.to_le_bytes()[..size].to_vec(), count }
}
