//! One group of calls, as the library takes it.

use std::ffi::c_int;
use std::ptr;

use corral_core::backend::collective::{Call, Op};
use corral_core::{DType, Error, Result};

use crate::Library;
use crate::functions::{call, to_nccl_types};
use crate::nccl::{cudaStream_t, ncclComm_t, ncclUint8};

/// A call that borrows nothing, so that another thread can make it.
pub struct RawCall {
    op: Op,
    dtype: DType,
    count: usize,
    has_source: bool,
    addresses: [u64; 2],
    comm: ncclComm_t,
    stream: cudaStream_t,
}

// SAFETY: the handles are not tied to a thread.
unsafe impl Send for RawCall {}

impl RawCall {
    pub fn new(call: &Call<'_>, comm: ncclComm_t) -> Result<Self> {
        let Call { op, dtype, count, source, destination, stream, .. } = *call;
        let has_source = source.len > 0;
        let addresses = [source.address, destination.address];
        Ok(Self { op, dtype, count, has_source, addresses, comm, stream: stream.raw()?.cast() })
    }
}

impl Library {
    /// # Safety
    ///
    /// The core vouches for the calls, and their communicators are live and not in other use.
    pub(crate) unsafe fn enqueue(&self, calls: &[RawCall]) -> Result<()> {
        // SAFETY: passed on from the caller, and the group is ended whatever happens in it.
        unsafe {
            call!(self, ncclGroupStart())?;
            let added = calls.iter().try_for_each(|call| self.add_call(call));
            added.and(call!(self, ncclGroupEnd()))
        }
    }

    /// # Safety
    ///
    /// As for [`enqueue`](Self::enqueue).
    unsafe fn add_call(&self, call: &RawCall) -> Result<()> {
        let RawCall { count, comm, stream, .. } = *call;
        let [from, to] =
            call.addresses.map(|address| ptr::with_exposed_provenance_mut(address as usize));
        // Operations with no reduction are passed as bytes, which also covers element types that
        // the library lacks.
        let bytes = count * call.dtype.size();
        // SAFETY: the core has checked the buffers against the count, and keeps them alive.
        unsafe {
            match call.op {
                Op::AllReduce(reduction) => {
                    let (data, op) = to_nccl_types(call.dtype, reduction)?;
                    call!(self, ncclAllReduce(from, to, count, data, op, comm, stream))
                }
                Op::ReduceScatter(reduction) => {
                    let (data, op) = to_nccl_types(call.dtype, reduction)?;
                    call!(self, ncclReduceScatter(from, to, count, data, op, comm, stream))
                }
                Op::AllGather => {
                    call!(self, ncclAllGather(from, to, bytes, ncclUint8, comm, stream))
                }
                Op::Broadcast(root) => {
                    // In place, the root's buffer is only read.
                    let buffer = if call.has_source { from } else { to };
                    let root = root as c_int;
                    call!(self, ncclBroadcast(buffer, buffer, bytes, ncclUint8, root, comm, stream))
                }
                Op::Send(peer) => {
                    call!(self, ncclSend(from, bytes, ncclUint8, peer as c_int, comm, stream))
                }
                Op::Receive(peer) => {
                    call!(self, ncclRecv(to, bytes, ncclUint8, peer as c_int, comm, stream))
                }
                other => Err(Error::unsupported(other)),
            }
        }
    }
}
